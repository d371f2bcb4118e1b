package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// A job is the running ranks of one contender. Between two batches they sleep on a
// Unix socket, so the jobs of all contenders can run side by side, and take turns.
//
// A rank gets the operation and the socket's path as its arguments. It then reads lines of
// "bytes calls". For each, it yields for 8 ms, makes one call fewer to warm up, passes a barrier,
// makes the calls, passes another barrier, and writes a line with the seconds that the calls took. For 0
// calls, it verifies the last result, spoils it, and verifies one more call. It exits when the socket is closed.
// If PEERS_FRESH_INPUT is set, it writes its input again before each call, within the time.
type job struct {
	contender
	ranks  []*bufio.ReadWriter
	conns  []net.Conn
	cancel context.CancelFunc
	exited chan error
	output bytes.Buffer // is complete once exited has its value
}

// jobTimeout bounds a job that hangs.
const jobTimeout = 10 * time.Minute

// start launches a contender, and waits for its ranks.
func (t *tools) start(c benchCase, who contender) (*job, error) {
	socket := t.built("socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(context.Background(), jobTimeout)
	j := &job{contender: who, cancel: cancel, exited: make(chan error, 1)}
	cmd := exec.CommandContext(ctx, who.command[0], slices.Concat(who.command[1:], []string{c.op, socket})...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a launcher ends its ranks
	cmd.WaitDelay = 10 * time.Second
	cmd.Env = slices.Concat(os.Environ(), who.env, []string{"TMPDIR=" + t.dir})
	if c.fresh {
		cmd.Env = append(cmd.Env, "PEERS_FRESH_INPUT=1")
	}
	cmd.Stdout = &j.output
	cmd.Stderr = &j.output
	go func() {
		j.exited <- cmd.Run()
		listener.Close()
	}()
	for range c.ranks {
		conn, err := listener.Accept()
		if err != nil {
			return nil, errors.Join(errors.New("a rank has not started"), j.close())
		}
		_ = conn.SetDeadline(time.Now().Add(jobTimeout)) // it fails only on a closed connection
		j.conns = append(j.conns, conn)
		j.ranks = append(j.ranks, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	}
	return j, nil
}

// batch returns the time of so many calls on the slowest rank.
func (j *job) batch(size, calls int) (time.Duration, error) {
	for _, rank := range j.ranks {
		fmt.Fprintln(rank, size, calls)
		if err := rank.Flush(); err != nil {
			return 0, fmt.Errorf("%s: %w", j.name, err)
		}
	}
	slowest := 0.0
	for _, rank := range j.ranks {
		var seconds float64
		if _, err := fmt.Fscanln(rank, &seconds); err != nil {
			return 0, fmt.Errorf("%s: %w", j.name, err)
		}
		slowest = max(slowest, seconds)
	}
	return time.Duration(slowest * float64(time.Second)), nil
}

// verify fails unless the last call has left the right result on every rank.
func (j *job) verify(size int) error {
	_, err := j.batch(size, 0)
	return err
}

// close tells the ranks to exit, and waits for their launcher.
func (j *job) close() error {
	defer j.cancel()
	for _, conn := range j.conns {
		conn.Close()
	}
	if err := <-j.exited; err != nil {
		return fmt.Errorf("%s: %w\n%s", j.name, err, &j.output)
	}
	return nil
}
