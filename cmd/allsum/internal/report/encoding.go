package report

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
)

// readText returns a file as UTF-8, and undoes what Windows does to one. size is the
// bytes that the file is thought to have.
func readText(file io.Reader, size int64) ([]byte, error) {
	in := bufio.NewReader(file)
	start, _ := in.Peek(2) // the next read meets the same error
	order := wideOrder(start)
	if order == nil && size > MaxBytes || size > 2*MaxBytes {
		return nil, errTooLarge
	}
	var text io.Reader = in
	if order != nil {
		text, size = &narrower{in: in, order: order}, min(size/2*3, MaxBytes)
	}
	// The buffer grows once at most, since each step takes twice the memory.
	var data []byte
	for _, room := range []int64{size, MaxBytes} {
		data = append(make([]byte, 0, room+1), data...)
		n, err := io.ReadFull(text, data[len(data):cap(data)])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return bytes.TrimPrefix(data[:len(data)+n], []byte("\ufeff")), nil
		}
		if data = data[:cap(data)]; err != nil {
			return nil, err
		} else if len(data) > MaxBytes {
			break
		}
	}
	return nil, errTooLarge
}

// wideOrder returns nil unless a text begins as UTF-16. JSON begins with ASCII, so a
// zero byte tells that without a mark.
func wideOrder(start []byte) binary.ByteOrder {
	switch {
	case len(start) < 2:
	case start[0] == 0xff && start[1] == 0xfe, start[0] != 0 && start[1] == 0:
		return binary.LittleEndian
	case start[0] == 0xfe && start[1] == 0xff, start[0] == 0 && start[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// A narrower reads UTF-16 as UTF-8.
type narrower struct {
	in      *bufio.Reader
	order   binary.ByteOrder
	pending bytes.Buffer
}

func (n *narrower) Read(p []byte) (int, error) {
	for n.pending.Len() < min(len(p), 4096) {
		wide, err := n.in.Peek(4)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if len(wide) < 2 {
			break
		}
		c, taken := rune(n.order.Uint16(wide)), 2
		if utf16.IsSurrogate(c) && len(wide) == 4 {
			c, taken = utf16.DecodeRune(c, rune(n.order.Uint16(wide[2:]))), 4
		}
		n.pending.WriteRune(c)
		_, _ = n.in.Discard(taken) // they have been read
	}
	return n.pending.Read(p)
}
