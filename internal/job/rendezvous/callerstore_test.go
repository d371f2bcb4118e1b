package rendezvous_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/store"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"sum": func(ctx context.Context, cfg allsum.Config, args []string) error {
			cfg.Store = folderStore(args[0])
			return sum(ctx, cfg)
		},
	})
	os.Exit(m.Run())
}

func sum(ctx context.Context, cfg allsum.Config) error {
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	ones := []int{1}
	if err = g.Do(ctx, allsum.AllReduce(ones, allsum.Sum)); err == nil && ones[0] != cfg.Size {
		err = fmt.Errorf("the sum is %d", ones[0])
	}
	return cmp.Or(err, g.Close())
}

// sumAll runs these ranks of a job on one host, as goroutines.
func sumAll(t *testing.T, cfgs ...allsum.Config) []error {
	errs := make([]error, len(cfgs))
	var all sync.WaitGroup
	for i, cfg := range cfgs {
		cfg.LocalSize = cfg.Size
		cfg.Timeout = cmp.Or(cfg.Timeout, time.Minute)
		all.Go(func() { errs[i] = sum(t.Context(), cfg) })
	}
	all.Wait()
	return errs
}

func configs(s allsum.Store, size int, ranks ...int) (cfgs []allsum.Config) {
	for _, rank := range ranks {
		cfgs = append(cfgs, allsum.Config{Rank: rank, Size: size, Store: s})
	}
	return cfgs
}

func succeeds(t *testing.T, s allsum.Store) {
	t.Helper()
	if err := errors.Join(sumAll(t, configs(s, 3, 0, 1, 2)...)...); err != nil {
		t.Error(err)
	}
}

func wantFault(t *testing.T, err error, reason fault.Reason, culprits ...int) {
	t.Helper()
	if o := jobtest.OutcomeOf(err); o.Reason != reason || !slices.Equal(o.Culprits, culprits) {
		t.Errorf("got %q of %v, want %q of %v: %v", o.Reason, o.Culprits, reason, culprits, err)
	}
}

// A folderStore has a file for each key. Its Get fails on a key that does not exist.
type folderStore string

func (s folderStore) path(key string) string { return filepath.Join(string(s), url.PathEscape(key)) }

func (s folderStore) Set(_ context.Context, key string, value []byte) error {
	f, err := os.CreateTemp(string(s), "")
	if err != nil {
		return err
	}
	_, err = f.Write(value)
	return cmp.Or(err, f.Close(), os.Rename(f.Name(), s.path(key)))
}

func (s folderStore) Append(_ context.Context, key string, tail []byte) error {
	f, err := os.OpenFile(s.path(key), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(tail)
	return cmp.Or(err, f.Close())
}

func (s folderStore) Get(_ context.Context, key string) ([]byte, error) {
	return os.ReadFile(s.path(key))
}

// A funcStore has one function for all methods.
type funcStore func(ctx context.Context, method, key string, value []byte) ([]byte, error)

func (s funcStore) Set(ctx context.Context, key string, value []byte) error {
	_, err := s(ctx, "set", key, value)
	return err
}

func (s funcStore) Append(ctx context.Context, key string, tail []byte) error {
	_, err := s(ctx, "append", key, tail)
	return err
}

func (s funcStore) Get(ctx context.Context, key string) ([]byte, error) {
	return s(ctx, "get", key, nil)
}

// guarded calls before ahead of each call of s, and fails with its error.
func guarded(s allsum.Store, before func(method, key string) error) allsum.Store {
	return funcStore(func(ctx context.Context, method, key string, value []byte) ([]byte, error) {
		switch err := before(method, key); {
		case err != nil:
			return nil, err
		case method == "set":
			return nil, s.Set(ctx, key, value)
		case method == "append":
			return nil, s.Append(ctx, key, value)
		}
		return s.Get(ctx, key)
	})
}

func TestCallerStoreAcrossHostsAfterAKilledJoin(t *testing.T) {
	t.Parallel()
	// The master address is on loopback, as that of FromEnv is by default.
	job := &jobtest.Job{Program: "sum", Args: []string{t.TempDir()}, Size: 4, Addr: "127.0.0.1:29500", Env: []string{jobtest.CheckLeaks}}
	job.Hosts = jobtest.PlaceRanks(t, 0, 1, 1, 2)
	for _, host := range slices.Compact(slices.Clone(job.Hosts)) { // all have one address in common, as under Docker
		host.Run("sh", "-c", "ip address add 10.1.0.1/32 dev eth0")
	}
	killed := []*jobtest.Rank{job.Start(t, 0), job.Start(t, 1), job.Start(t, 2)}
	for !strings.Contains(killed[1].Stderr(), "waiting for rank 3") {
		if killed[1].EndsWithin(10 * time.Millisecond) {
			t.Fatal(killed[1].Wait().Text)
		}
	}
	for _, r := range killed {
		r.Signal(syscall.SIGKILL)
		r.Wait()
	}
	for _, r := range job.StartAll(t) {
		r.Succeeds()
		if leaks := r.Wait().Leaks; len(leaks) > 0 {
			t.Errorf("leaked: %s", leaks)
		}
	}
}

func TestCallerStoreNamesJoinFaults(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ranks    []int
		change   func(last *allsum.Config)
		reason   fault.Reason
		culprits []int
	}{
		{[]int{0, 2}, func(last *allsum.Config) { last.Timeout = 2 * time.Second }, fault.MissingRank, []int{1}},
		{[]int{1}, func(last *allsum.Config) { last.Timeout = time.Second }, fault.MissingRank, []int{0}},
		{[]int{0, 1, 1}, func(*allsum.Config) {}, fault.DuplicateRank, []int{1}},
		{[]int{0, 1, 0}, func(*allsum.Config) {}, fault.DuplicateRank, []int{0}},
		{[]int{0, 1, 2}, func(last *allsum.Config) { last.Size = 8 }, fault.SizeMismatch, []int{2}},
	} {
		t.Run(fmt.Sprint(c.reason, c.culprits), func(t *testing.T) {
			t.Parallel()
			s := folderStore(t.TempDir())
			cfgs := configs(s, 3, c.ranks...)
			c.change(&cfgs[len(cfgs)-1])
			for _, err := range sumAll(t, cfgs...) {
				wantFault(t, err, c.reason, c.culprits...)
			}
			succeeds(t, s)
		})
	}
}

func TestCallerStoreFails(t *testing.T) {
	t.Parallel()
	errFull := errors.New("the disk is full")
	for _, part := range []string{"attempt", "log", "table", "reply"} {
		t.Run(part, func(t *testing.T) {
			t.Parallel()
			s := folderStore(t.TempDir())
			cfgs := configs(s, 2, 0, 1)
			cfgs[0].Store = guarded(s, func(method, key string) error {
				if method != "get" && strings.Contains(key, part) {
					return errFull
				}
				return nil
			})
			cfgs[1].Timeout = time.Second
			errs := sumAll(t, cfgs...)
			wantFault(t, errs[0], fault.Failed)
			if !errors.Is(errs[0], errFull) {
				t.Errorf("rank 0: %v", errs[0])
			}
			if o := jobtest.OutcomeOf(errs[1]); !slices.Equal(o.Culprits, []int{0}) {
				t.Errorf("rank 1: %v", errs[1])
			}
		})
	}
}

func TestCallerStoreBlocks(t *testing.T) {
	t.Parallel()
	cfgs := configs(guarded(folderStore(t.TempDir()), func(string, string) error {
		<-t.Context().Done() // not the call's context
		return t.Context().Err()
	}), 2, 0, 1)
	cfgs[0].Timeout, cfgs[1].Timeout = time.Second, time.Second
	for _, err := range sumAll(t, cfgs...) {
		wantFault(t, err, fault.Dropped)
		if !errors.Is(err, allsum.ErrTimeout) || !strings.Contains(err.Error(), "has not returned") {
			t.Error(err)
		}
	}
}

func TestCallerStoreIsUsedOnlyInJoin(t *testing.T) {
	t.Parallel()
	folder := folderStore(t.TempDir())
	var all sync.WaitGroup
	for rank := range 2 {
		all.Go(func() {
			var joined atomic.Bool
			s := guarded(folder, func(method, key string) error {
				if joined.Load() {
					t.Errorf("rank %d: %s of %s after Join", rank, method, key)
				}
				return nil
			})
			g, err := allsum.Join(t.Context(), allsum.Config{Rank: rank, Size: 2, LocalSize: 2, Store: s})
			joined.Store(true)
			if err = cmp.Or(err, g.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func TestOwnClientIsACallerStore(t *testing.T) {
	t.Parallel()
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	client, err := store.Dial(t.Context(), server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for range 5 {
		succeeds(t, client)
	}
	if job, err := rendezvous.Observe(t.Context(), client, rendezvous.Place{}, auth.FromToken("")); err != nil || job == nil || len(job.Ranks) != 3 {
		t.Errorf("allsum status would see %+v (%v)", job, err)
	}
}

// The one Python process makes a call at a time, as PyTorch's clients do.
func TestPyTorchsStoresAreCallerStores(t *testing.T) {
	t.Parallel()
	python := exec.CommandContext(t.Context(), need.Peer(t, "torch", "python"), "testdata/stores.py", filepath.Join(t.TempDir(), "store"))
	python.Stderr = os.Stderr
	stdin, inErr := python.StdinPipe()
	stdout, outErr := python.StdoutPipe()
	if err := cmp.Or(inErr, outErr, python.Start()); err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := cmp.Or(stdin.Close(), python.Wait()); err != nil {
			t.Error(err)
		}
	}()
	type call struct {
		Store, Method, Key string
		Value              []byte
	}
	var mu sync.Mutex
	calls, results := json.NewEncoder(stdin), json.NewDecoder(stdout)
	for _, name := range []string{"TCPStore", "FileStore", "TCPStore", "FileStore"} {
		succeeds(t, funcStore(func(_ context.Context, method, key string, value []byte) (result []byte, err error) {
			mu.Lock()
			defer mu.Unlock()
			if err = calls.Encode(call{name, method, key, value}); err == nil {
				err = results.Decode(&result)
			}
			return result, err
		}))
	}
}
