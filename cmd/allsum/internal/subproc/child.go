package subproc

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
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
	stdin   *os.File // for requests
	stream  *os.File // of responses
	printed head     // read only after exited is closed

	messages chan message[Response]
	readErr  error // set before messages is closed

	exited     chan struct{}   // closed once the process is reaped
	alive      context.Context // ends once Kill has finished waiting
	markKilled context.CancelFunc
}

// Start starts the helper.
func (h *Helper[Request, Response]) Start(opts Options) (*Child[Request, Response], error) {
	if !h.served { // started as the helper, this program would only begin again as itself
		return nil, errors.New("this program cannot run the helper")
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

	c := &Child[Request, Response]{stdin: stdin, stream: stream, messages: make(chan message[Response]), exited: make(chan struct{})}
	output := io.MultiWriter(&c.printed, cmp.Or(opts.Output, io.Discard))
	if c.cmd, err = h.spawn(opts, childStdin, childStream, output); err != nil {
		stdin.Close()
		stream.Close()
		return nil, err
	}
	c.alive, c.markKilled = context.WithCancel(context.Background())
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

func (h *Helper[Request, Response]) spawn(opts Options, requests, responses *os.File, output io.Writer) (*exec.Cmd, error) {
	cmd := h.command(output, append([]*os.File{responses}, opts.Files...))
	if opts.Remote != nil {
		cmd = opts.Remote.Command
		cmd.Stdout, cmd.Stderr = responses, output
		cmd.WaitDelay = 100 * time.Millisecond // an ssh control master keeps stderr open
	}
	cmd.Stdin = requests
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
	responses := bufio.NewReader(stream)
	for {
		m, err := readMessage[Response](responses, cmp.Or(opts.MaxResponse, 1<<20))
		if err != nil {
			return err
		}
		select {
		case c.messages <- m:
		case <-c.alive.Done():
			return os.ErrClosed
		}
	}
}

// readMessage reads what [Parent.SendData] writes. The limit holds for the line, and for
// the data. A wire.Reader would not do, as it reads ahead into the data.
func readMessage[Response any](stream *bufio.Reader, limit int) (m message[Response], err error) {
	var line []byte
	for !bytes.HasSuffix(line, []byte("\n")) {
		piece, err := stream.ReadSlice('\n')
		line = append(line, piece...)
		if len(line) > limit {
			return m, fmt.Errorf("%w of %d MiB", wire.ErrTooLong, limit>>20)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return m, err
		}
	}
	if m, err = wire.DecodeLine[message[Response]](line); err != nil {
		return m, err
	}
	if m.DataSize < 0 || m.DataSize > limit {
		return m, fmt.Errorf("%w: it has %d bytes of data", wire.ErrTooLong, m.DataSize)
	}
	m.data = make([]byte, m.DataSize)
	_, err = io.ReadFull(stream, m.data)
	return m, err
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

// Send sends a request, and is safe from any goroutine. If it fails, Receive says why.
func (c *Child[Request, Response]) Send(request Request) {
	if wire.NewWriter[Request](c.stdin).Write(request) != nil {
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
		return m.Response, m.data, nil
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
	c.markKilled()
	c.stdin.Close()
	c.stream.Close()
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
