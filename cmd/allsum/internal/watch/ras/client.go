// Package ras asks NCCL's RAS service about a job, and has package judge diagnose it.
// Every process of a job serves RAS, from NCCL 2.24 on, whoever started it.
package ras

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"time"
)

// Addr returns where a job that was started from this environment serves RAS.
func Addr() string { return cmp.Or(os.Getenv("NCCL_RAS_ADDR"), "localhost:28028") }

// A Client asks the RAS service at one address.
type Client struct {
	Addr    string
	Timeout time.Duration // that NCCL gives each process to answer
}

// Errors of [Client.Ask], besides those of the network.
var (
	ErrNotRAS = errors.New("another program holds that port")
	ErrSilent = errors.New("it takes connections and does not answer: the job's processes on this host are stopped or frozen")
)

const (
	// All of NCCL's processes on a host listen on the same port, and the kernel picks one
	// for each connection. If that one is stopped, another try may reach a better one.
	maxTries        = 8
	greetingTimeout = 500 * time.Millisecond

	// extraTimeout is how much longer than its timeout NCCL may take, and a second more.
	extraTimeout = 6 * time.Second

	maxAnswerBytes = 64 << 20 // a rank takes about 560 bytes in each of its communicators
)

// Ask returns the status of a job. If several jobs share the address, it is any of them.
func (c Client) Ask(ctx context.Context) (*Status, error) {
	for range maxTries {
		status, err := c.askOnce(ctx)
		if !errors.Is(err, ErrSilent) {
			return status, err
		}
	}
	return nil, ErrSilent
}

func (c Client) askOnce(ctx context.Context) (*Status, error) {
	dialer := net.Dialer{Timeout: c.Timeout}
	conn, err := dialer.DialContext(ctx, "tcp", c.Addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()

	s := session{conn, bufio.NewReader(conn)}
	if err := s.greet(); err != nil {
		return nil, err
	}
	return s.status(c.Timeout)
}

// A session is one connection. Each command is a line, and so is each reply but the last.
type session struct {
	conn    net.Conn
	replies *bufio.Reader
}

func (s session) call(command string) (reply string, err error) {
	if _, err := io.WriteString(s.conn, command+"\n"); err != nil {
		return "", err
	}
	line, err := s.replies.ReadSlice('\n') // which is bounded by the buffer
	return strings.TrimSpace(string(line)), err
}

// greet makes sure that the peer is NCCL, and that it runs.
func (s session) greet() error {
	if err := s.conn.SetDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	reply, err := s.call("CLIENT PROTOCOL 2")
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ErrSilent
	case !strings.HasPrefix(reply, "SERVER PROTOCOL "):
		return ErrNotRAS
	}
	return err
}

func (s session) status(timeout time.Duration) (*Status, error) {
	if err := s.conn.SetDeadline(time.Now().Add(timeout + extraTimeout)); err != nil {
		return nil, err
	}
	if _, err := s.call(fmt.Sprintf("TIMEOUT %.0f", math.Ceil(timeout.Seconds()))); err != nil {
		return nil, err
	}
	reply, err := s.call("SET FORMAT json")
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(s.conn, "STATUS\n"); err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(io.LimitReader(s.replies, maxAnswerBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(answer) > maxAnswerBytes:
		return nil, errTooLarge
	case reply != "OK": // before NCCL 2.28.7
		return &Status{Text: string(answer)}, nil
	}
	return parse(answer)
}
