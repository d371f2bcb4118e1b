package subproc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
)

// Options say how to start a helper.
type Options struct {
	Env         []string   // NAME=value, added to this process's variables
	Files       []*os.File // for Parent.File
	Output      io.Writer  // gets all that the helper prints, on stdout or stderr; may be nil
	MaxResponse int        // in bytes; zero means 1 MiB
	// NewSession spares the helper the signals that go to this process's group,
	// from Ctrl-C to SIGKILL.
	NewSession bool
	Remote     *Remote // nil: the helper runs on this host
}

// A Remote is the way to a helper on another host.
type Remote struct {
	// Command is one such as ssh. Its standard input and output must lead to a
	// process that runs [Helper.Relay].
	Command *exec.Cmd
	// Login has the command's pipes first, and returns the stream of the responses.
	// Its error comes from [Child.Receive]. Send nothing before the first response.
	Login func(stdin, stdout *os.File) (io.Reader, error)
}

// ErrNotServed says that this program has not called [Helper.Serve]. If it were
// started as the helper, it would only begin again as itself.
var ErrNotServed = errors.New("this program cannot run the helper")

// An ExitError says that a helper has ended, and so has no more responses.
type ExitError struct {
	State  *os.ProcessState
	Output string // the first 400 bytes that it printed: a crash begins with its cause
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("its process ended (%v): %s", e.State, e.Output)
}

// A Child is a helper that this process has started. Call Kill or Stop in the end.
type Child[Request, Response any] struct {
	cmd     *exec.Cmd
	stdin   *os.File
	stream  *os.File // of responses
	printed head     // read only after exited is closed

	requests *wire.Writer[Request]
	messages chan message[Response]
	readErr  error // set before messages is closed

	exited    chan struct{} // closed once the process is reaped
	killed    chan struct{} // closed once Kill has finished waiting
	closeOnce sync.Once
}

// Start starts the helper.
func (h *Helper[Request, Response]) Start(opts Options) (*Child[Request, Response], error) {
	if !h.served {
		return nil, ErrNotServed
	}
	childStdin, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childStdin.Close()
	stream, childStream, err := os.Pipe()
	if err != nil {
		stdin.Close()
		return nil, err
	}
	defer childStream.Close()

	c := &Child[Request, Response]{
		stdin: stdin, stream: stream, requests: wire.NewWriter[Request](stdin),
		messages: make(chan message[Response]), exited: make(chan struct{}), killed: make(chan struct{}),
	}
	var output io.Writer = &c.printed
	if opts.Output != nil {
		output = io.MultiWriter(output, opts.Output)
	}
	if c.cmd, err = h.spawn(opts, childStdin, childStream, output); err != nil {
		stdin.Close()
		stream.Close()
		return nil, err
	}
	go func() {
		_ = c.cmd.Wait() // the ExitError has the state
		close(c.exited)
	}()
	go func() {
		c.readErr = c.explain(c.readResponses(opts))
		close(c.messages)
	}()
	return c, nil
}

func (h *Helper[Request, Response]) spawn(opts Options, requests, responses *os.File, output io.Writer) (cmd *exec.Cmd, err error) {
	if opts.Remote != nil {
		cmd = opts.Remote.Command
		cmd.Stdout = responses
		cmd.WaitDelay = 100 * time.Millisecond // an ssh control master keeps stderr open
	} else {
		if cmd, err = h.command(); err != nil {
			return nil, err
		}
		cmd.Stdout = output
		cmd.ExtraFiles = append([]*os.File{responses}, opts.Files...)
		cmd.WaitDelay = time.Second
	}
	cmd.Stdin, cmd.Stderr = requests, output
	cmd.Env = append(os.Environ(), opts.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: opts.NewSession}
	return cmd, cmd.Start()
}

// readResponses passes responses to Receive, and returns the error that ends them.
func (c *Child[Request, Response]) readResponses(opts Options) (err error) {
	var stream io.Reader = c.stream
	if opts.Remote != nil {
		if stream, err = opts.Remote.Login(c.stdin, c.stream); err != nil {
			return err
		}
	}
	responses := newResponseReader[Response](stream, cmp.Or(opts.MaxResponse, 1<<20))
	for {
		m, err := responses.read()
		if err != nil {
			return err
		}
		select {
		case c.messages <- m:
		case <-c.killed:
			return os.ErrClosed
		}
	}
}

// explain turns the end of a pipe into the ExitError of the process behind it.
func (c *Child[Request, Response]) explain(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, syscall.EPIPE) {
		return err
	}
	c.Stop(2 * time.Second) // ssh can outlive the helper behind it
	select {
	case <-c.exited:
		return &ExitError{c.cmd.ProcessState, string(c.printed)}
	default:
		return errors.New("its process has closed its pipes, but outlasts SIGKILL")
	}
}

// Send sends a request. If that fails, Receive says why.
func (c *Child[Request, Response]) Send(request Request) {
	if c.requests.Write(request) != nil {
		c.stdin.Close() // if the helper is still there, it must not wait for the request
	}
}

// Receive waits for the next response. If ctx ends first, it returns ctx's error,
// and can be called again. Any other error is final: an [*ExitError] after the last
// response, or one that wraps [wire.ErrTooLong] or [wire.ErrMalformed].
func (c *Child[Request, Response]) Receive(ctx context.Context) (Response, error) {
	response, _, err := c.ReceiveData(ctx)
	return response, err
}

// ReceiveData is Receive, with the bytes of [Parent.SendData]. The caller owns them.
func (c *Child[Request, Response]) ReceiveData(ctx context.Context) (response Response, data []byte, err error) {
	select {
	case m, ok := <-c.messages:
		if !ok {
			return response, nil, c.readErr
		}
		return m.response, m.data, nil
	case <-ctx.Done():
		return response, nil, ctx.Err()
	}
}

// Stop tells the helper that its parent has gone, and kills it unless it ends within
// grace. Like Kill, it can be repeated, from any goroutine.
func (c *Child[Request, Response]) Stop(grace time.Duration) {
	c.stdin.Close()
	c.waitAtMost(grace)
	c.Kill(5 * time.Second)
}

// Kill kills the helper, with its process group if it has a session of its own. It
// waits at most for timeout, since a process that is stuck in a driver outlasts SIGKILL.
func (c *Child[Request, Response]) Kill(timeout time.Duration) {
	// Signal fails once the process is reaped, when its id may be another's.
	if c.cmd.SysProcAttr.Setsid && c.cmd.Process.Signal(syscall.Signal(0)) == nil {
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
	}
	_ = c.cmd.Process.Kill() // it may have ended
	c.waitAtMost(timeout)
	c.closeOnce.Do(func() {
		close(c.killed)
		c.stdin.Close()
		c.stream.Close()
	})
}

func (c *Child[Request, Response]) waitAtMost(timeout time.Duration) {
	select {
	case <-c.exited:
	case <-time.After(timeout):
	}
}

// A head keeps the first bytes that are written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const size = 400
	*h = append(*h, p[:min(len(p), size-len(*h))]...)
	return len(p), nil
}
