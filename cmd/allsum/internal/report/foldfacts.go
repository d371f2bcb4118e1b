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

// A topic is the rows of all hosts' facts on one matter, with like ones folded.
type topic struct {
	Name          string
	Shown, Hidden []factView
}

type factView struct {
	Parts []factPart
	Who   string
	Odd   bool // it is true of no more than half the hosts
}

type factPart struct {
	Text string
	Odd  bool // it is what sets the fact apart
}

var (
	// varying matches what differs between like hosts: addresses, temperatures and free memory.
	varying = regexp.MustCompile(`\d+(?:\.\d+){3}|(?:[0-9a-f]{0,4}:){3,7}[0-9a-f.]+|\b[0-9a-f]+:[0-9a-f:]*:[0-9a-f]+\b[/,]|\b\d+ C\b|/dev/shm [\d.]+`)
	counts  = regexp.MustCompile(` \d+\b`)
	// subject matches what a row is about, such as an interface or a library.
	subject = regexp.MustCompile(`^[^ ]*(?:: |=)|^\D*`)
)

// A likeness is what a row has in common with the same row of a like host.
type likeness struct{ topic, fixed string }

// alike splits a row into its likeness, which has a NUL for each part that varies, and those parts.
func alike(row hostinfo.Row) (likeness, []string) {
	pattern, text := varying, Plain(row.Text)
	if row.Topic == "errors" {
		pattern = counts
	}
	return likeness{row.Topic, pattern.ReplaceAllString(text, "\x00")}, pattern.FindAllString(text, -1)
}

// A fact is a row that some hosts have.
type fact struct {
	likeness
	hosts       []string
	least, most []string // of each part that varies
}

// naturalOrder sorts texts that differ only in their numbers, such as addresses.
func naturalOrder(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

// foldFacts returns the facts that are wanted, in the order of their first mention,
// and the hosts that gave any.
func foldFacts(hosts []Host, wanted func(host string, like likeness) bool) (all []*fact, known []string) {
	byLikeness := map[likeness]*fact{}
	for _, h := range hosts {
		if h.Facts == nil {
			continue
		}
		known = append(known, h.Name)
		for _, row := range h.Facts.Rows() {
			like, parts := alike(row)
			if !wanted(h.Name, like) {
				continue
			}
			f := byLikeness[like]
			if f == nil {
				f = &fact{likeness: like, least: parts, most: slices.Clone(parts)}
				byLikeness[like], all = f, append(all, f)
			}
			if len(f.hosts) == 0 || f.hosts[len(f.hosts)-1] != h.Name {
				f.hosts = append(f.hosts, h.Name)
			}
			for i, part := range parts {
				f.least[i], f.most[i] = slices.MinFunc([]string{f.least[i], part}, naturalOrder), slices.MaxFunc([]string{f.most[i], part}, naturalOrder)
			}
		}
	}
	return all, known
}

// String writes a part that varies as a range.
func (f *fact) String() string {
	var b strings.Builder
	for i, fixed := range strings.Split(f.fixed, "\x00") {
		b.WriteString(fixed)
		switch {
		case i == len(f.least):
		case f.least[i] == f.most[i]:
			b.WriteString(f.least[i])
		default:
			b.WriteString(strings.TrimRight(f.least[i], " C/,") + " … " + strings.TrimSpace(strings.TrimPrefix(f.most[i], "/dev/shm")))
		}
	}
	return b.String()
}

func (f *fact) subject() likeness { return likeness{f.topic, subject.FindString(f.fixed)} }

// topics lays out the hosts' facts, each odd one after the usual one on its subject.
func topics(hosts []Host) []topic {
	const mostOdd = 6 // shown in a topic
	all, known := foldFacts(hosts, func(string, likeness) bool { return true })
	order, usual := map[likeness]int{}, map[likeness]*fact{}
	for i, f := range slices.Backward(all) {
		order[likeness{topic: f.topic, fixed: "\n"}], order[f.subject()] = i, i
		if 2*len(f.hosts) > len(known) {
			usual[f.subject()] = f
		}
	}
	slices.SortStableFunc(all, func(a, b *fact) int {
		return cmp.Or(order[likeness{a.topic, "\n"}]-order[likeness{b.topic, "\n"}], order[a.subject()]-order[b.subject()], len(b.hosts)-len(a.hosts))
	})
	var out []topic
	odd := 0
	for _, f := range all {
		if len(out) == 0 || out[len(out)-1].Name != f.topic {
			out, odd = append(out, topic{Name: f.topic}), 0
		}
		t, v := &out[len(out)-1], f.view(known, usual[f.subject()])
		if v.Odd {
			odd++
		}
		if v.Odd && odd > mostOdd {
			t.Hidden = append(t.Hidden, v)
		} else {
			t.Shown = append(t.Shown, v)
		}
	}
	return out
}

func (f *fact) view(known []string, usual *fact) factView {
	v := factView{Who: lists.Names(f.hosts), Odd: 2*len(f.hosts) <= len(known)}
	switch {
	case len(known) == 1:
	case len(f.hosts) == len(known):
		v.Who = fmt.Sprint("all ", len(known))
	case !v.Odd:
		has := setOf(f.hosts)
		v.Who = "all but " + lists.Names(slices.DeleteFunc(slices.Clone(known), func(host string) bool { return has[host] }))
	}
	fixed := strings.SplitAfter(f.fixed, ", ")
	for i, text := range strings.SplitAfter(f.String(), ", ") {
		odd := v.Odd && usual != nil && i < len(fixed) && !slices.Contains(strings.Split(usual.fixed, ", "), strings.TrimSuffix(fixed[i], ", "))
		v.Parts = append(v.Parts, factPart{text, odd})
	}
	return v
}

func setOf(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}
