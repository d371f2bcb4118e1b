package nccl

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	// maxLine is the most of a line that is kept together. NCCL's are under 1 KiB.
	maxLine = 16 << 10
	// maxWarnings is how many are kept for the next error. The first tell the cause.
	maxWarnings = 3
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

	connected map[string]int // connections so far, by transport
	warnings  []string
}

// start takes the user's NCCL_DEBUG and NCCL_DEBUG_FILE, and returns the
// settings that make NCCL log to l.
func (l *log) start(level, pattern string) map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	level = strings.ToUpper(level)
	l.verbose = level == "INFO" || level == "ABORT" || level == "TRACE"
	l.showWarnings = l.verbose || level == "WARN"
	l.connected = map[string]int{}
	l.buffer = make([]byte, maxLine)
	env := map[string]string{}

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
		env["NCCL_DEBUG_SUBSYS"] = "INIT"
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
	if line.transport != "" {
		l.connected[line.transport]++
	}
	if line.warning != "" && len(l.warnings) < maxWarnings && !slices.Contains(l.warnings, line.warning) {
		l.warnings = append(l.warnings, line.warning)
	}
	wanted := l.verbose || line.banner || l.showWarnings && line.warning != ""
	if l.relay != nil && wanted {
		_, _ = io.WriteString(l.relay, text) // like NCCL, carry on without a log
	}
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

// takeWarnings returns the first few warnings since it was last called.
func (l *log) takeWarnings() []string {
	l.read()
	l.mu.Lock()
	defer l.mu.Unlock()
	warnings := l.warnings
	l.warnings = nil
	return warnings
}

// A logLine is what one line of NCCL's log tells. Its wording is no stable
// interface, so it is matched loosely, and most lines tell nothing.
type logLine struct {
	transport string // of a connection being made
	warning   string
	banner    bool // it gives NCCL's version
}

// connection matches, for example,
//
//	Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
//	Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/2/GDRDMA
var connection = regexp.MustCompile(`\] -> \d+\[\w+\] (?:\[\w+\] )?via (P2P|SHM|COLLNET|direct shared memory|NET/([[:alnum:]][\w -]{0,31}))`)

func parseLine(text string) logLine {
	if _, warning, found := strings.Cut(text, " NCCL WARN "); found {
		return logLine{warning: strings.TrimSpace(strings.ToValidUTF8(warning, "?"))}
	}
	if strings.Contains(text, "NCCL INFO NVLS comm ") {
		return logLine{transport: "nccl/nvls"}
	}
	match := connection.FindStringSubmatch(text)
	if match == nil {
		return logLine{banner: strings.Contains(text, "CCL version ")}
	}
	kind, network := strings.ToLower(match[1]), strings.ToLower(match[2])
	switch {
	case strings.HasPrefix(network, "ib"): // NVIDIA's plug-in is IBext_v8 and so on
		kind = "ib"
	case network != "":
		kind = strings.Join(strings.Fields(network), "-")
	case strings.HasPrefix(kind, "direct"):
		kind = "shm"
	}
	return logLine{transport: "nccl/" + kind}
}
