package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/job/blame"
	"github.com/allsum-go/allsum/internal/job/monitor"
	"github.com/allsum-go/allsum/internal/wire/auth"
	"github.com/allsum-go/allsum/internal/wire/mesh"
)

// This file has the calls of allsum's own backend, of which PyTorch keeps no record. The
// rank's monitor is asked for them, as by allsum status. That needs no GIL.

// A backendGroup is the hook's event after a group of allsum's was made.
type backendGroup struct {
	Port  uint16 // of the process, in the group's job; 0 if that has only one rank
	Group uint64

	// The rest is only for a job's first group.
	Key   auth.Key
	Rank  int   // the process's own, within the job
	Ranks []int // the global number of each rank
}

func (p *process) addBackendGroup(g *backendGroup) {
	p.usesBackend = true
	if g.Group == blame.JoinedGroup && g.Port != 0 {
		p.jobs = append(p.jobs, &backendJob{
			backendGroup: *g, titles: map[uint64]string{}, arrivals: map[uint64][]Arrival{}, timed: map[uint64]uint64{},
		})
	}
	for _, j := range p.jobs {
		if made := p.calls.latest; made != nil && j.Port == g.Port {
			j.titles[g.Group] = recorder.Title(made.Name, made.Description)
		}
	}
}

// A backendJob is a job of allsum's that a process has joined.
type backendJob struct {
	backendGroup
	titles map[uint64]string // by group

	status      *blame.Status // from the last poll; nil if the monitor has not answered
	progress    uint64
	lastMessage time.Time            // when a poll last found a new send or receive
	left        bool                 // the process has closed the job
	arrivals    map[uint64][]Arrival // by group, since the last fill
	timed       map[uint64]uint64    // by group, the last call that was added to arrivals
}

// poll asks the monitor, and reports whether a call has begun or ended in the time that has elapsed.
func (j *backendJob) poll(elapsed time.Duration) (moved bool) {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	j.status = nil
	text, err := mesh.Observe(ctx, j.Key, j.Rank, []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), j.Port)})
	j.left = errors.Is(err, mesh.ErrGone) || err == nil && len(text) == 0
	var snapshot monitor.Snapshot
	if json.Unmarshal(text, &snapshot) != nil {
		return j.left
	}
	j.status = &snapshot.Status
	var progress uint64
	for _, g := range j.status.Groups {
		progress += g.Progress
		if g.P2P != nil && g.P2P.Signature.Tag >= 0 && g.P2P.Age < elapsed {
			moved = true
			j.lastMessage = time.Now()
		}
	}
	moved = moved || progress != j.progress
	j.progress = progress
	// A rank may be late because it waits for a message, and that time is not measured.
	if time.Since(j.lastMessage) > time.Minute {
		j.addArrivals(snapshot.Arrivals)
	}
	return moved
}

func (j *backendJob) addArrivals(arrivals []monitor.Arrival) {
	for _, a := range arrivals {
		if a.Seq > j.timed[a.Group] && len(j.arrivals[a.Group]) < noteSlots {
			j.timed[a.Group] = a.Seq
			j.arrivals[a.Group] = append(j.arrivals[a.Group], Arrival{a.Seq, a.Time})
		}
	}
}

// key is the same on all of a group's ranks.
func (j *backendJob) key(group uint64) string { return fmt.Sprintf("allsum/%x/%x", j.Key.ID(), group) }

// global returns the global number of a rank of the job, or judge.AnyRank.
func (j *backendJob) global(rank int) int {
	if rank < 0 || rank >= len(j.Ranks) {
		return judge.AnyRank
	}
	return j.Ranks[rank]
}

func (j *backendJob) members(g *blame.GroupStatus) []int {
	if g.Members == nil || !g.Members.Valid(len(j.Ranks)) {
		return j.Ranks
	}
	members := g.Members.Ranks()
	for i, rank := range members {
		members[i] = j.global(rank)
	}
	return members
}

// fill adds the job's calls to a snapshot, with at most maxCalls arrivals of each group,
// and its groups to the log.
func (j *backendJob) fill(s *Snapshot, log *callLog, maxCalls int) {
	if j.status == nil {
		return
	}
	for i := range j.status.Groups {
		g := &j.status.Groups[i]
		key, members := j.key(g.ID), j.members(g)
		if title := j.titles[g.ID]; title != "" && log.groups[key] == nil {
			log.groups[key] = &group{Group: judge.Group{Title: title, Members: members}}
		}
		if p, ok := progressOf(g, members); ok {
			p.Group = key
			s.Progress = append(s.Progress, p)
		}
		for _, t := range g.Transfers {
			if t.Signature.Tag >= 0 { // the others are allsum's own
				s.Transfers = append(s.Transfers, judge.Transfer{
					Group: key, Call: callOf(&t.Record, members), Peer: j.global(t.Peer), Tag: t.Signature.Tag,
					Awaited: t.Awaited != coll.NotAwaited, Age: t.Waited,
				})
			}
		}
		if all := j.arrivals[g.ID]; len(all) > 0 {
			s.Arrivals = append(s.Arrivals, Arrivals{key, all[max(len(all)-maxCalls, 0):]})
		}
	}
	clear(j.arrivals)
}

// progressOf reports false if the group has had none of the program's collectives.
func progressOf(g *blame.GroupStatus, members []int) (p judge.Progress, ok bool) {
	if len(g.Recent) == 0 || g.Recent[len(g.Recent)-1].Seq == 0 {
		return p, false
	}
	last := &g.Recent[len(g.Recent)-1]
	p = judge.Progress{Issued: last.Seq, Done: last.Seq, Call: callOf(last, members), Age: g.Age}
	if g.Done < g.Issued {
		p.Done--
	}
	return p, true
}

func callOf(r *blame.Record, members []int) judge.Call {
	s := r.Signature
	c := judge.Call{Kind: recorder.Kind(s.Kind.String()), Count: int64(s.Count), Site: r.Site}
	if s.Type != 0 {
		c.Type = s.Type.String()
	}
	if s.Kind.Reduces() {
		c.Op = s.Op.String()
	}
	if s.Kind.Rooted() && s.Root >= 0 && s.Root < len(members) {
		c.Root = strconv.Itoa(members[s.Root])
	}
	return c
}

// pollBackend polls the process's jobs, and reports whether any has made progress.
func (p *process) pollBackend(elapsed time.Duration) (moved bool) {
	for _, j := range p.jobs {
		moved = j.poll(elapsed) || moved
	}
	p.jobs = slices.DeleteFunc(p.jobs, func(j *backendJob) bool { return j.left })
	return moved
}

// backendAnswered reports whether the last poll has seen all of the process's jobs.
func (p *process) backendAnswered() bool {
	return !slices.ContainsFunc(p.jobs, func(j *backendJob) bool { return j.status == nil })
}
