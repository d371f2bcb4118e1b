package subproc

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"github.com/allsum-go/allsum/internal/wire"
)

// A header is the line of a response. DataSize raw bytes follow it.
type header[Response any] struct {
	Response Response
	DataSize int `json:",omitempty"`
}

// A message is a response with its raw bytes.
type message[Response any] struct {
	response Response
	data     []byte
}

// A responseReader reads what [Parent.SendData] writes.
type responseReader[Response any] struct {
	stream  *bufio.Reader
	headers *wire.Reader[header[Response]]
	limit   int // for a line, and for its data
}

func newResponseReader[Response any](r io.Reader, limit int) *responseReader[Response] {
	stream := bufio.NewReader(r)
	return &responseReader[Response]{stream, wire.NewReader[header[Response]](lineByLine{stream}, limit), limit}
}

func (r *responseReader[Response]) read() (message[Response], error) {
	h, err := r.headers.Read()
	if err != nil {
		return message[Response]{}, err
	}
	if h.DataSize < 0 || h.DataSize > r.limit {
		return message[Response]{}, fmt.Errorf("%w: it has %d bytes of data", wire.ErrTooLong, h.DataSize)
	}
	data := make([]byte, h.DataSize)
	_, err = io.ReadFull(r.stream, data)
	return message[Response]{h.Response, data}, err
}

// lineByLine never reads past the end of a line. It keeps a wire.Reader from
// reading ahead into the raw bytes.
type lineByLine struct{ stream *bufio.Reader }

func (l lineByLine) Read(p []byte) (int, error) {
	if _, err := l.stream.Peek(1); err != nil {
		return 0, err
	}
	ready, _ := l.stream.Peek(min(len(p), l.stream.Buffered()))
	if end := bytes.IndexByte(ready, '\n'); end >= 0 {
		p = p[:end+1]
	}
	return l.stream.Read(p)
}
