// Package rastest is a test double of NCCL's RAS service.
package rastest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

// Listen serves connections on loopback, one at a time, until the test ends. It passes
// each to serve with its number, from 0, and returns the address.
func Listen(t *testing.T, serve func(conn net.Conn, n int)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for n := 0; ; n++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serve(conn, n)
			conn.Close()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

// Serve returns the address of a service that gives these answers in turn, and then the last again.
func Serve(t *testing.T, answers ...string) string {
	t.Helper()
	return Listen(t, func(conn net.Conn, n int) { Answer(conn, answers[min(n, len(answers)-1)]) })
}

// Answer takes commands as NCCL does, and answers STATUS with a report. If that is not
// JSON, it acts as an NCCL that has none.
func Answer(conn net.Conn, report string) {
	for commands := bufio.NewScanner(conn); commands.Scan(); {
		switch command := commands.Text(); {
		case strings.HasPrefix(command, "CLIENT PROTOCOL "):
			fmt.Fprintln(conn, "SERVER PROTOCOL 2")
		case strings.HasPrefix(command, "TIMEOUT "), command == "SET FORMAT json" && strings.HasPrefix(report, "{"):
			fmt.Fprintln(conn, "OK")
		case command == "STATUS":
			_, _ = io.WriteString(conn, report) // the client may hang up
			return
		default:
			fmt.Fprintln(conn, "ERROR: Unknown command", command)
		}
	}
}
