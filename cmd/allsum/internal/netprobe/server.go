// Package netprobe tests the network between hosts over TCP: which addresses answer,
// how large a packet passes, and at what rate. It also predicts which addresses
// NCCL, Gloo and torchrun will use. It only collects; package rules judges.
package netprobe

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A mode says what a connection carries. It is the last byte of the hello.
type mode byte

const (
	pings  mode = iota // after the server's greeting: messages that begin with their length, each answered by one byte
	stream             // bytes to discard; the server answers one byte whenever a whole chunk was waiting for it
)

func hello(job auth.Key, host int) []byte {
	id := job.ID()
	return binary.LittleEndian.AppendUint32(append([]byte("allsum probe"), id[:]...), uint32(host))
}

// A Server answers the probes of one job's other hosts.
type Server struct {
	*wire.Server
	job   auth.Key
	hello []byte
}

// Serve answers on a listener, until Close.
func Serve(ln net.Listener, job auth.Key, host int) *Server {
	s := &Server{job: job, hello: hello(job, host)}
	s.Server = wire.Serve(ln, s.answer)
	return s
}

func (s *Server) answer(ctx context.Context, conn net.Conn, keep func() bool) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(time.Minute)) // no probe takes that long; if conn is closed, the read fails
	got := make([]byte, len(s.hello)+1)
	if _, err := io.ReadFull(conn, got); err != nil || !keep() {
		return
	}
	if !bytes.HasPrefix(got, s.hello) || s.job.Accept(conn, got) != nil {
		return
	}
	if mode(got[len(s.hello)]) == stream {
		drain(conn)
	} else if greet(conn) == nil {
		answerPings(conn)
	}
}

func drain(conn io.ReadWriter) {
	buf := make([]byte, chunk)
	for {
		n, err := conn.Read(buf)
		if n == len(buf) {
			_, err = conn.Write(buf[:1])
		}
		if err != nil {
			return
		}
	}
}

func answerPings(conn io.ReadWriter) {
	var length uint16
	for binary.Read(conn, binary.LittleEndian, &length) == nil {
		if _, err := io.CopyN(io.Discard, conn, int64(length)); err != nil {
			return
		}
		if _, err := conn.Write([]byte{0}); err != nil {
			return
		}
	}
}
