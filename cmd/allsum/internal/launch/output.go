package launch

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxLine     = 16 << 20 // a longer line is passed on in pieces
	maxLeftover = 4 << 20  // read from a pipe after its rank has gone
	tailLines   = 10
	tailBytes   = 4096
)

// A outputReader reads one output stream of one rank.
type outputReader struct {
	pipe   *os.File
	log    *logFile     // nil: no log file
	show   func([]byte) // keeps its argument; nil: not shown
	prefix string       // for every line shown
	eager  bool         // there is no other rank, so show unfinished lines too

	held    []byte // the unfinished line
	midLine bool   // what was shown last did not end a line
	afterCR bool   // it ended in a carriage return
	tail    tail
}

// run returns at the end of the pipe, or soon after finish.
func (p *outputReader) run() {
	defer p.pipe.Close()
	if p.log != nil {
		defer p.log.file.Close()
	}
	buf := make([]byte, 32<<10)
	for {
		n, err := p.pipe.Read(buf)
		p.take(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.drain(buf)
		}
		if err != nil {
			break
		}
	}
	if len(p.held) > 0 || p.midLine && !p.eager {
		p.emit(append(p.held, '\n'))
	}
}

// finish makes run return once the pipe is empty, even if some process outside
// the job still holds it open.
func (p *outputReader) finish() {
	_ = p.pipe.SetReadDeadline(time.Now()) // fails only if run has returned
}

func (p *outputReader) drain(buf []byte) {
	raw, err := p.pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // cannot fail: only run closes the pipe
		for total := 0; total < maxLeftover; {
			n, _ := syscall.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			p.take(buf[:n])
			total += n
		}
	})
}

func (p *outputReader) take(data []byte) {
	_, _ = p.tail.Write(data)
	if p.log != nil && len(data) > 0 {
		p.log.write(data)
	}
	if p.show == nil {
		return
	}
	end := max(bytes.LastIndexByte(data, '\n'), bytes.LastIndexByte(data, '\r')) + 1
	if p.eager || end == 0 && len(p.held)+len(data) > maxLine {
		end = len(data)
	}
	if end > 0 {
		p.emit(append(p.held, data[:end]...))
		p.held = nil
	}
	p.held = append(p.held, data[end:]...)
}

func (p *outputReader) emit(text []byte) {
	if p.prefix != "" {
		text = p.prefixed(text)
	}
	p.midLine = !endsLine(text)
	p.show(text)
}

// prefixed starts each line with the prefix. CR LF is one line end, even if it
// comes in two reads.
func (p *outputReader) prefixed(text []byte) []byte {
	out := make([]byte, 0, len(p.prefix)+len(text))
	for _, b := range text {
		if !p.midLine && (b != '\n' || !p.afterCR) {
			out = append(out, p.prefix...)
		}
		out = append(out, b)
		p.midLine, p.afterCR = b != '\n' && b != '\r', b == '\r'
	}
	return out
}

// A tail remembers the end of what is written to it.
type tail struct{ data []byte }

func (t *tail) Write(data []byte) (int, error) {
	t.data = append(t.data, data[max(0, len(data)-tailBytes):]...)
	t.data = slices.Delete(t.data, 0, max(0, len(t.data)-tailBytes))
	return len(data), nil
}

// lines returns the last lines that are not blank, as a terminal would have
// left them.
func (t *tail) lines() []string {
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(string(t.data), "?")) {
		line = strings.TrimRight(line, " \t\r\n")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-tailLines):]
}
