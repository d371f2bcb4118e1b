package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
)

// An agentConn is a launcher's connection to an agent. The agent is the launcher's
// child, or runs on another host behind a child that is ssh.
type agentConn struct {
	host     hostfile.Host
	ssh      *subproc.Remote // nil for an agent on this host
	child    *subproc.Child[request, event]
	output   tail // of the child; read only after close
	requests chan request

	mu       sync.Mutex
	shown    map[Stream]int // bytes that the agent has yet to hear of
	shownDue chan struct{}  // receives when those are worth a request

	open       context.Context // ends with the first call of close
	markClosed context.CancelFunc
}

// startAgent starts an agent and waits until it is ready. The ranks of one on this
// host read stdin, if that is not nil.
func startAgent(ctx context.Context, host hostfile.Host, ssh *subproc.Remote, stdin *os.File) (*agentConn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	a := &agentConn{host: host, ssh: ssh, requests: make(chan request, 4), shown: map[Stream]int{}, shownDue: make(chan struct{}, 1)}
	opts := subproc.Options{Output: &a.output, MaxResponse: maxEvent, NewSession: true, Remote: ssh}
	if stdin != nil {
		opts.Files = []*os.File{stdin}
	}
	var err error
	if a.child, err = agentHelper.Start(opts); err != nil {
		return nil, err
	}
	a.open, a.markClosed = context.WithCancel(context.Background())
	first, err := a.child.Receive(ctx)
	if err == nil && first.Protocol != protocol {
		err = fmt.Errorf("its allsum speaks launch protocol %d, and this one %d", first.Protocol, protocol)
	}
	if err != nil {
		return nil, a.closeAfter(err)
	}
	return a, nil
}

func (a *agentConn) remote() bool { return a.ssh != nil }

// sendRequests sends the agent its part, and then requests and heartbeats until close.
func (a *agentConn) sendRequests(part assignment) {
	a.child.Send(request{Assign: new(part.quoted())})
	heartbeats := time.NewTicker(heartbeatInterval(part.Job.Silence))
	defer heartbeats.Stop()
	for {
		select {
		case r := <-a.requests:
			a.child.Send(r)
		case <-a.shownDue:
			a.child.Send(request{Shown: a.takeShown()})
		case <-heartbeats.C:
			a.child.Send(request{})
		case <-a.open.Done():
			return
		}
	}
}

// confirm lets the agent send more of a stream, in place of bytes that were shown.
func (a *agentConn) confirm(stream Stream, bytes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shown[stream] += bytes
	if a.shown[stream] >= windowBytes/4 {
		select {
		case a.shownDue <- struct{}{}:
		default:
		}
	}
}

func (a *agentConn) takeShown() map[Stream]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	shown := a.shown
	a.shown = map[Stream]int{}
	return shown
}

// send queues a request, unless the agent has stopped reading them.
func (a *agentConn) send(r request) {
	select {
	case a.requests <- r:
	default:
	}
}

// close ends the agent, and with it any ranks that it still has. It can be repeated.
func (a *agentConn) close() {
	a.markClosed()
	grace := procgroup.KillTimeout + time.Second
	if a.remote() {
		grace = 2 * time.Second // the agent can clean up without ssh
	}
	a.child.Stop(grace)
}

// An sshError is a failure of ssh itself, and not of what it ran.
type sshError struct{ error }

// closeAfter closes a connection that failed with err, and says what happened.
func (a *agentConn) closeAfter(err error) error {
	a.close()
	text := err.Error()
	exit, exited := errors.AsType[*subproc.ExitError](err)
	if exited && a.remote() {
		text = fmt.Sprintf("%s ended (%v)", filepath.Base(a.ssh.Command.Path), exit.State)
	} else if exited {
		text = fmt.Sprintf("its agent ended (%v)", exit.State)
	}
	if lines := a.output.lines(); len(lines) > 0 {
		text += ": " + strings.Join(lines, "\n    ")
	}
	const sshFailed = 255
	_, noLogin := errors.AsType[sshError](err)
	if noLogin || exited && a.remote() && exit.State.ExitCode() == sshFailed {
		return sshError{errors.New(text)}
	}
	return errors.New(text)
}
