package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/lists"
)

// A topic is a part of the page's table of facts, such as all hosts' interfaces.
type topic struct {
	Name          string
	Shown, Hidden []factView
}

type factView struct {
	Parts []factPart
	Who   string
	Odd   bool // half of the hosts or fewer have it
}

type factPart struct {
	Text string
	Odd  bool // it differs from what most hosts have
}

var (
	// varying matches what differs even between identical hosts: addresses, temperatures and free memory.
	varying     = regexp.MustCompile(`\d+(?:\.\d+){3}|(?:[0-9a-f]{0,4}:){3,7}[0-9a-f.]+|\b[0-9a-f]+:[0-9a-f:]*:[0-9a-f]+\b[/,]|\b\d+ C\b|/dev/shm [\d.]+`)
	errorCounts = regexp.MustCompile(` \d+\b`)
	// subject matches what a row is about, such as an interface or a library.
	subject = regexp.MustCompile(`^[^ ]*(?:: |=)|^\D*`)
)

// A rowKey is a row without the parts that vary, so it is equal on identical hosts.
type rowKey struct {
	topic string
	fixed string // the row's text, with a NUL in place of each part that varies
}

// keyOf returns a row's key, and the parts that vary.
func keyOf(row hostinfo.Row) (rowKey, []string) {
	text := Plain(row.Text)
	pattern := varying
	if row.Topic == "errors" {
		pattern = errorCounts
	}
	return rowKey{row.Topic, pattern.ReplaceAllString(text, "\x00")}, pattern.FindAllString(text, -1)
}

// A fact is a row that some hosts have.
type fact struct {
	rowKey
	hosts           []string
	lowest, highest []string // of each part that varies
}

// naturalOrder sorts texts that differ only in their numbers, such as addresses.
func naturalOrder(a, b string) int {
	shorterFirst := func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }
	return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), shorterFirst)
}

// foldFacts merges the wanted rows of all hosts by their key. It returns the facts in the
// order in which they first appear, and the names of the hosts whose facts are known.
func foldFacts(hosts []Host, wanted func(host string, key rowKey) bool) (all []*fact, known []string) {
	byKey := map[rowKey]*fact{}
	for _, h := range hosts {
		if h.Facts == nil {
			continue
		}
		known = append(known, h.Name)
		for _, row := range h.Facts.Rows() {
			key, parts := keyOf(row)
			if !wanted(h.Name, key) {
				continue
			}
			f := byKey[key]
			if f == nil {
				f = &fact{rowKey: key, lowest: parts, highest: slices.Clone(parts)}
				byKey[key] = f
				all = append(all, f)
			}
			if len(f.hosts) == 0 || f.hosts[len(f.hosts)-1] != h.Name {
				f.hosts = append(f.hosts, h.Name)
			}
			for i, part := range parts {
				f.lowest[i] = slices.MinFunc([]string{f.lowest[i], part}, naturalOrder)
				f.highest[i] = slices.MaxFunc([]string{f.highest[i], part}, naturalOrder)
			}
		}
	}
	return all, known
}

// String writes the row, with each part that varies as a range, such as "35 … 54 C".
func (f *fact) String() string {
	var b strings.Builder
	for i, fixed := range strings.Split(f.fixed, "\x00") {
		b.WriteString(fixed)
		switch {
		case i == len(f.lowest):
		case f.lowest[i] == f.highest[i]:
			b.WriteString(f.lowest[i])
		default:
			from := strings.TrimRight(f.lowest[i], " C/,")
			to := strings.TrimSpace(strings.TrimPrefix(f.highest[i], "/dev/shm"))
			b.WriteString(from + " … " + to)
		}
	}
	return b.String()
}

func (f *fact) subject() rowKey { return rowKey{f.topic, subject.FindString(f.fixed)} }

// odd reports whether half of the hosts or fewer have the fact.
func (f *fact) odd(known []string) bool { return 2*len(f.hosts) <= len(known) }

// topics lays out the hosts' facts. Those on one subject are together, the most common first.
func topics(hosts []Host) []topic {
	const maxShownOdd = 6 // in one topic; further odd facts are behind a click
	all, known := foldFacts(hosts, func(string, rowKey) bool { return true })
	names, byTopic := lists.GroupBy(all, func(f *fact) string { return f.topic })
	var out []topic
	for i, facts := range byTopic {
		t := topic{Name: names[i]}
		odd := 0
		_, bySubject := lists.GroupBy(facts, (*fact).subject)
		for _, facts := range bySubject {
			var usual *fact
			if at := slices.IndexFunc(facts, func(f *fact) bool { return !f.odd(known) }); at >= 0 {
				usual = facts[at]
			}
			slices.SortStableFunc(facts, func(a, b *fact) int { return len(b.hosts) - len(a.hosts) })
			for _, f := range facts {
				v := f.view(known, usual)
				if v.Odd {
					odd++
				}
				if v.Odd && odd > maxShownOdd {
					t.Hidden = append(t.Hidden, v)
				} else {
					t.Shown = append(t.Shown, v)
				}
			}
		}
		out = append(out, t)
	}
	return out
}

// view says which hosts have a fact. If it is odd, it marks the parts in which it differs
// from usual, which is what most hosts have on its subject, or nil.
func (f *fact) view(known []string, usual *fact) factView {
	v := factView{Who: lists.Names(f.hosts), Odd: f.odd(known)}
	switch {
	case len(known) == 1:
	case len(f.hosts) == len(known):
		v.Who = fmt.Sprint("all ", len(known))
	case !v.Odd:
		v.Who = "all but " + lists.Names(without(known, f.hosts))
	}
	fixed := strings.SplitAfter(f.fixed, ", ")
	for i, text := range strings.SplitAfter(f.String(), ", ") {
		part := factPart{Text: text}
		if v.Odd && usual != nil && i < len(fixed) {
			part.Odd = !slices.Contains(strings.Split(usual.fixed, ", "), strings.TrimSuffix(fixed[i], ", "))
		}
		v.Parts = append(v.Parts, part)
	}
	return v
}
