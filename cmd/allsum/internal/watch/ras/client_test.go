package ras

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/ras/rastest"
)

// sample returns what NCCL 2.28.9 said of a PyTorch job of three ranks, of which
// ranks 1 and 2 also form a group.
func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func client(addr string) Client { return Client{Addr: addr, Timeout: 10 * time.Second} }

// ignore acts as a stopped process, whose kernel takes the connection.
func ignore(conn net.Conn, _ int) { _, _ = io.Copy(io.Discard, conn) }

func TestAskGetsPastAStoppedProcess(t *testing.T) {
	t.Parallel()
	answer := sample(t, "stuck.json")
	addr := rastest.Listen(t, func(conn net.Conn, n int) {
		if n == 0 {
			ignore(conn, n)
		} else {
			rastest.Answer(conn, answer)
		}
	})
	status, err := client(addr).Ask(t.Context())
	if err != nil || !slices.Equal(status.PIDs(), []int{801, 803, 805}) {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestOlderNCCLGivesText(t *testing.T) {
	t.Parallel()
	text := sample(t, "stuck.txt")
	status, err := client(rastest.Serve(t, text)).Ask(t.Context())
	if err != nil || status.Text != text || len(status.PIDs()) > 0 {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestAskRefusesABadPeer(t *testing.T) {
	t.Parallel()
	says := func(text string) func(net.Conn, int) {
		return func(conn net.Conn, _ int) {
			_, _ = io.WriteString(conn, text)
			ignore(conn, 0)
		}
	}
	answers := func(text string) func(net.Conn, int) {
		return func(conn net.Conn, _ int) { rastest.Answer(conn, text) }
	}
	for name, c := range map[string]struct {
		serve func(net.Conn, int)
		want  error
	}{
		"all are stopped": {ignore, ErrSilent},
		"another program": {says("HTTP/1.1 400 Bad Request\r\n"), ErrNotRAS},
		"an endless line": {says(strings.Repeat("x", 1<<16)), ErrNotRAS},
		"too many bytes":  {answers("{" + strings.Repeat(" ", maxAnswerBytes)), errTooLarge},
		"too many values": {answers("{" + strings.Repeat(",", maxValues+1)), errTooLarge},
		"no report":       {says("SERVER PROTOCOL 2\nOK\nOK\n{"), os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			impatient := Client{Addr: rastest.Listen(t, c.serve), Timeout: time.Second}
			if _, err := impatient.Ask(t.Context()); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestAskEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	addr := rastest.Listen(t, func(conn net.Conn, n int) {
		_, _ = io.WriteString(conn, "SERVER PROTOCOL 2\n")
		cancel()
		ignore(conn, n)
	})
	if _, err := (Client{Addr: addr, Timeout: time.Hour}).Ask(ctx); err == nil {
		t.Error("got no error")
	}
}

func TestDiagnoseKeepsToOneJob(t *testing.T) {
	t.Parallel()
	ours, other := sample(t, "stuck.json"), sample(t, "extra.json")
	first := mustParse(t, ours)
	result, err := client(rastest.Serve(t, other, ours)).Diagnose(t.Context(), first)
	if err != nil || result.Moving || result.Ranks[0].PID != 801 {
		t.Errorf("got %+v, %v", result, err)
	}
	if _, err := client(rastest.Serve(t, other)).Diagnose(t.Context(), first); err == nil || !strings.Contains(err.Error(), "another job") {
		t.Errorf("got %v", err)
	}
}
