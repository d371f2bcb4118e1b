package rendezvous

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/store"
)

// A job that has formed keeps one key in the store, its notice, which tells
// observers where the ranks are. A later attempt of the job replaces it.

// post leaves the notice: an announcement with the table.
func (c *chair) post(ctx context.Context, table []byte) error {
	c.posted = true
	return c.client.Set(ctx, c.keys.notice(), c.attempt.announcement(table))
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
	if notice, _ := peek(ctx, client, c.keys.notice()); bytes.HasPrefix(notice, []byte(c.attempt.id)) {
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

// A Observation is a job as the store shows it.
type Observation struct {
	ID    string
	Key   auth.Key
	Size  int
	Cards []RankInfo // by rank, once the job has formed

	Locked   bool // its token is another, so nothing else is known
	Joining  bool
	Joined   []JoinRequest // by rank, while joining
	Missing  []int         // while joining
	Conflict string        // why it will not form, if that is known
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

// Observe returns the latest attempt of a job, or nil if the store knows of none.
// It changes nothing in the store.
func Observe(ctx context.Context, client *store.Client, jobID string, token auth.Key) (*Observation, error) {
	k := jobKeys(jobID)
	// In the order in which the chair gives them up, so that no moment is missed.
	value, err := peek(ctx, client, k.attempt())
	if err != nil {
		return nil, err
	}
	forming, _, isForming := announced(k, token, value)
	var log []byte
	if isForming {
		if log, err = peek(ctx, client, forming.log()); err != nil {
			return nil, err
		}
	}
	if value, err = peek(ctx, client, k.notice()); err != nil {
		return nil, err
	}
	formed, table, hasFormed := announced(k, token, value)
	switch {
	case isForming && forming.id != formed.id:
		return joining(jobID, forming, log), nil
	case forming.id == "" && formed.id == "":
		return nil, nil
	case !hasFormed:
		return &Observation{ID: jobID, Locked: true}, nil
	}
	cards, err := unpackTable(table)
	if err != nil {
		return nil, fmt.Errorf("job %.40q: %w", jobID, err)
	}
	return &Observation{ID: jobID, Key: formed.secret, Size: len(cards), Cards: cards}, nil
}

func joining(jobID string, at attempt, log []byte) *Observation {
	var r roll
	at.entries(log, r.add)
	r.size = r.expected()
	s := &Observation{ID: jobID, Key: at.secret, Size: r.size, Joined: r.byRank(), Joining: true, Missing: r.missing()}
	if f := r.conflict(); f != nil {
		s.Conflict = f.Text
	}
	return s
}
