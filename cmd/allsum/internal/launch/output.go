package launch

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Stream is a set of a rank's output streams, numbered as torchrun's
// --redirects numbers them.
type Stream int

// The output streams.
const (
	Stdout Stream = 1 << iota
	Stderr
)

// Output is something that a rank wrote.
type Output struct {
	Rank   int
	Stream Stream
	// Text is one or more whole lines, each ending in \n or \r. Only a line of
	// more than 16 MiB, and the output of a job of one rank, arrive in pieces.
	Text []byte `json:"-"` // between processes it travels as raw data
}

// A Console writes ranks' output so that no two ranks share a line.
type Console struct {
	Stdout, Stderr io.Writer

	stdout, stderr lastLine
}

// A lastLine describes the last line that was written to a stream.
type lastLine struct {
	rank       int // who wrote it
	unfinished bool
}

// Write shows o. It suits Hooks.Output, also with StdoutApart. A closed pipe gives no
// error: it ends the launcher by SIGPIPE.
func (c *Console) Write(o Output) error {
	if len(o.Text) == 0 {
		return nil
	}
	w, last := c.Stdout, &c.stdout
	if o.Stream == Stderr {
		w, last = c.Stderr, &c.stderr
	}
	if last.unfinished && last.rank != o.Rank {
		_, _ = io.WriteString(w, "\n") // if this fails, so does the text
	}
	*last = lastLine{rank: o.Rank, unfinished: !endsLine(o.Text)}
	_, err := w.Write(o.Text)
	return err
}

// Message writes the launcher's own text to Stderr, starting on a fresh line.
func (c *Console) Message(text string) {
	const noRank = -1
	_ = c.Write(Output{Rank: noRank, Stream: Stderr, Text: []byte(text)}) // there is no other place to say it
}

func endsLine(text []byte) bool {
	last := text[len(text)-1]
	return last == '\n' || last == '\r'
}

const (
	readBytes   = 32 << 10
	maxLine     = 16 << 20 // bytes; a longer line is passed on in pieces
	maxLeftover = 4 << 20  // bytes read from a pipe after its rank has gone
	tailBytes   = 64 << 10 // enough for an error with its C++ frames
	shownLines  = 10       // of the tail, in a summary
	shownBytes  = 4096
)

// An outputReader reads one output stream of one rank.
type outputReader struct {
	pipe      *os.File
	log       *os.File     // nil: no log file
	logFailed func(error)  // is called at most once
	show      func([]byte) // must not keep its argument; nil: not shown
	prefix    string       // for every line shown
	partial   bool         // there is no other rank, so show unfinished lines too

	held    []byte // the unfinished line
	midLine bool   // what was read last did not end a line
	afterCR bool   // it ended in a carriage return
	tail    tail
}

// run returns at the end of the pipe, or soon after finish.
func (o *outputReader) run() {
	defer o.pipe.Close()
	defer o.closeLog(nil)
	buf := make([]byte, readBytes)
	for {
		n, err := o.pipe.Read(buf)
		o.process(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			o.drain(buf)
		}
		if err != nil {
			break
		}
	}
	if o.midLine && !o.partial {
		o.show(append(o.held, '\n')) // end the last line
	}
	o.held = nil
}

// closeLog reports the error of a write, or else that of closing: NFS tells of a full disk only then.
func (o *outputReader) closeLog(err error) {
	if o.log == nil {
		return
	}
	if err = cmp.Or(err, o.log.Close()); err != nil {
		o.logFailed(err)
	}
	o.log = nil
}

// finish makes run return once the pipe is empty, even if some process outside
// the job still holds it open.
func (o *outputReader) finish() {
	_ = o.pipe.SetReadDeadline(time.Now()) // fails only if run has returned
}

// drain reads what is in the pipe, without waiting for more.
func (o *outputReader) drain(buf []byte) {
	raw, err := o.pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // cannot fail: only run closes the pipe
		for total := 0; total < maxLeftover; {
			n, _ := syscall.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			o.process(buf[:n])
			total += n
		}
	})
}

func (o *outputReader) process(data []byte) {
	_, _ = o.tail.Write(data)
	if o.log != nil && len(data) > 0 {
		if _, err := o.log.Write(data); err != nil {
			o.closeLog(err)
		}
	}
	if o.show == nil || len(data) == 0 {
		return
	}
	if o.prefix != "" {
		data = o.prefixed(data)
	}
	o.midLine = !endsLine(data)
	end := max(bytes.LastIndexByte(data, '\n'), bytes.LastIndexByte(data, '\r')) + 1
	tooLong := end == 0 && len(o.held)+len(data) > maxLine
	if o.partial || tooLong {
		end = len(data)
	}
	if end > 0 {
		o.hold(data[:end])
		o.show(o.held)
		o.held = o.held[:0]
	}
	o.hold(data[end:])
}

// hold adds to the unfinished line. A long line gets its full room at once: growing in
// steps would leave several times its size as garbage, and untouched pages cost nothing.
func (o *outputReader) hold(data []byte) {
	if length := len(o.held) + len(data); length > cap(o.held) && length > maxLine/16 {
		o.held = slices.Grow(o.held, maxLine+readBytes-min(len(o.held), maxLine))
	}
	o.held = append(o.held, data...)
}

// prefixed starts each line with the prefix. CR LF is one line end, even if it
// comes in two reads.
func (o *outputReader) prefixed(text []byte) []byte {
	out := make([]byte, 0, len(o.prefix)+len(text))
	for _, b := range text {
		if !o.midLine && (b != '\n' || !o.afterCR) {
			out = append(out, o.prefix...)
		}
		out = append(out, b)
		o.midLine = b != '\n' && b != '\r'
		o.afterCR = b == '\r'
	}
	return out
}

// A tail remembers the end of what is written to it. It is safe from any goroutine.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.data) > 2*tailBytes {
		t.data = slices.Delete(t.data, 0, len(t.data)-tailBytes)
	}
	t.data = append(t.data, data[max(0, len(data)-tailBytes):]...)
	return len(data), nil
}

func (t *tail) bytes() []byte { return t.last(tailBytes) }

func (t *tail) last(n int) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.data[max(0, len(t.data)-n):])
}

// lines returns the last lines that are not blank, as a terminal would have
// left them.
func (t *tail) lines() []string {
	var lines []string
	for line := range strings.Lines(strings.ToValidUTF8(string(t.last(shownBytes)), "?")) {
		line = strings.TrimRight(line, " \t\r\n")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-shownLines):]
}
