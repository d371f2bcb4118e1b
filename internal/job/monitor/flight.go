package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/allsum-go/allsum/internal/coll"
)

// keepFlight is how many calls a rank can always tell an observer of.
const keepFlight = 8

// A flight is what a Ledger keeps only for people: sends and receives, and
// where in the program calls were made. The Ledger's mutex guards it.
type flight struct {
	pairs  [keepFlight]pairRecord // a ring
	paired uint64                 // how many were ever put there
	nexts  uint64                 // calls of Next
	site   string                 // of the last Begin
	sites  []siteMark
}

// A pairRecord is one Send or Recv.
type pairRecord struct {
	signature coll.Signature
	after     uint64 // so many collectives were issued before it
	batch     uint64
	at        time.Duration
	site      string
}

// A siteMark gives the site of the collectives after so many.
type siteMark struct {
	after uint64
	site  string
}

// SetCallSite says where in the program the calls of the next Begin were made.
func (l *Recorder) SetCallSite(site string) {
	l.lock()
	defer l.mu.Unlock()
	if site == l.site {
		return
	}
	const keep = 2 * runAhead // more than can be open
	switch n := len(l.sites); {
	case n > 0 && l.sites[n-1].after == l.issued:
		l.sites = l.sites[:n-1]
	case n == 2*keep:
		l.sites = append(l.sites[:0], l.sites[keep:]...)
	}
	l.site, l.sites = site, append(l.sites, siteMark{l.issued, site})
}

func (l *Recorder) siteOf(index uint64) string {
	for _, mark := range slices.Backward(l.sites) {
		if mark.after < index {
			return mark.site
		}
	}
	return ""
}

// batch is a number that only a Begin, an End and Closing change.
func (l *Recorder) batch() uint64 { return l.turn - 2*l.nexts }

func (l *Recorder) notePair(c *coll.Call, now time.Duration) {
	p := &l.pairs[l.paired%keepFlight]
	p.signature, p.after, p.batch, p.at, p.site = c.Signature, l.issued, l.batch(), now, l.site
	l.paired++
}

// kept returns the records that must not be forgotten yet.
func (l *Recorder) kept() []Record {
	return l.recent[max(0, len(l.recent)-max(len(l.open()), int(l.issued-l.done)+keepFlight)):]
}

// lastPairs returns the ring's records, the oldest first.
func (l *Recorder) lastPairs() []pairRecord {
	var pairs []pairRecord
	for i := l.paired - min(l.paired, keepFlight); i < l.paired; i++ {
		pairs = append(pairs, l.pairs[i%keepFlight])
	}
	return pairs
}

// unfinished reports whether a Send or Recv is in progress, as far as is known.
func (l *Recorder) unfinished(p *pairRecord) bool {
	peers := l.recvs
	if p.signature.Kind == coll.Send {
		peers = l.sends
	}
	return p.batch == l.batch() && (len(l.sends)+len(l.recvs) == 0 || slices.Contains(peers, p.signature.Root))
}

// annotate adds sends, receives and sites to a status.
func (l *Recorder) annotate(s *GroupStatus, clock time.Duration) {
	for i := range s.Recent {
		s.Recent[i].Site = l.siteOf(s.Recent[i].Index)
	}
	found := false
	for _, p := range l.lastPairs() {
		if open := l.unfinished(&p); open || !found {
			s.Pair, found = &Record{Index: p.after, Signature: p.signature, At: clock - p.at, Site: p.site}, open
		}
	}
}

// The states of an Entry.
const (
	Done       = "done"
	InProgress = "in progress"
	Queued     = "queued" // issued together with one that is in progress
)

// An Entry is one call in a rank's flight record.
type Entry struct {
	Group uint64
	Seq   uint64 // 0 for sends, receives and joining
	Call  string
	State string
	Age   time.Duration // since it was issued, to within a tick
	Site  string        `json:",omitempty"`
}

// entries returns the group's last calls, the oldest first.
func (l *Recorder) entries(clock time.Duration) []Entry {
	l.lock()
	defer l.mu.Unlock()
	var entries []Entry
	pairs := l.lastPairs()
	addPairs := func(before uint64) {
		for ; len(pairs) > 0 && pairs[0].after < before; pairs = pairs[1:] {
			p := &pairs[0]
			e := Entry{Group: l.id, Call: p.signature.String(), State: Done, Age: clock - p.at, Site: p.site}
			if l.unfinished(p) {
				e.State = InProgress
			}
			entries = append(entries, e)
		}
	}
	for _, r := range l.kept() {
		if r.Index > l.done+2 { // one shows that there is a queue
			break
		}
		addPairs(r.Index)
		e := Entry{Group: l.id, Seq: r.Seq, Call: r.String(), State: Done, Age: clock - r.At, Site: l.siteOf(r.Index)}
		if r.Index > l.done {
			e.State = [...]string{InProgress, Queued}[r.Index-l.done-1]
		}
		if n := len(entries) - 1; r.Within != "" && n >= 0 && entries[n].Call == e.Call && entries[n].Seq == e.Seq {
			entries = entries[:n] // a method is one call, however many it makes
		}
		entries = append(entries, e)
	}
	addPairs(l.issued + 1)
	return entries
}

// lastCalls returns the last calls of all groups, the oldest first, and older
// ones that are not over.
func (r *Monitor) lastCalls(now time.Time) []Entry {
	var all, last []Entry
	for _, l := range r.ledgers {
		all = append(all, l.entries(now.Sub(r.epoch))...)
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return cmp.Compare(b.Age, a.Age) })
	for i, e := range all {
		if i >= len(all)-keepFlight || e.State != Done {
			last = append(last, e)
		}
	}
	return last
}

// at writes a record's site, to follow its call.
func (r *Record) at() string {
	if r == nil || r.Site == "" {
		return ""
	}
	return " at " + r.Site
}

// inProgress returns the record of the call in progress, or nil for Close.
func (g *GroupStatus) inProgress() *Record {
	if r := g.record(g.Done + 1); r != nil || g.Closing {
		return r
	}
	return g.Pair
}

// last returns the record of the last call, of any kind, or nil.
func (g *GroupStatus) last() *Record {
	if g.Pair != nil && g.Pair.Index == g.Issued {
		return g.Pair
	}
	return g.record(g.Issued)
}
