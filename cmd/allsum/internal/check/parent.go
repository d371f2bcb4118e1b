package check

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/allsum-go/allsum"
)

// A child is the parent's handle on one.
type child struct {
	cmd     *exec.Cmd
	orders  *json.Encoder
	reports chan gpuState // closed once the process has ended
	output  opening
}

// startChild starts one with some more variables, whose reports have at most so many bytes.
func startChild(verbose bool, settings []string, longest int) (*child, error) {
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
	c.cmd.Env, c.cmd.ExtraFiles, c.cmd.WaitDelay = slices.Concat(os.Environ(), settings, []string{childVariable + "=1"}), []*os.File{write}, time.Second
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
		for next := messages(read, longest); ; {
			var s gpuState
			if err := next(&s); err != nil {
				if errors.Is(err, bufio.ErrTooLong) {
					c.reports <- gpuState{Trouble: fmt.Sprintf("its report is longer than the limit of %d MiB", longest>>20)}
				}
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
