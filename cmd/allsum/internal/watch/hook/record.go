package hook

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
	"github.com/allsum-go/allsum/internal/lists"
)

// A record is all that is known of one process's calls: its flight recorder's dumps,
// completed by the hook's notes. It does no I/O.
type record struct {
	creations map[string][]creation // by name, which a job that starts over uses again
	latest    *creation
	groups    map[string]*group // by key

	transfers     map[channel]*transfers
	transferTime  time.Duration // in waits for Gloo's transfers, since transferSince
	transferSince time.Time
}

// A creation is the event of a new process group.
type creation struct {
	Name, Description string
	Rank              *int // the process's own within the group; nil if it is no member
	Size              int
	Members           []int // empty for the default group
	Created           int64 // in nanoseconds
}

// A group is one backend's part of a process group.
type group struct {
	judge.Group
	backend string
	dumped  recorder.Record
	notes   map[uint64]note // of collectives, by their number
	// offset says that the notes' numbers are not those of the collectives, since Gloo
	// counts its sends and receives too. A note then needs its entry in a dump.
	offset bool
	sent   uint64 // the collectives up to this one have been passed on as ended
}

// A channel is the sends to one peer, or the receives from it.
type channel struct{ group, kind, peer string }

// transfers are the notes of a channel that still matter.
type transfers struct {
	posted  note            // the last
	awaited map[uint64]note // by number; those that have failed too
}

func newRecord() *record {
	return &record{creations: map[string][]creation{}, groups: map[string]*group{}, transfers: map[channel]*transfers{}}
}

func (r *record) addCreation(c creation) {
	if c.Rank != nil && len(c.Members) == 0 {
		c.Members = lists.UpTo(min(max(c.Size, 0), maxWorldSize))
	}
	r.creations[c.Name] = append(r.creations[c.Name], c)
	r.latest = &c
}

const maxWorldSize = 1 << 20

// group returns the group that had a name at some time, and its key, which is equal on all ranks.
func (r *record) group(name, backend string, at time.Time) (string, *group) {
	creations := r.creations[name]
	for len(creations) > 1 && creations[len(creations)-1].Created > at.UnixNano() {
		creations = creations[:len(creations)-1]
	}
	key := name + "/" + backend + "/" + strconv.Itoa(len(creations))
	if r.groups[key] == nil {
		r.groups[key] = &group{backend: backend, notes: map[uint64]note{}}
		if len(creations) > 0 {
			c := creations[len(creations)-1]
			r.groups[key].Group = judge.Group{Title: recorder.Title(name, c.Description), Members: c.Members}
		}
	}
	return key, r.groups[key]
}

// addDump takes a backend's dump in place of its earlier one.
func (r *record) addDump(backend string, d *recorder.Dump) {
	for _, g := range r.groups {
		if g.backend == backend { // if the ring no longer has the group's calls, they have ended
			g.dumped.EndAll()
		}
	}
	for i := range d.Entries {
		e := &d.Entries[i]
		name := e.Group[0]
		key, g := r.group(name, backend, time.Unix(0, int64(e.Created)))
		if g.Title == "" { // it was split from another group, which the hook does not see
			g.Group = judge.Group{Title: recorder.Title(name, e.Group[1]), Members: d.Groups[name].Members()}
		}
		g.offset = g.offset || g.backend == "gloo" && e.OpID != e.Number
		e.Group[0] = key
	}
	for _, dumped := range d.Records() {
		r.groups[dumped.Name].dumped = *dumped
	}
}

func (r *record) addNotes(notes []note) {
	for _, n := range notes {
		key, g := r.group(n.group, n.backend, n.at)
		switch {
		case n.state != "":
			g.offset = true
			r.addTransfer(channel{key, n.method, n.peer}, n)
		case n.method == "monitored_barrier":
			g.offset = true
		default:
			n.call.Op = n.detail
			if root, ok := g.member(n.peer); ok {
				n.call.Root = strconv.Itoa(root)
			}
			g.notes[n.number] = n
		}
	}
}

// member returns the job's number for a rank of the group, which is given as text.
func (g *group) member(within string) (rank int, ok bool) {
	i, err := strconv.Atoi(within)
	if err != nil || i < 0 || i >= len(g.Members) {
		return 0, false
	}
	return g.Members[i], true
}

func (r *record) addTransfer(c channel, n note) {
	t := r.transfers[c]
	if t == nil {
		t = &transfers{awaited: map[uint64]note{}}
		r.transfers[c] = t
	}
	if r.transferSince.IsZero() {
		r.transferSince = n.at
	}
	switch began, known := t.awaited[n.number]; n.state {
	case "posted":
		t.posted = n
		maps.DeleteFunc(t.awaited, func(_ uint64, n note) bool { return n.state == "failed" }) // the program went on
	case "awaited":
		t.awaited[n.number] = n
	case "failed":
		began.state = n.state
		t.awaited[n.number] = began
	case "ended":
		if known {
			r.transferTime += n.at.Sub(began.at)
		}
		delete(t.awaited, n.number)
	}
}

// collectives returns the group's calls in order: those of the last dump, with what the
// notes add, and those that only the notes have. Without a dump that is up to date, the
// notes are believed even if PyTorch may yet refuse the call.
func (g *group) collectives(upToDate bool) []recorder.Collective {
	dumped := g.dumped.Collectives
	for i := range dumped {
		c := &dumped[i]
		number := c.Number
		if g.backend == "gloo" {
			number = c.OpID
		}
		if n, ok := g.notes[number]; ok && (n.call.Kind == "" || n.call.Kind == c.Call.Kind) {
			c.Call.Op, c.Call.Root, c.Call.Site = n.call.Op, n.call.Root, n.call.Site
		}
	}
	if g.offset {
		return dumped
	}
	var before, after []recorder.Collective
	for _, number := range slices.Sorted(maps.Keys(g.notes)) {
		n := g.notes[number]
		c := recorder.Collective{Number: number, OpID: number, Call: n.call, Created: n.at, Started: true, Done: true}
		switch {
		case len(dumped) > 0 && number < dumped[0].Number:
			before = append(before, c)
		case !upToDate && (len(dumped) == 0 || number > dumped[len(dumped)-1].Number):
			after = append(after, c)
		}
	}
	return slices.Concat(before, dumped, after)
}

// forgetNotes frees the notes before the call that the rank is in, or has made last.
func (g *group) forgetNotes(calls []recorder.Collective, current uint64) {
	i, _ := slices.BinarySearchFunc(calls, current, func(c recorder.Collective, number uint64) int { return cmp.Compare(c.Number, number) })
	if i < len(calls) && g.backend == "gloo" {
		current = calls[i].OpID
	}
	maps.DeleteFunc(g.notes, func(number uint64, _ note) bool { return number < current })
	if len(g.notes) > noteSlots { // no dump gives them a number
		clear(g.notes)
	}
}

// fill adds the process's calls to its snapshot, with at most maxCalls of each group's history.
func (r *record) fill(s *Snapshot, upToDate bool, maxCalls int, now time.Time) {
	for _, key := range slices.Sorted(maps.Keys(r.groups)) {
		g := r.groups[key]
		if !upToDate {
			g.dumped.EndAll()
		}
		s.Transfers = append(s.Transfers, g.dumped.Transfers(key, g.Members, now)...)
		s.TransferShare += g.dumped.TransferShare()
		all := g.dumped
		all.Collectives = g.collectives(upToDate)
		if len(all.Collectives) == 0 {
			continue
		}
		p := all.Progress(key, now)
		s.Progress = append(s.Progress, p)
		unsent := slices.DeleteFunc(slices.Clone(all.Collectives), func(c recorder.Collective) bool { return c.Number <= g.sent })
		if len(unsent) > 0 {
			s.History = append(s.History, newHistory(key, unsent[max(len(unsent)-maxCalls, 0):]))
		}
		g.sent = max(g.sent, p.Done)
		g.forgetNotes(all.Collectives, min(p.Done+1, p.Issued))
	}
	r.fillTransfers(s, now)
}

// fillTransfers adds Gloo's sends and receives to a snapshot.
func (r *record) fillTransfers(s *Snapshot, now time.Time) {
	for c, t := range r.transfers {
		peer, ok := r.groups[c.group].member(c.peer)
		if c.peer == strconv.Itoa(judge.AnyRank) {
			peer, ok = judge.AnyRank, true
		}
		add := func(n note, awaited bool) {
			tag, _ := strconv.Atoi(n.detail)
			if ok && n.number > 0 {
				s.Transfers = append(s.Transfers, judge.Transfer{
					Group: c.group, Call: n.call, Peer: peer, Tag: tag, Number: n.number, Awaited: awaited, Age: now.Sub(n.at),
				})
			}
		}
		for _, n := range t.awaited {
			if n.state == "awaited" || s.Error != nil { // a program may catch the error, and go on
				add(n, true)
			}
		}
		add(t.posted, false)
	}
	if !r.transferSince.IsZero() {
		s.TransferShare += float64(r.transferTime) / float64(max(now.Sub(r.transferSince), 1))
		const window = 10 * time.Second
		if now.Sub(r.transferSince) > 2*window { // halve the weight of the past
			r.transferTime /= 2
			r.transferSince = now.Add(-now.Sub(r.transferSince) / 2)
		}
	}
}

// blocked describes a wait in a function of torch.distributed. It adds whom that needs, if that is known.
func (r *record) blocked(function string, worldSize int) *judge.Blocked {
	b := &judge.Blocked{Call: judge.Call{Kind: function}}
	if function == "new_group" && r.latest != nil && r.latest.Rank != nil {
		b.Members = r.latest.Members
		b.Call.Kind = fmt.Sprintf("new_group #%s (%s)", r.latest.Name, lists.Ranks(b.Members))
	}
	// NCCL connects a group in its first call, before that is in the flight record.
	for _, g := range r.groups {
		if n, ok := g.notes[1]; ok && g.backend == "nccl" && len(g.dumped.Collectives) == 0 && n.call.Kind == recorder.Kind(function) {
			if len(g.Members) < worldSize { // nil says the same in fewer bytes
				b.Members = g.Members
			}
			b.Call.Kind = fmt.Sprintf("%s #1 (%s)", function, g.Title)
		}
	}
	return b
}
