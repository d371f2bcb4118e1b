package discovery

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// pmi is a client of version 1 of MPICH's process manager interface. A request and its
// reply are each one line of key=value words. The value travels as a published name,
// since one that is put in the key-value space shows only after a barrier.
type pmi struct {
	conn    net.Conn
	replies *bufio.Scanner
}

const (
	pmiService      = "allsum-master"
	pmiCloseTimeout = 2 * time.Second
)

// openPMI connects through an inherited socket.
func openPMI(ctx context.Context, fd int) (Exchange, error) {
	// If a wrapper has closed the socket, its number may now be that of one of this
	// process's own files. Go opens all of those with FD_CLOEXEC.
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, fmt.Errorf("PMI_FD=%d was closed before this program started", fd)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("PMI_FD=%d: %w", fd, err)
	}
	file := os.NewFile(uintptr(duplicate), "PMI")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("PMI_FD=%d: %w", fd, err)
	}
	p := &pmi{conn, bufio.NewScanner(conn)}
	if err := p.require(ctx, "cmd=init pmi_version=1 pmi_subversion=1"); err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w (PMI serves only the first program that a task runs)", err)
	}
	return p, nil
}

func (p *pmi) Publish(ctx context.Context, value string) error {
	return p.require(ctx, "cmd=publish_name service="+pmiService+" port="+value)
}

func (p *pmi) Lookup(ctx context.Context) (string, error) {
	reply, err := p.call(ctx, "cmd=lookup_name service="+pmiService)
	if err != nil || !reply.ok() {
		return "", err
	}
	return reply.get("port"), nil
}

func (p *pmi) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), pmiCloseTimeout)
	defer cancel()
	_, _ = p.call(ctx, "cmd=finalize") // if the launcher does not answer, nothing more can be done
	p.conn.Close()
}

// require is call for a request that must succeed.
func (p *pmi) require(ctx context.Context, request string) error {
	reply, err := p.call(ctx, request)
	if err == nil && !reply.ok() {
		return fmt.Errorf("PMI answered %.200q", reply)
	}
	return err
}

func (p *pmi) call(ctx context.Context, request string) (pmiReply, error) {
	_ = p.conn.SetDeadline(time.Time{}) // it fails only on a closed connection, as Write will
	stop := context.AfterFunc(ctx, func() { _ = p.conn.SetDeadline(time.Now()) })
	defer stop()
	if _, err := io.WriteString(p.conn, request+"\n"); err != nil {
		return "", fmt.Errorf("PMI: %w", err)
	}
	if !p.replies.Scan() {
		return "", fmt.Errorf("PMI: %w", cmp.Or(p.replies.Err(), io.EOF))
	}
	return pmiReply(p.replies.Text()), nil
}

// A pmiReply is a line such as "cmd=lookup_result port=10.0.0.1:20000 rc=0".
type pmiReply string

func (r pmiReply) get(key string) string {
	for word := range strings.FieldsSeq(string(r)) {
		if value, found := strings.CutPrefix(word, key+"="); found {
			return value
		}
	}
	return ""
}

// ok reports success, for which a server may leave rc out.
func (r pmiReply) ok() bool { return r.get("cmd") != "" && cmp.Or(r.get("rc"), "0") == "0" }
