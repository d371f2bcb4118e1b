package hook

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

const (
	answerTimeout = 250 * time.Millisecond // for the hook's thread, which needs the GIL
	dumpTimeout   = 1500 * time.Millisecond
	stackSignal   = 61       // as in agent.py
	maxFileBytes  = 64 << 20 // of a dump, and of what is read of the events at once
)

// handlers has, by backend, the path at which PyTorch's server gives the flight record.
var handlers = map[string]string{"nccl": "/handler/dump_nccl_trace_json", "gloo": "/handler/fr_trace_json"}

// A process is a Python interpreter whose hook has connected.
type process struct {
	rank, pid             int
	conn                  *net.UnixConn
	notes, events, stacks *os.File
	server                string      // the socket of PyTorch's server
	answers               chan string // from the hook's thread; closed when the process has ended

	// What its events have said.
	eventBytes int64
	thread     int             // the hook's own, if that can take stackSignal
	served     map[string]bool // the backends whose record the server gives
	world      *creation       // its last default group
	problem    string          // why its calls are seen only in part
	failure    *judge.Error
	finished   bool // it has written its last record, and is exiting

	ended      bool
	askedAt    time.Time // for an answer that has not come yet
	counters   string    // its last answer
	still      time.Duration
	threads    []judge.Thread // from the last poll, if that asked for them
	function   string         // of torch.distributed, that it is blocked in
	dumpedAt   string         // the counters before the last dump
	noteReader noteReader
	record     *record
}

// acceptProcess reads the first message of a hook: its rank, and its files.
func acceptProcess(conn *net.UnixConn) (*process, error) {
	const files = 3
	text, control := make([]byte, 32), make([]byte, unix.CmsgSpace(4*files))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != files {
		return nil, errors.New("too many open files")
	}
	p := &process{
		conn: conn, answers: make(chan string, 1), served: map[string]bool{}, record: newRecord(),
		notes: os.NewFile(uintptr(fds[0]), "notes"), events: os.NewFile(uintptr(fds[1]), "events"), stacks: os.NewFile(uintptr(fds[2]), "stacks"),
	}
	p.noteReader.file = p.notes
	p.rank, err = strconv.Atoi(string(bytes.TrimSpace(text[:n])))
	p.pid, _ = procinfo.Peer(conn)
	go func() {
		defer close(p.answers)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			select {
			case p.answers <- lines.Text():
			default: // it was not asked
			}
		}
	}()
	return p, err
}

func (p *process) close() {
	p.conn.Close()
	p.notes.Close()
	p.events.Close()
	p.stacks.Close()
}

// poll finds out whether the process has made progress in the time that has elapsed.
// While it has not, or if wanted, it also gets the stacks.
func (p *process) poll(elapsed time.Duration, wantStacks bool) {
	before := p.counters
	p.ask("c")
	p.readStacks() // to drop those of a request that was answered late
	moved := p.counters != before
	if p.answered() && (wantStacks || !moved) {
		p.ask("s")
	}
	p.readStacks()
	p.readEvents()
	// Without an answer, nothing shows that the process has left its function.
	if function := p.blockedIn(); p.answered() && function != p.function {
		p.function = function
		moved = true
	}
	p.still += elapsed
	if moved {
		p.still = 0
	}
}

func (p *process) answered() bool { return p.askedAt.IsZero() }

// blockedIn returns the function of torch.distributed that the last stacks show, or "".
func (p *process) blockedIn() string {
	if len(p.threads) == 0 || p.ended {
		return ""
	}
	return p.threads[0].BlockedIn()
}

// ask sends a request to the hook's thread, unless that still owes an answer, and waits briefly.
func (p *process) ask(request string) {
	if p.answered() {
		p.askedAt = time.Now()
		_, _ = io.WriteString(p.conn, request) // if that fails, the answers end
	}
	select {
	case answer, open := <-p.answers:
		p.askedAt = time.Time{}
		p.ended = !open
		p.counters = cmp.Or(answer, p.counters)
	case <-time.After(max(time.Until(p.askedAt.Add(answerTimeout)), time.Millisecond)):
	}
}

// holdsGIL reports whether the hook's thread has been waiting for the GIL for a while. A
// thread that merely gets no CPU is not asleep.
func (p *process) holdsGIL() bool {
	const patience = 750 * time.Millisecond
	return !p.answered() && time.Since(p.askedAt) > patience && !p.finished && procinfo.ThreadSleeps(p.pid, p.thread)
}

// signalForStacks gets the stacks without the GIL. That is safe only while they cannot change.
func (p *process) signalForStacks() {
	if procinfo.SignalThread(p.pid, p.thread, stackSignal) == nil {
		time.Sleep(50 * time.Millisecond)
		p.readStacks()
	}
}

// readStacks takes the stacks that were written since the last call, or at a crash.
func (p *process) readStacks() {
	text, _ := io.ReadAll(io.NewSectionReader(p.stacks, 0, maxFileBytes))
	p.threads = parseStacks(string(text))
	if !bytes.Contains(text, []byte(crashMark)) {
		_ = p.stacks.Truncate(0) // it is in memory
	}
}

// An event is a line that the hook writes, with one field set.
type event struct {
	Thread     int
	Group      *creation
	Served     string // a backend
	NoRecorder string `json:"no_recorder"` // a backend
	Problem    string
	Traceback  string
	Final      map[string]*recorder.Dump // by backend
}

func (p *process) readEvents() {
	text, _ := io.ReadAll(io.NewSectionReader(p.events, p.eventBytes, maxFileBytes))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	p.eventBytes += int64(len(text))
	for line := range bytes.Lines(text) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			e = event{Problem: "its flight record has an unknown format"}
		}
		p.thread = cmp.Or(e.Thread, p.thread)
		p.problem = cmp.Or(p.problem, e.Problem)
		switch {
		case e.Group != nil:
			if e.Group.Rank != nil && len(e.Group.Members) == 0 {
				p.world = e.Group
			}
			p.record.addCreation(*e.Group)
		case handlers[e.Served] != "":
			p.served[e.Served] = true
		case e.NoRecorder != "":
			p.problem = cmp.Or(p.problem, noRecorder(e.NoRecorder))
		case e.Traceback != "":
			if p.failure = logs.LastError([]byte(e.Traceback)); p.failure != nil {
				p.failure.At = time.Now()
			}
		}
		for backend, dump := range e.Final {
			p.finished = true
			p.record.addDump(backend, cmp.Or(dump, new(recorder.Dump)))
		}
	}
}

func noRecorder(backend string) string {
	if handlers[backend] == "" {
		return fmt.Sprintf("PyTorch keeps no flight record for the backend %q", backend)
	}
	return "PyTorch keeps no flight record of " + backend + ": use PyTorch 2.9 or later, and leave TORCH_FR_BUFFER_SIZE above 0"
}

// dump reads the flight records, and reports whether those that it has are now up to date.
func (p *process) dump(stopped bool) bool {
	answered := p.answered()
	switch {
	case p.finished:
		return true
	case p.ended || stopped:
		p.dumpedAt = ""
		return false
	case answered && p.dumpedAt == p.counters:
		return true
	}
	p.dumpedAt = ""
	// The hook holds this lock while CUDA captures a graph, which a dump would break.
	if unix.FcntlFlock(p.notes.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return false
	}
	defer func() { _ = unix.FcntlFlock(p.notes.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) }()
	for backend := range p.served {
		dump, err := p.fetch(handlers[backend])
		if errors.Is(err, errNoHandler) {
			delete(p.served, backend)
			p.problem = cmp.Or(p.problem, noRecorder(backend))
			continue
		}
		if err != nil {
			return false
		}
		p.readEvents() // the dump may have a group that is newer than those read before
		if !p.finished {
			p.record.addDump(backend, dump)
		}
	}
	if answered {
		p.dumpedAt = p.counters
	}
	return true
}

var errNoHandler = errors.New("this PyTorch does not serve that record")

func (p *process) fetch(path string) (*recorder.Dump, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", p.server)
	}
	// A connection that stays open would delay the server's end, and so the rank's.
	client := http.Client{Timeout: dumpTimeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true}}
	response, err := client.Post("http://localhost"+path, "text/plain", strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, errNoHandler
	}
	dump := new(recorder.Dump)
	return dump, json.NewDecoder(io.LimitReader(response.Body, maxFileBytes)).Decode(dump)
}
