package logs

import (
	"regexp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

const (
	maxFrames       = 100 // the innermost are kept
	maxMessageLines = 6
	// caughtAfter is how many other lines a process prints after a bare traceback, before
	// that counts as one that the program caught. Exit handlers print fewer.
	caughtAfter = 50
)

// A Weight says how surely an error is what ended its process. The higher is the surer.
type Weight int

// The weights.
const (
	Aftermath Weight = iota // a crash that often follows another error, while the process exits
	Printed                 // a bare traceback, which the program may have caught
	Fatal
)

// A link says what a traceback has to do with the one before it.
type link int

const (
	unrelated  link = iota
	raisedFrom      // it was raised from the other, and says it in better words
	handling        // it was raised while the other was handled
	original        // it is a worker's, which the other passes on
	harmless        // Python ignores it, or it ends only a thread
)

// links has Python's words for the links.
var links = []struct {
	words string
	link  link
}{
	{"The above exception was the direct cause", raisedFrom},
	{"During handling of the above exception", handling},
	{"Original Traceback (most recent call last)", original},
	{"Exception ignored ", harmless},
	{"Exception in thread ", harmless},
}

// errorMarkers has a piece of each line that can begin an error.
var errorMarkers = []string{"Traceback", `File "`, "Error", "Exception", "what():", "Fatal Python", "access fault"}

const tracebackHeader = "Traceback (most recent call last)"

var (
	// pythonFrame matches a frame of a traceback, and one of faulthandler.
	pythonFrame = regexp.MustCompile(`File "([^"]+)", line (\d+),? in (\S+)`)
	// watchdogFrame matches "#0 all_reduce from /src/train.py:21".
	watchdogFrame = regexp.MustCompile(`^#\d+ (\S+) from (.+):(\d+)$`)
	// namedError is an exception that its name gives away, also after an unknown prefix.
	namedError = regexp.MustCompile(`(?:^| )([A-Za-z_][\w.]*(?:Error|Exception)(?:: .*|:?$))`)
	// anyException is trusted only directly after a frame.
	anyException = regexp.MustCompile(`^(?:[\w.<>]+\.\w+|[A-Z][a-z]\w*)(?:: .*|:?)$`)
	// launcherError is how a launcher ends after its ranks have.
	launcherError = regexp.MustCompile(`^[\w.]*\.(?:ChildFailedError|SignalException|ProcessRaisedException)\b`)
	// afterMessage is the first line of what PyTorch adds to an error: C++ frames and general advice.
	afterMessage = regexp.MustCompile(`^(?:Exception raised from |frame #\d|C\+\+ CapturedTraceback|CUDA kernel errors might|HIP kernel errors might|Search for .|Compile with .|\[[IWEF]\d* )`)
	// buildFolder is the long path before the name of one of PyTorch's C++ files.
	buildFolder = regexp.MustCompile(`/[^\s\[]*/(gloo/transport/|torch/csrc/)`)
	// ncclDetail is a line that PyTorch adds to an error of NCCL.
	ncclDetail = regexp.MustCompile(`^(?:nccl[A-Z]\w+: |Last error:)`)
)

// An errorReader is the state of reading one process's errors, line by line.
type errorReader struct {
	since int // lines after the process's Error that are part of no error

	inTraceback bool
	afterFrame  bool         // the line before was a frame, or its source
	frames      judge.Thread // so far, the outermost first
	link        link         // of this traceback, or of the next

	inMessage bool // the next line may continue the text of the process's Error
	inStack   bool // the next frame belongs to the process's Error
}

// readErrorLine reads the process's next line, and reports whether it is part of an
// error. Ranked says that the line had PyTorch's prefix, which a caught exception lacks.
func (p *Process) readErrorLine(text string, ranked bool) bool {
	r := &p.errors
	switch {
	case strings.TrimSpace(text) == "":
		return p.continueMessage("")
	case p.readHeader(text), p.readNative(text), p.continueMessage(text), p.readFrame(text):
		return true
	case r.inMessage && ranked && !afterMessage.MatchString(text):
		p.addToMessage(text)
		return true
	case p.readException(text, ranked):
		return true
	}
	r.inMessage = false
	if !afterMessage.MatchString(text) {
		r.since++
	}
	if r.since > caughtAfter && p.Weight == Printed {
		p.Error = nil
	}
	return false
}

// readHeader reads the lines that come before a traceback's frames.
func (p *Process) readHeader(text string) bool {
	r := &p.errors
	found := false
	for _, l := range links {
		if strings.Contains(text, l.words) {
			r.link = l.link
			found = true
		}
	}
	if strings.Contains(text, tracebackHeader) {
		r.inTraceback = true
		r.frames = nil
		found = true
	}
	if found {
		r.inMessage = false
		r.inStack = false
	}
	return found
}

// readNative reads the errors of the C++ runtime, of Python's fault handler and of ROCm.
func (p *Process) readNative(text string) bool {
	r := &p.errors
	_, what, isWhat := strings.Cut(text, "what():  ")
	switch {
	case isWhat:
		p.offer(what, nil, Fatal)
	case strings.Contains(text, "Memory access fault by GPU"):
		p.offer(text, nil, Fatal)
	case strings.Contains(text, "Fatal Python error: "):
		p.offer(text, nil, Aftermath)
	case strings.Contains(text, "(most recent call first):") && strings.Contains(text, "hread 0x"):
		r.inStack = strings.Contains(text, "Current thread") && p.Error != nil && p.Error.Stack == nil
	default:
		return false
	}
	return true
}

// continueMessage reads a line that surely continues an error's text, whatever its prefix.
func (p *Process) continueMessage(text string) bool {
	if p.errors.inStack {
		if groups := watchdogFrame.FindStringSubmatch(text); groups != nil {
			p.addToStack(judge.Frame{File: keep(groups[2]), Line: number(groups[3]), Function: keep(groups[1])})
			return true
		}
	}
	if !p.errors.inMessage || afterMessage.MatchString(text) {
		return false
	}
	if !ncclDetail.MatchString(text) && !strings.HasSuffix(p.Error.Text, "Last error:") {
		return false
	}
	p.errors.inMessage = text != "" // NCCL had no last error
	p.addToMessage(text)
	return true
}

func (p *Process) addToMessage(text string) {
	if text != "" && strings.Count(p.Error.Text, "\n")+1 < maxMessageLines {
		p.Error.Text += "\n" + keep(text)
	}
}

func (p *Process) addToStack(frame judge.Frame) {
	if p.Error != nil && len(p.Error.Stack) < maxFrames {
		p.Error.Stack = append(p.Error.Stack, frame)
	}
}

// readFrame reads a frame, or the source that Python quotes under one.
func (p *Process) readFrame(text string) bool {
	r := &p.errors
	var groups []string
	if strings.Contains(text, `File "`) {
		groups = pythonFrame.FindStringSubmatch(text)
	}
	if groups == nil {
		return r.afterFrame && text[0] == ' '
	}
	frame := judge.Frame{File: keep(groups[1]), Line: number(groups[2]), Function: keep(groups[3])}
	if r.inStack {
		p.addToStack(frame)
		return true
	}
	if len(r.frames) == maxFrames {
		r.frames = slices.Delete(r.frames, 0, 1)
	}
	if len(r.frames) == 0 || frame != r.frames[len(r.frames)-1] { // two ranks may print the same at once
		r.frames = append(r.frames, frame)
	}
	r.afterFrame = true
	r.inMessage = false
	return true
}

// readException reads the line that ends a traceback, such as "ValueError: bad batch".
func (p *Process) readException(text string, ranked bool) bool {
	r := &p.errors
	exception := r.exceptionIn(text, ranked)
	r.afterFrame = false
	if exception == "" {
		return false
	}
	stack := r.frames
	slices.Reverse(stack)
	link := r.link
	r.endTraceback()

	w := Printed
	if ranked {
		w = Fatal
	}
	switch {
	case link == harmless || launcherError.MatchString(exception):
	case link == unrelated || p.Error == nil:
		p.offer(exception, stack, w)
	case replacesInChain(p.Error.Text, link):
		p.setError(exception, stack, max(w, p.Weight))
	}
	return true
}

func (r *errorReader) endTraceback() { *r = errorReader{since: r.since} }

// exceptionIn returns the exception that a line gives, or "".
func (r *errorReader) exceptionIn(text string, ranked bool) string {
	if r.afterFrame && r.inTraceback && anyException.MatchString(text) {
		return text
	}
	if !strings.Contains(text, "Error") && !strings.Contains(text, "Exception") {
		return ""
	}
	groups := namedError.FindStringSubmatch(text)
	switch {
	case groups == nil:
		return ""
	case r.inTraceback || r.frames != nil:
		return groups[1]
	}
	// The traceback is cut off, or the line is a program's remark.
	if _, known := causes.Of(text); groups[1] == text && (ranked || known) {
		return text
	}
	return ""
}

// replacesInChain reports whether the next exception of a chain tells the cause better
// than the one before it. One that is raised during cleanup does not.
func replacesInChain(before string, l link) bool {
	_, known := causes.Of(before)
	return l == original || l == raisedFrom && !known || strings.HasPrefix(before, "StopIteration")
}

// offer makes an error the process's Error, unless an earlier one is a better cause.
func (p *Process) offer(text string, stack judge.Thread, w Weight) {
	p.errors.inMessage = false
	// Several ranks may print bare tracebacks into one output, and the victims' come last.
	laterTraceback := func() bool {
		return w == Printed && p.Weight == Printed && (isOwn(text) || !isOwn(p.Error.Text))
	}
	if keep(text) == "" {
		return
	}
	if p.Error == nil || w > p.Weight || laterTraceback() {
		p.setError(text, stack, w)
	}
}

func (p *Process) setError(text string, stack judge.Thread, w Weight) {
	p.Error = &judge.Error{Text: buildFolder.ReplaceAllString(keep(text), "$1"), Stack: stack}
	p.Weight = w
	p.errors.since = 0
	p.errors.inMessage = true
}

func isOwn(text string) bool {
	cause, _ := causes.Of(text)
	return cause.Kind == causes.Own
}
