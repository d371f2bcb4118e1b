package rendezvous

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/store"
)

// A job that has formed keeps one key in the store: its job record, which is the
// attempt's announcement with the table of ranks as its payload. From it an observer,
// such as allsum status, learns where the ranks are. A later attempt replaces it.

// deleteRecordTimeout is how long a frozen store can delay rank 0's Close.
const deleteRecordTimeout = time.Second

// deleteJobRecord removes this attempt's record from a store that outlives the job.
// If that fails, the record only names ranks that are gone.
func (c *coordinator) deleteJobRecord(addr string) {
	if !c.wroteRecord {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), deleteRecordTimeout)
	defer cancel()
	client, err := store.Dial(ctx, addr)
	if err != nil {
		return
	}
	defer client.Close()
	c.attempt.retract(ctx, dialedStore{client}, c.attempt.recordKey())
}

// An Observation is a job as the store shows it.
type Observation struct {
	ID    string
	Key   auth.Key
	Size  int
	Ranks []RankInfo // by rank, once the job has formed

	Locked   bool // the job has another token, so only its ID is known
	Joining  bool
	Joined   []JoinRequest // by rank, while joining
	Missing  []int         // while joining
	Conflict string        // why the job will not form, if that is known
}

// JobIDs returns the ids of the jobs that are joining or running at a store.
// PyTorch's store can list its keys from version 2.10 on; an older one closes the connection.
func JobIDs(ctx context.Context, client *store.Client) ([]string, error) {
	all, err := client.ListKeys(ctx)
	var ids []string
	for _, key := range all {
		rest, ours := strings.CutPrefix(key, keyPrefix)
		slash := strings.LastIndexByte(rest, '/')
		if !ours || slash < 0 {
			continue
		}
		id := rest[:slash]
		if key == jobKeys(id).recordKey() || key == jobKeys(id).attemptKey() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// Observe returns the latest attempt of a job, or nil if the store knows of none.
// It changes nothing in the store.
func Observe(ctx context.Context, client *store.Client, jobID string, token auth.Key) (*Observation, error) {
	// The coordinator writes the record before it deletes the announcement and the log.
	// So reading the record last finds a job that forms meanwhile.
	k, s := jobKeys(jobID), dialedStore{client}
	announcement, err := s.peek(ctx, k.attemptKey())
	if err != nil {
		return nil, err
	}
	forming, _, isForming := parseAnnouncement(k, token, announcement)
	var log []byte
	if isForming {
		if log, err = s.peek(ctx, forming.logKey()); err != nil {
			return nil, err
		}
	}
	record, err := s.peek(ctx, k.recordKey())
	if err != nil {
		return nil, err
	}
	formed, table, hasFormed := parseAnnouncement(k, token, record)
	switch {
	case isForming && forming.id != formed.id:
		return observeJoining(jobID, forming, log), nil
	case forming.id == "" && formed.id == "":
		return nil, nil
	case !hasFormed:
		return &Observation{ID: jobID, Locked: true}, nil
	}
	infos, err := unpackTable(table)
	if err != nil {
		return nil, fmt.Errorf("job %.40q: %w", jobID, err)
	}
	return &Observation{ID: jobID, Key: formed.secret, Size: len(infos), Ranks: infos}, nil
}

func observeJoining(jobID string, a attempt, log []byte) *Observation {
	var state joinState
	a.entries(log, state.add)
	state.size = state.expectedSize()
	o := &Observation{ID: jobID, Key: a.secret, Size: state.size, Joining: true, Joined: byRank(state.requests), Missing: state.missing()}
	if f := state.conflict(); f != nil {
		o.Conflict = f.Text
	}
	return o
}
