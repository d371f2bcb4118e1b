// Package netprobe tries the network between hosts: which addresses answer, which
// packets pass, and at what rate. It also tells which addresses NCCL, Gloo and
// torchrun will use. It judges nothing.
package netprobe

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A Target is a host's server, at one of its addresses.
type Target struct {
	Job  auth.Key
	Host int
	Addr netip.AddrPort
}

// A mode is the byte after a hello.
type mode byte

const (
	pings  mode = iota // messages that begin with their length, each answered by one byte
	stream             // bytes that are thrown away; one comes back for each whole chunk that lay waiting
)

func hello(job auth.Key, host int) []byte {
	id := job.ID()
	return binary.LittleEndian.AppendUint32(append([]byte("allsum probe"), id[:]...), uint32(host))
}

// A Server answers the probes of one job's other hosts.
type Server struct {
	ln      net.Listener
	job     auth.Key
	hello   []byte
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Serve answers on a listener, which Close closes.
func Serve(ln net.Listener, job auth.Key, host int) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{ln: ln, job: job, hello: hello(job, host), stop: stop}
	s.workers.Go(func() {
		for unknown := wire.New(); ; {
			switch conn, err := ln.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(10 * time.Millisecond) // out of descriptors, until some probes end
			default:
				known := unknown.Enter(conn)
				s.workers.Go(func() { s.answer(ctx, conn, known) })
			}
		}
	})
	return s
}

// Close ends all connections.
func (s *Server) Close() {
	s.stop()
	s.ln.Close()
	s.workers.Wait()
}

// maxConnLifetime is how long any connection is kept.
const maxConnLifetime = time.Minute

func (s *Server) answer(ctx context.Context, conn net.Conn, known func() bool) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(maxConnLifetime)) // if it is closed, the read tells
	got := make([]byte, len(s.hello)+1)
	if _, err := io.ReadFull(conn, got); !known() || err != nil || !bytes.HasPrefix(got, s.hello) {
		return
	}
	switch {
	case s.job.Admit(conn, got) != nil:
	case mode(got[len(s.hello)]) == stream:
		drain(conn)
	default:
		answerPings(conn)
	}
}

func drain(conn io.ReadWriter) {
	var err error
	for buf := make([]byte, chunk); err == nil; {
		var n int
		if n, err = conn.Read(buf); n == len(buf) {
			_, err = conn.Write(buf[:1])
		}
	}
}

func answerPings(conn io.ReadWriter) {
	var err error
	for length := make([]byte, 2); err == nil; {
		if _, err = io.ReadFull(conn, length); err == nil {
			_, err = io.CopyN(io.Discard, conn, int64(binary.LittleEndian.Uint16(length)))
		}
		if err == nil {
			_, err = conn.Write(length[:1])
		}
	}
}

var errWrongHost = errors.New("something else answers there")

// connectTimeout covers a SYN and its first repetition. The kernels shake
// hands, so a busy host does not need more.
const connectTimeout = 1200 * time.Millisecond

// dial returns a connection to the host, which ends with ctx.
func (t Target) dial(ctx context.Context, p mode) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", t.Addr.String())
	if timedOut(err) {
		conn, err = dialer.DialContext(ctx, "tcp", t.Addr.String())
	}
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	tcp, knock := conn.(*net.TCPConn), t.Job.Knock(append(hello(t.Job, t.Host), byte(p)))
	var answer [auth.AnswerSize]byte
	var proof []byte
	if err = exchange(tcp, knock.Opening(), answer[:]); err == nil {
		proof, err = knock.Finish(answer)
	}
	if err == nil {
		_, err = tcp.Write(proof)
	}
	switch {
	case err == nil:
		return tcp, nil
	case !errors.Is(err, errLost) && !errors.Is(err, errSlow):
		err = errWrongHost
	}
	conn.Close()
	return nil, errors.Join(err, ctx.Err())
}

func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
