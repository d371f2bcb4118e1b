package launch

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
)

// An agentConn is a launcher's hold on an agent: its own child, or one behind
// a child that is ssh.
type agentConn struct {
	host    hostfile.Host
	remote  bool
	cmd     *exec.Cmd
	stdin   *os.File
	stdout  *os.File
	stderr  tail          // read only after exited is closed
	exited  chan struct{} // closed once the child is reaped
	reports *controlReader[event]
	orders  chan request

	closed    atomic.Bool
	closeOnce sync.Once
}

// startLocal starts an agent on this host. Its ranks read stdin, if not nil.
func startLocal(ctx context.Context, host hostfile.Host, stdin *os.File) (*agentConn, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, agentArg)
	if stdin != nil {
		cmd.Args, cmd.ExtraFiles = append(cmd.Args, stdinArg), []*os.File{stdin}
	}
	a := &agentConn{host: host, cmd: cmd}
	return a.open(ctx, func() (io.Reader, error) { return a.stdout, nil })
}

// open starts the child. Once prelude has returned the stream of the agent's
// reports, it waits for the first.
func (a *agentConn) open(ctx context.Context, prelude func() (io.Reader, error)) (*agentConn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := a.spawn(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, a.close)()
	stream, err := prelude()
	if err != nil {
		return nil, a.explain(err)
	}
	a.reports = newControlReader[event](stream)
	first, err := a.reports.next()
	if err != nil {
		return nil, a.explain(err)
	}
	if first.Protocol != protocol {
		a.close()
		return nil, fmt.Errorf("its allsum speaks launch protocol %d, and this one %d", first.Protocol, protocol)
	}
	_ = a.stdout.SetReadDeadline(time.Time{}) // the prelude's, if any, is over
	return a, nil
}

func (a *agentConn) spawn() error {
	childIn, stdin, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childIn.Close()
	stdout, childOut, err := os.Pipe()
	if err != nil {
		stdin.Close()
		return err
	}
	defer childOut.Close()
	a.cmd.Stdin, a.cmd.Stdout, a.cmd.Stderr = childIn, childOut, &a.stderr
	// In a session of its own, the child is spared what is sent to the
	// launcher's process group, from Ctrl-C to SIGKILL.
	a.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	a.cmd.WaitDelay = 100 * time.Millisecond // an ssh control master keeps stderr open
	if err := a.cmd.Start(); err != nil {
		stdin.Close()
		stdout.Close()
		return err
	}
	a.stdin, a.stdout, a.exited = stdin, stdout, make(chan struct{})
	go func() {
		_ = a.cmd.Wait() // explain reads the state
		close(a.exited)
	}()
	return nil
}

// assign sends the agent its part, and from then on its orders and heartbeats.
func (a *agentConn) assign(part assignment) {
	a.orders = make(chan request, 4)
	go func() {
		beat := time.NewTicker(heartbeatInterval(part.Job.Silence))
		defer beat.Stop()
		encoder := gob.NewEncoder(a.stdin)
		for o := (request{Assign: &part}); ; {
			_ = encoder.Encode(o) // the reader of reports notices a dead agent
			select {
			case o = <-a.orders:
			case <-beat.C:
				o = request{}
			case <-a.exited:
				return
			}
		}
	}()
}

// tell sends an order, unless the agent has stopped reading them.
func (a *agentConn) tell(o request) {
	select {
	case a.orders <- o:
	default:
	}
}

// close ends the agent, and with it any ranks that it still has.
func (a *agentConn) close() {
	a.closeOnce.Do(func() {
		a.closed.Store(true)
		a.stdin.Close()
		patience := procgroup.KillTimeout + time.Second
		if a.remote {
			patience = 2 * time.Second // the agent does without ssh
		}
		select {
		case <-a.exited:
		case <-time.After(patience):
			procgroup.KillGroups([]int{a.cmd.Process.Pid})
			<-a.exited
		}
		a.stdout.Close()
	})
}

// explain closes a connection that failed with err, and says what happened.
func (a *agentConn) explain(err error) error {
	a.close()
	what := "its agent"
	if a.remote {
		what = filepath.Base(a.cmd.Path)
	}
	text := err.Error()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) {
		text = fmt.Sprintf("%s ended (%v)", what, a.cmd.ProcessState)
	}
	if lines := a.stderr.lines(); len(lines) > 0 {
		text += ": " + strings.Join(lines, "\n    ")
	}
	return errors.New(text)
}
