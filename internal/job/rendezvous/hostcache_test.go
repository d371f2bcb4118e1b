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
	full, corrupt bool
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
	if m.corrupt {
		return make([]byte, size), nil
	}
	mem := *m.bytes.Load()
	if base+uint64(size) > uint64(len(mem)) {
		return nil, errors.New("outside the memory")
	}
	return mem[base:][:size], nil
}

func (m *hostMemory) Unmap(uint64, []byte, bool) error { return nil }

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

func TestHostCacheSparesTheStore(t *testing.T) {
	client, memory, reader := newStore(t), new(hostMemory), 0
	if err := client.Set(t.Context(), ours.tableKey(), ours.secret.Sign(ours.tableKey(), []byte("a table"))); err != nil {
		t.Fatal(err)
	}
	for rank := range 2 {
		p := &participant{Config: Config{Rank: rank, Memory: func() Memory { return memory }}, job: &Job{Key: ours.secret, attempt: ours}}
		if table, ok, err := p.fetchTable(t.Context(), dialedStore{client}, &reader); string(table) != "a table" || !ok || err != nil {
			t.Errorf("rank %d has %q (%t, %v)", rank, table, ok, err)
		}
		if err := client.Set(t.Context(), ours.tableKey(), nil); err != nil {
			t.Fatal(err)
		}
	}
}

func TestJobFormsWhetherHostCachesWorkOrNot(t *testing.T) {
	client := newStore(t)
	const each = 4
	hosts := []*hostMemory{{}, {full: true}, {corrupt: true}}
	jobs := make([]*Job, each*len(hosts))
	var joining sync.WaitGroup
	for rank := range jobs {
		host := rank % len(hosts)
		info := RankInfo{PID: 100 + rank, HostInfo: &HostInfo{Name: strings.Repeat(fmt.Sprint(host), maxUncachedTable/2), Host: uint64(host), Shm: true}}
		joining.Go(func() {
			job, f := Join(t.Context(), Config{
				Rank: rank, Size: len(jobs), Addr: client.RemoteAddr().String(), Logger: slog.New(slog.DiscardHandler),
				Describe: func(context.Context, auth.Key, netip.Addr) RankInfo { return info },
				Memory:   func() Memory { return hosts[host] },
			})
			jobs[rank] = job
			if f != nil {
				t.Errorf("rank %d: %v", rank, f)
			}
		})
	}
	joining.Wait()
	if t.Failed() {
		return
	}
	for rank, job := range jobs {
		job.Close()
		if job.Ranks[11].PID != 111 {
			t.Errorf("rank %d has %v for rank 11", rank, &job.Ranks[11])
		}
	}
	if hosts[0].bytes.Load() == nil {
		t.Error("the table was not cached")
	}
	if keys, err := client.ListKeys(t.Context()); len(keys) > 0 || err != nil {
		t.Errorf("the store still has %q (%v)", keys, err)
	}
}

// No location leads outside the memory.
func FuzzHostCache(f *testing.F) {
	m := new(hostMemory)
	f.Add(writeCache(m, []byte("a table")))
	f.Add(appendInts(nil, 4, 4))
	f.Add(appendInts(nil, -1, 1<<40))
	f.Fuzz(func(t *testing.T, location []byte) {
		if data := readCache(m, location); !strings.Contains("a table", string(data)) {
			t.Errorf("got %q", data)
		}
	})
}
