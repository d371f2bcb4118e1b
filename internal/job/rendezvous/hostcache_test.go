package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/store"
)

// A hostMemory holds one reservation.
type hostMemory struct {
	full, spoiled bool
	bytes         atomic.Pointer[[]byte]
}

func (m *hostMemory) Reserve(size int) (uint64, error) {
	if m.full {
		return 0, errors.New("no room")
	}
	m.bytes.Store(new(make([]byte, size)))
	return 0, nil
}

func (m *hostMemory) Map(base uint64, size int) ([]byte, error) {
	if m.spoiled {
		return make([]byte, size), nil
	}
	return (*m.bytes.Load())[base:][:size], nil
}

func (m *hostMemory) Unmap(uint64, []byte, bool) error { return nil }
func (m *hostMemory) Vacant(base uint64, _ int) bool   { return base >= uint64(len(*m.bytes.Load())) }

func newStore(t *testing.T) *store.Client {
	t.Helper()
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	client, err := store.Dial(t.Context(), server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func TestShelfSparesTheStore(t *testing.T) {
	client, memory, reader := newStore(t), new(hostMemory), 0
	if err := client.Set(t.Context(), ours.table(), ours.secret.Sign(ours.table(), []byte("a table"))); err != nil {
		t.Fatal(err)
	}
	for rank := range 2 {
		a := &attendee{Config: Config{Rank: rank, Memory: func() Memory { return memory }}, job: &Job{Key: ours.secret, attempt: ours}}
		if table, ok, err := a.table(t.Context(), client, &reader); string(table) != "a table" || !ok || err != nil {
			t.Errorf("rank %d has %q (%t, %v)", rank, table, ok, err)
		}
		if err := client.Set(t.Context(), ours.table(), nil); err != nil {
			t.Fatal(err)
		}
	}
}

func TestJobFormsWhetherShelvesWorkOrNot(t *testing.T) {
	client := newStore(t)
	const each = 4
	hosts := []*hostMemory{{}, {full: true}, {spoiled: true}}
	jobs := make([]*Job, each*len(hosts))
	var joining sync.WaitGroup
	for rank := range jobs {
		host := rank % len(hosts)
		card := RankInfo{PID: 100 + rank, HostInfo: &HostInfo{Name: strings.Repeat(fmt.Sprint(host), longTable/2), Host: uint64(host), Shm: true}}
		joining.Go(func() {
			job, f := Join(t.Context(), Config{
				Rank: rank, Size: len(jobs), Addr: client.RemoteAddr().String(), Logger: slog.New(slog.DiscardHandler),
				Describe: func(context.Context, auth.Key, netip.Addr) RankInfo { return card },
				Memory:   func() Memory { return hosts[host] },
			})
			if jobs[rank] = job; f != nil {
				t.Errorf("rank %d: %v", rank, f)
			}
		})
	}
	if joining.Wait(); t.Failed() {
		return
	}
	for rank, job := range jobs {
		if job.Close(); job.Ranks[11].PID != 111 {
			t.Errorf("rank %d has %v for rank 11", rank, &job.Ranks[11])
		}
	}
	if hosts[0].bytes.Load() == nil {
		t.Error("the table was not shelved")
	}
	if keys, err := client.ListKeys(t.Context()); len(keys) > 0 || err != nil {
		t.Errorf("the store still has %q (%v)", keys, err)
	}
}

// No place leads outside the memory.
func FuzzShelf(f *testing.F) {
	m := new(hostMemory)
	f.Add(shelve(m, []byte("a table")))
	f.Add(appendInts(nil, 4, 4))
	f.Add(appendInts(nil, -1, 1<<40))
	f.Fuzz(func(t *testing.T, place []byte) {
		if data := unshelve(m, place); !strings.Contains("a table", string(data)) {
			t.Errorf("got %q", data)
		}
	})
}
