package rollcall

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/mesh"
	"github.com/allsum-go/allsum/store"
)

// A job that has formed keeps one key in the store, its notice, which tells
// observers where the ranks are. A later attempt of the job replaces it.

const (
	keyPrefix    = "allsum/"
	noticeSuffix = "/running"
)

func jobKeys(jobID string) keys { return keys(keyPrefix + jobID + "/") }

func (k keys) notice() string { return strings.TrimSuffix(string(k), "/") + noticeSuffix }

// post leaves the notice: the attempt's key, and then its table.
func (c *chair) post(ctx context.Context, table []byte) error {
	c.posted = true
	return c.client.Set(ctx, c.keys.notice(), slices.Concat(c.key[:], table))
}

// unpostPatience is how long a frozen store can hold up rank 0's Close.
const unpostPatience = time.Second

// unpost takes the notice out of a store that outlives the job, unless it is
// that of another attempt by now. A notice that stays only names ranks that are gone.
func (c *chair) unpost(addr string) {
	if !c.posted {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), unpostPatience)
	defer cancel()
	client, err := store.Dial(ctx, addr)
	if err != nil {
		return
	}
	defer client.Close()
	if notice, _ := peek(ctx, client, c.keys.notice()); bytes.HasPrefix(notice, c.key[:]) {
		_, _ = client.Delete(ctx, c.keys.notice())
	}
}

// peekPatience bounds the wait for a key that was deleted a moment ago.
const peekPatience = 500 * time.Millisecond

// peek returns a key's value, or nil if there is none.
func peek(ctx context.Context, client *store.Client, key string) ([]byte, error) {
	if ok, err := client.Check(ctx, key); !ok {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, peekPatience)
	defer cancel()
	value, err := client.Get(limited, key)
	if err != nil && ctx.Err() == nil {
		if ok, again := client.Check(ctx, key); !ok {
			return nil, again
		}
		return client.Get(ctx, key) // the store is only slow
	}
	return value, err
}

// A Sighting is a job as the store shows it.
type Sighting struct {
	ID    string
	Key   mesh.JobKey
	Size  int
	Cards []Card // by rank, once the job has formed

	Joining  bool
	Missing  []int  // while joining
	Conflict string // why it will not form, if that is known
}

// JobIDs returns the ids of the jobs that are joining or running at a store.
// PyTorch's store can list its keys from version 2.10 on; before, it hangs up.
func JobIDs(ctx context.Context, client *store.Client) ([]string, error) {
	all, err := client.ListKeys(ctx)
	var ids []string
	for _, key := range all {
		rest, ours := strings.CutPrefix(key, keyPrefix)
		if i := strings.LastIndexByte(rest, '/'); ours && i >= 0 {
			if k := jobKeys(rest[:i]); key == k.notice() || key == k.attempt() {
				ids = append(ids, rest[:i])
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// Sight returns the latest attempt of a job, or nil if the store knows of none.
// It changes nothing in the store.
func Sight(ctx context.Context, client *store.Client, jobID string) (*Sighting, error) {
	const keySize = len(mesh.JobKey{})
	k := jobKeys(jobID)
	// In the order in which the chair gives them up, so that no moment is missed.
	attempt, err := peek(ctx, client, k.attempt())
	if err != nil {
		return nil, err
	}
	var log []byte
	if len(attempt) == keySize {
		if log, err = peek(ctx, client, k.log(mesh.JobKey(attempt))); err != nil {
			return nil, err
		}
	}
	notice, err := peek(ctx, client, k.notice())
	switch {
	case err != nil:
		return nil, err
	case len(attempt) == keySize && !bytes.HasPrefix(notice, attempt):
		return joining(jobID, mesh.JobKey(attempt), log), nil
	case notice == nil:
		return nil, nil
	}
	s := &Sighting{ID: jobID}
	table := notice[copy(s.Key[:], notice):]
	if bytes.Count(table, []byte(`{`)) > MaxSize || json.Unmarshal(table, &s.Cards) != nil || len(s.Cards) == 0 || len(s.Cards) > MaxSize {
		return nil, fmt.Errorf("the entry of job %.40q makes no sense", jobID)
	}
	if v := s.Cards[0].Version; v != version {
		return nil, fmt.Errorf("job %.40q speaks protocol version %d, and this allsum %d", jobID, v, version)
	}
	s.Size = len(s.Cards)
	return s, nil
}

func joining(jobID string, key mesh.JobKey, log []byte) *Sighting {
	var r roll
	for line := range bytes.Lines(log) {
		var e entry
		if json.Unmarshal(line, &e) == nil {
			r.add(e)
		}
	}
	r.size = r.expected()
	s := &Sighting{ID: jobID, Key: key, Size: r.size, Cards: r.table(), Joining: true, Missing: r.missing()}
	if f := r.conflict(); f != nil {
		s.Conflict = f.Text
	}
	return s
}

// Holder names the process that listens at a store's address, if that is on
// this host and /proc shows it.
func Holder(addr string) (name string, ok bool) {
	at, err := netip.ParseAddrPort(addr)
	if err != nil || !at.Addr().IsLoopback() {
		return "", false
	}
	name = portOwner(fmt.Sprint(at.Port()))
	return name, strings.Contains(name, "pid")
}
