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

// A callLog is all that is known of one process's calls: its flight recorder's dumps,
// completed by the hook's notes. It does no I/O.
type callLog struct {
	creations map[string][]creation // by name, which a job that starts over uses again
	latest    *creation
	monitored *group            // of the last monitored_barrier
	groups    map[string]*group // by key
	dumped    map[string]bool   // the backends of which some dump has had an entry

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
	// Gloo's count in a note includes sends and receives, so the collective's number is
	// less by those that were noted. If that sum is in doubt, a note needs its entry in a dump.
	transfers uint64
	inDoubt   bool
	sent      uint64 // the collectives up to this one have been passed on as ended
}

func newCallLog() *callLog {
	return &callLog{creations: map[string][]creation{}, groups: map[string]*group{}, dumped: map[string]bool{}, transfers: map[channel]*transfers{}}
}

func (l *callLog) addCreation(c creation) {
	if c.Rank != nil && len(c.Members) == 0 {
		c.Members = lists.UpTo(min(max(c.Size, 0), maxWorldSize))
	}
	l.creations[c.Name] = append(l.creations[c.Name], c)
	l.latest = &c
}

const maxWorldSize = 1 << 20

// group returns the group that had a name at some time, and its key, which is equal on all ranks.
func (l *callLog) group(name, backend string, at time.Time) (string, *group) {
	creations := l.creations[name]
	for len(creations) > 1 && creations[len(creations)-1].Created > at.UnixNano() {
		creations = creations[:len(creations)-1]
	}
	key := name + "/" + backend + "/" + strconv.Itoa(len(creations))
	if l.groups[key] == nil {
		l.groups[key] = &group{backend: backend, notes: map[uint64]note{}}
		if len(creations) > 0 {
			c := creations[len(creations)-1]
			l.groups[key].Group = judge.Group{Title: recorder.Title(name, c.Description), Members: c.Members}
		}
	}
	return key, l.groups[key]
}

// addDump takes a backend's dump in place of its earlier one. It renames the dump's groups to their keys.
func (l *callLog) addDump(backend string, d *recorder.Dump) {
	for _, g := range l.groups {
		if g.backend == backend { // if the ring no longer has the group's calls, they have ended
			g.dumped.EndAll()
		}
	}
	for i := range d.Entries {
		e := &d.Entries[i]
		name := e.Group[0]
		l.dumped[backend] = true
		key, g := l.group(name, backend, time.Unix(0, int64(e.Created)))
		if g.Title == "" { // it was split from another group, which the hook does not see
			g.Group = judge.Group{Title: recorder.Title(name, e.Group[1]), Members: d.Groups[name].Members()}
		}
		e.Group[0] = key
	}
	for _, dumped := range d.Records() {
		l.groups[dumped.Name].dumped = *dumped
	}
}

func (l *callLog) addNotes(notes []note, lost bool) {
	if lost {
		l.forgetWaits()
		for _, g := range l.groups {
			g.inDoubt = g.inDoubt || g.transfers > 0
		}
	}
	for _, n := range notes {
		key, g := l.group(n.group, n.backend, n.at)
		switch {
		case n.state != "":
			if n.state == "posted" {
				g.transfers++
				g.inDoubt = g.inDoubt || lost
			}
			l.addTransfer(channel{key, n.method, n.peer}, n)
		case n.method == "monitored_barrier":
			l.monitored = g
			g.inDoubt = true
		default:
			n.collective = n.number - g.transfers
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
			g.inDoubt = g.inDoubt || c.OpID > c.Number+g.transfers // C++ code has made some
		}
		if n, ok := g.notes[number]; ok && (n.call.Kind == "" || n.call.Kind == c.Call.Kind) {
			c.Call.Op, c.Call.Root, c.Call.Site = n.call.Op, n.call.Root, n.call.Site
			g.inDoubt = g.inDoubt || n.collective != c.Number
		}
	}
	if g.inDoubt {
		return dumped
	}
	var before, after []recorder.Collective
	for _, number := range slices.Sorted(maps.Keys(g.notes)) {
		n := g.notes[number]
		c := recorder.Collective{Number: n.collective, OpID: number, Call: n.call, Created: n.at, Started: true, Done: true}
		switch {
		case len(dumped) > 0 && c.Number < dumped[0].Number:
			before = append(before, c)
		case !upToDate && (len(dumped) == 0 || c.Number > dumped[len(dumped)-1].Number):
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
func (l *callLog) fill(s *Snapshot, upToDate bool, maxCalls int, now time.Time) {
	for _, key := range slices.Sorted(maps.Keys(l.groups)) {
		g := l.groups[key]
		if !upToDate {
			g.dumped.EndAll()
		}
		s.Transfers = append(s.Transfers, g.dumped.Transfers(key, g.Members, now)...)
		s.TransferShare += g.dumped.TransferShare()
		all := g.dumped
		all.Collectives = g.collectives(upToDate && l.dumped[g.backend])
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
	l.fillTransfers(s, now)
}

// unrecordedBackend returns a backend of which there are notes of several collectives, but
// no entry in any dump, or "".
func (l *callLog) unrecordedBackend() string {
	for _, g := range l.groups {
		if len(g.notes) > 1 && !l.dumped[g.backend] {
			return g.backend
		}
	}
	return ""
}

// newGroup returns the process's last call of new_group, or nil.
func (l *callLog) newGroup() *judge.NewGroup {
	if l.latest == nil || l.latest.Rank == nil {
		return nil
	}
	return &judge.NewGroup{Name: l.latest.Name, Members: lists.Ranks(l.latest.Members)}
}

// blocked describes a wait in a function of torch.distributed, with the group if the notes tell it.
func (l *callLog) blocked(function string, worldSize int) *judge.Blocked {
	name, members := function, []int(nil)
	switch {
	case function == "new_group" && l.latest != nil && l.latest.Rank != nil:
		members = l.latest.Members
		name = fmt.Sprintf("new_group #%s (%s)", l.latest.Name, lists.Ranks(members))
	case function == "monitored_barrier" && l.monitored != nil:
		members = l.monitored.Members
		name = fmt.Sprintf("%s (%s)", function, l.monitored.Title)
	}
	// NCCL connects a group in its first call, before that is in the flight record.
	for _, g := range l.groups {
		first, noted := g.notes[1]
		if noted && g.backend == "nccl" && len(g.dumped.Collectives) == 0 && first.call.Kind == recorder.Kind(function) {
			members = g.Members
			name = fmt.Sprintf("%s #1 (%s)", function, g.Title)
		}
	}
	if len(members) == worldSize {
		members = nil
	}
	return &judge.Blocked{Call: judge.Call{Kind: name}, Members: members}
}
