package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

// The errors of a Reader, besides those of its stream.
var (
	ErrTooLong   = errors.New("a message is longer than the limit")
	ErrMalformed = errors.New("a message is malformed")
)

// A Reader reads messages of type M, one line of JSON each.
type Reader[M any] struct {
	lines *bufio.Scanner
	limit int
}

// NewReader returns a Reader that refuses a line of more than limit bytes. Its
// buffer starts small, and grows with the lines that come. It may read ahead.
func NewReader[M any](r io.Reader, limit int) *Reader[M] {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, min(limit, 512)), limit)
	lines.Split(wholeLines)
	return &Reader[M]{lines, limit}
}

// wholeLines is bufio.ScanLines, but drops a last line that was cut short, as
// happens when its writer is killed.
func wholeLines(data []byte, _ bool) (advance int, line []byte, err error) {
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		return 0, nil, nil
	}
	return end + 1, data[:end], nil
}

// Read returns the next message, or io.EOF at the end of the stream. After
// [ErrMalformed] the next line can be read. Any other error is final.
func (r *Reader[M]) Read() (M, error) {
	line, err := r.ReadLine()
	if err != nil {
		var none M
		return none, err
	}
	return DecodeLine[M](line)
}

// ReadLine is Read without the decoding. The line is valid until the next read.
func (r *Reader[M]) ReadLine() ([]byte, error) {
	if r.lines.Scan() {
		return r.lines.Bytes(), nil
	}
	if errors.Is(r.lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("%w of %s", ErrTooLong, byteCount(r.limit))
	}
	return nil, cmp.Or(r.lines.Err(), io.EOF)
}

func byteCount(n int) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}

// DecodeLine returns the message in a line. An error wraps [ErrMalformed].
func DecodeLine[M any](line []byte) (M, error) {
	var m M
	if err := json.Unmarshal(line, &m); err != nil {
		var none M
		return none, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return m, nil
}

// EncodeLine returns a message as a line, with its newline.
func EncodeLine[M any](m M) ([]byte, error) {
	line, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return append(line, '\n'), nil
}

// A Writer writes messages of type M, one line of JSON each. It is safe from any
// goroutine.
type Writer[M any] struct {
	mu sync.Mutex
	w  io.Writer
}

// NewWriter returns a Writer that does not buffer.
func NewWriter[M any](w io.Writer) *Writer[M] { return &Writer[M]{w: w} }

// Write sends a message, in one write to the stream.
func (w *Writer[M]) Write(m M) error {
	line, err := EncodeLine(m)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err = w.w.Write(line)
	return err
}
