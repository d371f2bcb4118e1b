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
	Place
	Key   auth.Key
	Size  int
	Ranks []RankInfo // by rank, once the job has formed

	Locked   bool // the job has another token, so only its Place is known
	Joining  bool
	Joined   []JoinRequest // by rank, while joining
	Missing  []int         // while joining
	Conflict string        // why the job will not form, if that is known
}

// A Place says where a job's keys are in a store.
type Place struct {
	// Prefix is what a caller's Store has put before each key, as PyTorch's do.
	Prefix string
	JobID  string
}

// Places returns those of the jobs that are joining or running at a store.
// PyTorch's store can list its keys from version 2.10 on; an older one closes the connection.
func Places(ctx context.Context, client *store.Client) ([]Place, error) {
	all, err := client.ListKeys(ctx)
	slices.Sort(all)
	var places []Place
	for _, key := range all {
		prefix, rest, ours := strings.Cut(key, keyPrefix)
		slash := strings.LastIndexByte(rest, '/')
		if !ours || slash < 0 {
			continue
		}
		place := Place{prefix, rest[:slash]}
		k := jobKeys(place.JobID)
		if (key == prefix+k.recordKey() || key == prefix+k.attemptKey()) && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places, err
}

// Observe returns the latest attempt of a job, or nil if the store knows of none.
// It changes nothing in the store.
func Observe(ctx context.Context, client *store.Client, place Place, token auth.Key) (*Observation, error) {
	// The coordinator writes the record before it deletes the announcement and the log.
	// So reading the record last finds a job that forms meanwhile.
	k := jobKeys(place.JobID)
	peek := func(key string) ([]byte, error) { return dialedStore{client}.peek(ctx, place.Prefix+key) }
	announcement, err := peek(k.attemptKey())
	if err != nil {
		return nil, err
	}
	forming, _, isForming := parseAnnouncement(k, token, announcement)
	var log []byte
	if isForming {
		if log, err = peek(forming.logKey()); err != nil {
			return nil, err
		}
	}
	record, err := peek(k.recordKey())
	if err != nil {
		return nil, err
	}
	formed, table, hasFormed := parseAnnouncement(k, token, record)
	switch {
	case isForming && forming.id != formed.id:
		return observeJoining(place, forming, log), nil
	case forming.id == "" && formed.id == "":
		return nil, nil
	case !hasFormed:
		return &Observation{Place: place, Locked: true}, nil
	}
	infos, err := unpackTable(table)
	if err != nil {
		return nil, fmt.Errorf("job %.40q: %w", place.JobID, err)
	}
	return &Observation{Place: place, Key: formed.secret, Size: len(infos), Ranks: infos}, nil
}

func observeJoining(place Place, a attempt, log []byte) *Observation {
	var state joinState
	a.entries(log, state.add)
	state.size = state.expectedSize()
	o := &Observation{Place: place, Key: a.secret, Size: state.size, Joining: true, Joined: byRank(state.requests), Missing: state.missing()}
	if f := state.conflict(); f != nil {
		o.Conflict = f.Text
	}
	return o
}
