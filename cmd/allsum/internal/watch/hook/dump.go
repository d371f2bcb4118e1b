package hook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// handlers has, by backend, the path at which PyTorch's server gives the flight record.
var handlers = map[string]string{"nccl": "/handler/dump_nccl_trace_json", "gloo": "/handler/fr_trace_json"}

// dump reads the flight records, and reports whether those that it has are now up to date.
func (p *process) dump(stopped bool) bool {
	answered := p.answered()
	switch {
	case p.finished:
		return true
	case p.ended || stopped:
		p.dumpedAt = ""
		return false
	case answered && p.dumpedAt == p.counters:
		return true
	}
	p.dumpedAt = ""
	// The hook holds this lock while CUDA captures a graph, which a dump would break.
	if unix.FcntlFlock(p.notes.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return false
	}
	defer func() { _ = unix.FcntlFlock(p.notes.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) }()
	for backend := range p.served {
		dump, err := p.fetch(handlers[backend])
		if errors.Is(err, errNoHandler) {
			delete(p.served, backend)
			p.problem = cmp.Or(p.problem, noRecorder(backend))
			continue
		}
		if err != nil {
			p.noteFailedDump(err)
			return false
		}
		p.readEvents() // the dump may have a group that is newer than those read before
		if !p.finished {
			p.calls.addDump(backend, dump)
		}
	}
	if answered {
		p.dumpedAt = p.counters
	}
	p.failedDumps = 0
	return true
}

// noteFailedDump allows for a few failures, as on a host that is very busy.
func (p *process) noteFailedDump(err error) {
	const tolerated = 2
	p.failedDumps++
	if p.failedDumps > tolerated {
		p.problem = cmp.Or(p.problem, fmt.Sprintf("PyTorch's flight recorder cannot be read: %v", cmp.Or(errors.Unwrap(err), err)))
	}
}

var errNoHandler = errors.New("this PyTorch does not serve that record")

func (p *process) fetch(path string) (*recorder.Dump, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", p.server)
	}
	// A connection that stays open would delay the server's end, and so the rank's.
	client := http.Client{Timeout: dumpTimeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true}}
	response, err := client.Post("http://localhost"+path, "text/plain", strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, errNoHandler
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	dump := new(recorder.Dump)
	return dump, json.NewDecoder(io.LimitReader(response.Body, maxFileBytes)).Decode(dump)
}
