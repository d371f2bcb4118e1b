package nccl

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/allsum-go/allsum/internal/lists"
)

const (
	// maxLine is the most of a line that is kept together. NCCL's are under 1 KiB.
	maxLine = 16 << 10
	// maxWarnings is how many are kept for the next error. The first usually tell the
	// cause, but may be harmless, so half are the latest.
	maxWarnings = 6
	// subsystems log the connections, and NCCL's retries.
	subsystems = "INIT,NET"
)

// A log follows what NCCL writes, which is the only record of the transports
// that it took and of why it failed.
//
// NCCL writes to a file in memory, which has no name to leave behind and is
// emptied as it is read. What the user asked to see is passed on from there.
// Only a full log that the user sends to a file is written by NCCL directly,
// so that it is complete even after a crash, and is read from that file.
type log struct {
	mu           sync.Mutex
	file         *os.File // what NCCL writes to; nil if it is not open
	path         string   // of the user's file, if NCCL writes there
	offset       int64
	buffer       []byte
	relay        io.Writer // where the user expects the log; nil if nowhere
	verbose      bool      // the user expects every line
	showWarnings bool      // the user expects warnings

	connected     map[string]int // connections so far, by transport
	pluginUsesTCP bool           // libfabric has found no RDMA device
	warnings      []string
	inWarning     bool   // the last line was part of a warning
	retry         string // the last failure that NCCL tried again, unless it got past that
	notes         Notes
}

// start takes the user's NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE, and returns
// the settings that make NCCL log to l.
func (l *log) start(level, subsys, pattern string) map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	level = strings.ToUpper(level)
	l.verbose = level == "INFO" || level == "ABORT" || level == "TRACE"
	l.showWarnings = l.verbose || level == "WARN"
	l.connected = map[string]int{}
	l.buffer = make([]byte, maxLine)
	env := map[string]string{}
	if l.verbose && subsys != "" {
		env["NCCL_DEBUG_SUBSYS"] = withInit(subsys)
	}

	path := expandPath(pattern)
	if l.verbose && path != "" && isPlainFile(path) {
		l.path = path
		return env
	}
	file, err := memoryFile("nccl-log")
	if err != nil {
		return env // NCCL logs as the user said, and allsum does not read it
	}
	l.file = file
	env["NCCL_DEBUG_FILE"] = fmt.Sprintf("/proc/self/fd/%d", file.Fd())
	if !l.verbose {
		env["NCCL_DEBUG"] = "INFO"
		env["NCCL_DEBUG_SUBSYS"] = subsystems
	}
	if l.showWarnings || level == "VERSION" {
		l.relay = os.Stdout
	}
	if l.showWarnings && path != "" {
		if own, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err == nil {
			l.relay = own
		}
	}
	return env
}

// withInit returns a value of NCCL_DEBUG_SUBSYS that also logs INIT, without which
// the log may show no connection.
func withInit(subsys string) string {
	excluded, inverted := strings.CutPrefix(subsys, "^")
	if !inverted {
		return subsys + ",INIT"
	}
	isInit := func(name string) bool { return strings.EqualFold(name, "INIT") }
	return "^" + strings.Join(slices.DeleteFunc(strings.Split(excluded, ","), isInit), ",")
}

// expandPath fills in the host and the process as NCCL does.
func expandPath(pattern string) string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return strings.NewReplacer("%%", "%", "%h", host, "%p", strconv.Itoa(os.Getpid())).Replace(pattern)
}

// isPlainFile makes an empty file at path, as NCCL is about to, and reports
// whether what goes there can be read back.
func isPlainFile(path string) bool {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return false
	}
	return os.WriteFile(path, nil, 0o666) == nil
}

// read handles the complete lines that are new.
func (l *log) read() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil && l.path != "" {
		l.file, _ = os.Open(l.path)
	}
	if l.file == nil {
		return
	}
	start := l.offset
	for {
		n, _ := l.file.ReadAt(l.buffer, l.offset)
		whole := bytes.LastIndexByte(l.buffer[:n], '\n') + 1
		if whole == 0 && n == len(l.buffer) {
			whole = n
		}
		if whole == 0 {
			break
		}
		for text := range strings.Lines(string(l.buffer[:whole])) {
			l.handleLine(text)
		}
		l.offset += int64(whole)
	}
	if l.path == "" && l.offset > start {
		discard(l.file, l.offset)
	}
}

func (l *log) handleLine(text string) {
	line := parseLine(text)
	l.count(line)
	l.note(line)
	continues := l.inWarning && line.more != ""
	l.inWarning = continues || line.warning != ""
	switch last := len(l.warnings) - 1; {
	case continues && last >= 0 && len(l.warnings[last]) < maxLine:
		l.warnings[last] += " " + line.more
	case line.warning != "":
		l.warnings = append(l.warnings, line.warning)
		if len(l.warnings) > maxWarnings {
			l.warnings = slices.Delete(l.warnings, maxWarnings/2, maxWarnings/2+1)
		}
	}
	wanted := l.verbose || line.banner || l.showWarnings && l.inWarning
	if l.relay != nil && wanted {
		_, _ = io.WriteString(l.relay, text) // like NCCL, carry on without a log
	}
}

// count counts the connection that a line tells of, if any.
func (l *log) count(line logLine) {
	if line.provider != "" {
		l.pluginUsesTCP = line.provider == "tcp" || line.provider == "sockets"
	}
	if line.plugin != "" {
		l.connected[line.plugin]++
	}
	switch {
	case line.plugin != "" && l.pluginUsesTCP:
		l.connected[sockets]++
	case line.transport != "":
		l.connected[line.transport]++
	}
}

func (l *log) note(line logLine) {
	l.retry = cmp.Or(line.retry, l.retry)
	l.notes.GPUDirect = l.notes.GPUDirect || line.gpuDirect
	l.notes.Network = cmp.Or(line.network, l.notes.Network)
	l.notes.NoNVLS = l.notes.NoNVLS || line.noNVLS
	l.notes.NVLSFailure = cmp.Or(l.notes.NVLSFailure, line.nvlsFailure)
}

// editNotes changes the notes, for what the log itself does not show.
func (l *log) editNotes(edit func(*Notes)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.notes)
}

func (l *log) currentNotes() Notes {
	l.read()
	l.mu.Lock()
	defer l.mu.Unlock()
	notes := l.notes
	if notes.Error == "" && l.retry != "" {
		notes.Error = l.retry + ", and NCCL was still trying again"
	}
	return notes
}

// relayNew is a cheap form of read, for after a launch. Only a verbose log grows there.
func (l *log) relayNew() {
	if l.verbose && l.relay != nil { // neither changes after start
		l.read()
	}
}

// connections returns how many connections each transport has made.
func (l *log) connections() map[string]int {
	l.read()
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.connected)
}

// takeWarnings returns the distinct warnings since it was last called.
func (l *log) takeWarnings() []string {
	l.read()
	l.mu.Lock()
	defer l.mu.Unlock()
	warnings := lists.DistinctInOrder(l.warnings)
	l.warnings = nil
	return warnings
}

// forgetFailures is for when NCCL has got past them, so that they explain no later error.
func (l *log) forgetFailures() {
	l.read()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warnings = nil
	l.retry = ""
}
