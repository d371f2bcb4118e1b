package recorder

import (
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/lists"
)

// A Record is what a dump says about one process group.
type Record struct {
	Name, Description, Backend string

	Collectives []Collective // in order
	transfers   []transfer
	timed       bool // the recorder sees when a call starts on the GPU
}

// A Collective is one numbered call.
type Collective struct {
	Number, OpID   uint64
	Call           judge.Call
	Created, Ended time.Time     // Ended is zero if it is not known
	OnGPU          time.Duration // zero if it is not known
	Started, Done  bool
}

// A transfer is a send or a receive. Its Number and OpID mean nothing.
type transfer struct {
	Collective
	peer int // within the group
}

// Records returns the dump's calls by group, in the order of the groups' first calls.
func (d *Dump) Records() []*Record {
	var records []*Record
	byGroup := map[[2]string]*Record{}
	batches := map[*Record][]*Entry{} // the entries that wait for the one that closes their batch
	for i := range d.Entries {
		e := &d.Entries[i]
		key := [2]string{e.Group[0], e.backend()}
		r := byGroup[key]
		if r == nil {
			r = &Record{Name: e.Group[0], Description: e.Group[1], Backend: e.backend()}
			byGroup[key] = r
			records = append(records, r)
		}
		r.timed = r.timed || e.Millis > 0 || e.State == "started"
		batch := batches[r]
		closes := strings.HasSuffix(e.Name, "coalesced") && len(e.InputSizes) == 0
		if closes {
			r.addBatch(batch, e)
			batches[r] = nil
			continue
		}
		// Entries that no closing one follows were launched singly.
		if len(batch) > 0 && !batch[0].sameLaunch(e) {
			r.addEach(batch)
			batch = nil
		}
		batches[r] = append(batch, e)
	}
	for r, batch := range batches {
		r.addEach(batch)
	}
	return records
}

// sameLaunch reports whether two entries have the same numbers, as those of one batch do.
func (e *Entry) sameLaunch(other *Entry) bool {
	return e.P2P == other.P2P && e.Number == other.Number && e.P2PNumber == other.P2PNumber
}

func (r *Record) addEach(entries []*Entry) {
	for _, e := range entries {
		r.add(e, e.call(), e)
	}
}

func (r *Record) addBatch(batch []*Entry, closing *Entry) {
	if len(batch) > 0 && !batch[0].P2P { // its calls may differ in size by right, so only the kind counts
		r.add(closing, judge.Call{Kind: Kind(closing.Name), Site: closing.stack().Site()}, closing)
		return
	}
	for _, e := range batch {
		r.add(e, e.call(), closing)
	}
}

// add takes a call's numbers from one entry, and how far it has come from another.
func (r *Record) add(e *Entry, call judge.Call, state *Entry) {
	c := Collective{
		Number: uint64(e.Number), OpID: uint64(e.OpID), Call: call, Created: time.Unix(0, int64(e.Created)),
		OnGPU: time.Duration(state.Millis * float64(time.Millisecond)), Done: state.ended(),
		Started: state.ended() || state.State == "started",
	}
	if state.Ended > 0 {
		c.Ended = time.Unix(0, int64(state.Ended))
	}
	if peer, ok := e.peer(); e.P2P && ok {
		r.transfers = append(r.transfers, transfer{c, peer})
	} else if !e.P2P && e.Number > 0 {
		r.Collectives = append(r.Collectives, c)
	}
}

// EndAll takes all calls to have ended, and keeps only the last collective.
func (r *Record) EndAll() {
	r.transfers = nil
	r.Collectives = r.Collectives[max(len(r.Collectives)-1, 0):]
	for i := range r.Collectives {
		r.Collectives[i].Started = true
		r.Collectives[i].Done = true
	}
}

// Progress returns how far the rank has come in the group, which has that key in its job.
func (r *Record) Progress(key string, now time.Time) judge.Progress {
	p := judge.Progress{Group: key}
	var since time.Time
	for i, c := range r.Collectives {
		if i == 0 || p.Done == p.Issued { // all before it have ended
			p.Call = c.Call
			p.Done = c.Number - 1
			since = c.Created
			if i > 0 && r.Collectives[i-1].Ended.After(since) {
				since = r.Collectives[i-1].Ended
			}
			if c.Done {
				p.Done = c.Number
			}
		}
		p.Issued = c.Number
		if r.timed && !c.Started {
			p.Queued++
		}
	}
	p.Age = max(now.Sub(since), 0)
	return p
}

// Transfers returns the sends and receives that have been launched and have not ended.
// It needs the group's members to name their peers.
func (r *Record) Transfers(key string, members []int, now time.Time) (pending []judge.Transfer) {
	for _, t := range r.transfers {
		if !t.Done && (t.Started || !r.timed) && t.peer >= 0 && t.peer < len(members) {
			pending = append(pending, judge.Transfer{Group: key, Call: t.Call, Peer: members[t.peer], Awaited: true, Age: max(now.Sub(t.Created), 0)})
		}
	}
	return pending
}

// TransferShare returns the share of the recorded time in which the GPU was in the group's sends and receives.
func (r *Record) TransferShare() float64 {
	if len(r.transfers) < 2 {
		return 0
	}
	var sum time.Duration
	for i, t := range r.transfers {
		if i > 0 && !t.Ended.Equal(r.transfers[i-1].Ended) { // a batch counts once
			sum += t.OnGPU
		}
	}
	return float64(sum) / float64(max(r.transfers[len(r.transfers)-1].Created.Sub(r.transfers[0].Created), 1))
}

// Title names a group for messages.
func Title(name, description string) string {
	switch description {
	case "default_pg":
		return "default group"
	case "", "undefined":
		return "group " + name
	}
	return "group " + description
}

// AddTo adds a saved dump to a job, as the record of that rank. Ages count back from the
// last time in the dump.
func (d *Dump) AddTo(job *judge.Job, rank int) {
	var last Integer
	for _, e := range d.Entries {
		last = max(last, e.Created, e.Ended)
	}
	now := time.Unix(0, int64(last))
	if job.Groups == nil {
		job.Groups = map[string]judge.Group{}
	}
	state := &job.Ranks[rank]
	state.Recorded = true
	for _, r := range d.Records() {
		key := r.Name
		if r.Backend != "nccl" {
			key += "/" + r.Backend
		}
		group := judge.Group{Title: Title(r.Name, r.Description), Members: d.Groups[r.Name].Members()}
		if group.Members == nil && r.Description == "default_pg" {
			group.Members = lists.UpTo(len(job.Ranks))
		}
		if job.Groups[key].Members == nil {
			job.Groups[key] = group
		}
		members := job.Groups[key].Members
		for _, c := range r.Collectives {
			job.Calls.Add(key, len(members), c.Number, rank, c.Call)
		}
		state.Progress = append(state.Progress, r.Progress(key, now))
		state.Transfers = append(state.Transfers, r.Transfers(key, members, now)...)
	}
}
