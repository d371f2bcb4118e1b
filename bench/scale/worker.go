//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/wire"
)

// workerVariable is set for the processes that hold the ranks.
const workerVariable = "ALLSUM_SCALE_WORKER"

// A request asks one worker process to carry out one step.
type request struct {
	Step                     string
	Process, Processes, Size int
	Addr                     string
}

// The steps.
const (
	join  = "join"
	abort = "abort"
	count = "count"
)

// A response says that a step is done.
type response struct {
	Sockets, Bytes, Busiest int
	Verdict                 string
}

// maxMessage bounds the length of a request or a response.
const maxMessage = 1 << 20

func work() error {
	requests := wire.NewReader[request](os.Stdin, maxMessage)
	responses := wire.NewWriter[response](os.Stdout)
	var groups []*allsum.Group
	for {
		req, err := requests.Read()
		var resp response
		switch req.Step {
		case join:
			groups, err = joinAll(req)
		case abort:
			resp.Verdict, err = abortLast(groups)
		case count:
			resp = countSockets()
		}
		if err := cmp.Or(err, responses.Write(resp)); err != nil {
			return err
		}
	}
}

func joinAll(req request) ([]*allsum.Group, error) {
	first, end := req.Process*req.Size/req.Processes, (req.Process+1)*req.Size/req.Processes
	groups, errs := make([]*allsum.Group, end-first), make([]error, end-first)
	var ranks sync.WaitGroup
	for i := range groups {
		ranks.Go(func() {
			groups[i], errs[i] = allsum.Join(context.Background(), allsum.Config{
				Rank: first + i, Size: req.Size, LocalRank: first + i, Addr: req.Addr, ExternalStore: true, Token: "scale",
			})
		})
	}
	ranks.Wait()
	return groups, cmp.Or(errs...)
}

// abortLast has the job's last rank abort, and returns the verdict once all of these ranks have it.
func abortLast(groups []*allsum.Group) (verdict string, err error) {
	last := groups[0].Size() - 1
	if g := groups[len(groups)-1]; g.Rank() == last {
		g.Abort(errors.New("as planned"))
	}
	for _, g := range groups {
		for g.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		_, text, _ := strings.Cut(g.Err().Error(), ": ") // without the prefix that names the reporting rank
		e, ok := errors.AsType[*allsum.Error](g.Err())
		verdict = cmp.Or(verdict, text)
		if !ok || text != verdict || !slices.Equal(e.Culprits, []int{last}) {
			return "", fmt.Errorf("a wrong verdict: %w", g.Err())
		}
	}
	return verdict, nil
}

// countSockets asks the kernel about this process's TCP connections. What one end
// has received, another has sent.
func countSockets() (r response) {
	descriptors, _ := os.ReadDir("/proc/self/fd") // without them, the figures are 0
	for _, d := range descriptors {
		fd, _ := strconv.Atoi(d.Name())
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State == unix.BPF_TCP_ESTABLISHED {
			r.Sockets++
			r.Bytes += int(info.Bytes_received)
			r.Busiest = max(r.Busiest, int(info.Bytes_received))
		}
	}
	return r
}

// A meter is a listener that adds up the traffic of its connections as they close.
type meter struct {
	*net.TCPListener
	bytes atomic.Uint64
}

func listen() (*meter, error) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	return &meter{TCPListener: ln}, err
}

func (m *meter) Accept() (net.Conn, error) {
	conn, err := m.AcceptTCP()
	return metered{conn, m}, err
}

type metered struct {
	*net.TCPConn
	meter *meter
}

func (c metered) Close() error {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails on a second Close
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				c.meter.bytes.Add(info.Bytes_received + info.Bytes_acked)
			}
		})
	}
	return c.TCPConn.Close()
}
