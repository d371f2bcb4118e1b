package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/conform"
	"github.com/allsum-go/allsum/internal/fault"
)

// Each rank leaves the GPU to a child, since a driver or NCCL can crash, or hang
// where nothing but SIGKILL reaches it. The children form a job of their own, at
// the same store. A child reports twice: once it has opened its GPU, and, after
// its parent has told it that all have, once it has tested.

const childVariable = "ALLSUM_CHECK_CHILD"

// An order is what a child is to do.
type order struct {
	Config   allsum.Config
	Elements int
	Library  string
	Verbose  bool
	Deadline time.Time
}

// A gpuState is how far a child has got.
type gpuState struct {
	Devices int
	Info    gpu.Info
	Outcome outcome
	Trouble string       // why this rank's child got no further
	Verdict *fault.Fault // of the children's job
}

// Child returns at once, unless a check started this process to use a GPU: then
// it does that, and exits. Call it first in main.
func Child() {
	if os.Getenv(childVariable) == "" {
		return
	}
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) // the parent decides
	orders, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.NewFile(3, "reports"))
	var o order
	if orders.Decode(&o) != nil {
		os.Exit(1)
	}
	proceed := make(chan struct{})
	go func() {
		if orders.Decode(new(bool)) == nil {
			close(proceed)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(1) // the parent is gone, or has no more use for this process
	}()
	ctx, cancel := context.WithDeadline(context.Background(), o.Deadline)
	state := o.open()
	if reports.Encode(state) == nil && state.Trouble == "" {
		<-proceed
		o.test(ctx, &state)
		_ = reports.Encode(state) // only the parent could be told
	}
	cancel()
	os.Exit(0)
}

func (o *order) open() (s gpuState) {
	var err error
	if s.Devices, err = gpu.Count(); err == nil {
		o.Config.Device, err = gpu.Open(o.Config.LocalRank%s.Devices, gpu.WithLibrary(o.Library), gpu.WithTimeout(time.Until(o.Deadline)))
	}
	if s.Info = gpu.Describe(o.Config.Device); err != nil {
		s.Trouble = err.Error()
	}
	return s
}

func (o *order) test(ctx context.Context, s *gpuState) {
	log := newLogger(os.Stderr, o.Config.Rank, o.Verbose)
	o.Config.Logger = log
	log.Info(fmt.Sprintf("opened %s at %s, with %s %s from %s", s.Info.Model, s.Info.BusID, s.Info.Library, s.Info.LibraryVersion, s.Info.LibraryPath))
	g, err := allsum.Join(ctx, o.Config)
	if err == nil {
		if s.Outcome, err = verify(ctx, g, o.Elements, log, conform.Arrays); err != nil {
			g.Abort(err)
		}
		err = cmp.Or(g.Close(), err)
	}
	if s.Verdict, _ = errors.AsType[*fault.Fault](err); err != nil && s.Verdict == nil {
		s.Trouble = err.Error()
	}
}

// A child is the parent's handle on one.
type child struct {
	cmd     *exec.Cmd
	orders  *json.Encoder
	reports chan gpuState // closed once the process has ended
	output  opening
}

func startChild(verbose bool) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer write.Close()
	c := &child{cmd: exec.Command(self), reports: make(chan gpuState, 2)}
	c.cmd.Env, c.cmd.ExtraFiles, c.cmd.WaitDelay = append(os.Environ(), childVariable+"=1"), []*os.File{write}, time.Second
	c.cmd.Stdout = &c.output // NCCL logs there, and ours may be JSON
	if verbose || os.Getenv("NCCL_DEBUG") != "" {
		c.cmd.Stdout = io.MultiWriter(&c.output, os.Stderr)
	}
	c.cmd.Stderr = c.cmd.Stdout
	stdin, err := c.cmd.StdinPipe()
	if err == nil {
		err = c.cmd.Start()
	}
	if err != nil {
		read.Close()
		return nil, err
	}
	c.orders = json.NewEncoder(stdin)
	go func() {
		defer close(c.reports)
		defer read.Close()
		for reports := json.NewDecoder(read); ; {
			var s gpuState
			if reports.Decode(&s) != nil {
				break
			}
			c.reports <- s
		}
		_ = c.cmd.Wait() // ProcessState tells
	}()
	return c, nil
}

// An opening keeps the start of what a process writes: a crash says first what it is.
type opening struct{ text []byte }

func (t *opening) Write(p []byte) (int, error) {
	t.text = append(t.text, p[:min(len(p), 400-len(t.text))]...)
	return len(p), nil
}

// await returns the child's next report, or why there is none by a deadline.
// An error is that of the parents' group.
func (c *child) await(ctx context.Context, g *allsum.Group, deadline time.Time, doing string) (gpuState, error) {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for ctx.Err() == nil && time.Now().Before(deadline) {
		select {
		case s, ok := <-c.reports:
			if !ok {
				s.Trouble = fmt.Sprintf("its process ended while %s (%v): %s", doing, c.cmd.ProcessState, c.output.text)
			}
			return s, nil
		case <-tick.C:
			if err := g.Err(); err != nil {
				return gpuState{}, err
			}
		}
	}
	return gpuState{Trouble: "it hung while " + doing}, nil
}

// end kills the child. One that is stuck in the driver may outlast even that.
func (c *child) end() {
	_ = c.cmd.Process.Kill() // it may have ended
	for patience := time.After(5 * time.Second); ; {
		select {
		case _, ok := <-c.reports:
			if !ok {
				return
			}
		case <-patience:
			return
		}
	}
}

func (c *run) gpu(ctx context.Context) (string, error) {
	// The children's verdict needs time to form, and then to be shared.
	deadline, _ := ctx.Deadline()
	margin := min(time.Until(deadline)/8, 2*time.Second)
	o := order{Config: c.cfg, Elements: c.Elements, Library: c.Library, Verbose: c.Verbose, Deadline: deadline.Add(-3 * margin)}
	o.Config.Logger, o.Config.LocalRank, o.Config.ExternalStore = nil, c.group.LocalRank(), true
	o.Config.JobID += "/gpu"

	kid, err := startChild(c.Verbose)
	if err != nil {
		return "", err
	}
	defer kid.end()
	hear := func(doing string) ([]gpuState, error) {
		mine, err := kid.await(ctx, c.group, deadline.Add(-margin), doing)
		if err != nil {
			return nil, err
		}
		return share(ctx, c.group, mine)
	}
	_ = kid.orders.Encode(o) // await tells if it has ended
	all, err := hear("opening the GPU")
	if err != nil || !c.book.gpusOpened(all) {
		return "no usable GPU", err
	}
	_ = kid.orders.Encode(true)
	if all, err = hear("using the GPU"); err != nil {
		return "", err
	}
	return c.book.gpusTested(all), nil
}
