package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// flakyListener fails its first Accept, as one does that is out of descriptors.
type flakyListener struct {
	net.Listener
	failed bool
}

func (l *flakyListener) Accept() (net.Conn, error) {
	if !l.failed {
		l.failed = true
		return nil, errors.New("too many open files")
	}
	return l.Listener.Accept()
}

func TestServerOutlivesAFailedAcceptAndWaitsForItsHandlers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	kept := make(chan bool)
	var returned atomic.Bool
	server := Serve(&flakyListener{Listener: listener}, func(ctx context.Context, conn net.Conn, keep func() bool) {
		defer conn.Close()
		first, again := keep(), keep()
		kept <- first && again
		<-ctx.Done()
		returned.Store(true)
	})
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if !<-kept {
		t.Error("the only connection was not kept")
	}
	server.Close()
	if !returned.Load() {
		t.Error("Close returned before the handler")
	}
}

func TestRace(t *testing.T) {
	// An address is a name that says how it behaves.
	dial := func(ctx context.Context, addr string) (string, error) {
		switch addr {
		case "refuses":
			return "", errors.New(addr)
		case "drops":
			<-ctx.Done()
			return "", errors.New(addr)
		case "slow":
			time.Sleep(2 * headStart)
		}
		return addr, nil
	}
	for _, test := range []struct {
		addrs, want string
		took        time.Duration
	}{
		{"answers drops", `"answers" true [] []`, 0},
		{"refuses answers", `"answers" true [] []`, 0},
		{"drops drops answers", `"answers" true [] []`, 2 * headStart},
		{"slow answers", `"slow" true [] [answers]`, 2 * headStart},
		{"drops refuses", `"" false [drops refuses] []`, time.Minute},
		{"", `"" false [] []`, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			began := time.Now()
			var discarded []string
			winner, ok, errs := Race(ctx, strings.Fields(test.addrs), dial, func(conn string) { discarded = append(discarded, conn) })
			if got := fmt.Sprintf("%q %t %v %v", winner, ok, errs, discarded); got != test.want || time.Since(began) != test.took {
				t.Errorf("%s: %s after %v, want %s after %v", test.addrs, got, time.Since(began), test.want, test.took)
			}
		})
	}
}

func TestLines(t *testing.T) {
	var stream bytes.Buffer
	if err := NewWriter[string](&stream).Write("two\nlines"); err != nil {
		t.Fatal(err)
	}
	stream.WriteString("no JSON\n\"after it\"\n\"cut short\"")
	reader := NewReader[string](&stream, 64)
	for _, want := range []struct {
		message string
		err     error
	}{{"two\nlines", nil}, {"", ErrMalformed}, {"after it", nil}, {"", io.EOF}} {
		if message, err := reader.Read(); message != want.message || !errors.Is(err, want.err) {
			t.Errorf("Read = %q, %v, want %q, %v", message, err, want.message, want.err)
		}
	}
	_, err := NewReader[string](strings.NewReader(strings.Repeat("x", 2<<20)), 1<<20).Read()
	if !errors.Is(err, ErrTooLong) || !strings.HasSuffix(err.Error(), "limit of 1 MiB") {
		t.Errorf("an endless line gave %v", err)
	}
}

func TestAllGatherFindsEveryFlippedBit(t *testing.T) {
	flip := -1
	allGather := func(mine []byte) ([][]byte, error) {
		other := bytes.Clone(mine)
		if flip >= 0 {
			other[flip/8] ^= 1 << (flip % 8)
		}
		return [][]byte{mine, other}, nil
	}
	if all, err := AllGather(allGather, 42); err != nil || !slices.Equal(all, []int{42, 42}) {
		t.Fatalf("AllGather = %v, %v", all, err)
	}
	for flip = range 8 * len("42....") {
		if _, err := AllGather(allGather, 42); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "rank 1") {
			t.Errorf("with bit %d flipped: %v", flip, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("[1]\n\n[2,\n[3]"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		reader := NewReader[[]int](bytes.NewReader(stream), 16)
		for lines := 0; ; lines++ {
			_, err := reader.Read()
			if errors.Is(err, ErrTooLong) {
				return
			}
			if errors.Is(err, io.EOF) {
				if want := bytes.Count(stream, []byte("\n")); lines != want {
					t.Fatalf("read %d lines of %d", lines, want)
				}
				return
			}
		}
	})
}
