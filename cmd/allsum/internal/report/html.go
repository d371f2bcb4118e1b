package report

import (
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

var (
	//go:embed findings.html
	findingsTemplate string
	//go:embed check.html
	checkTemplate string
)

// A splitList is the items that a reader sees at once, and those for which there is no room.
type splitList[T any] struct{ First, Rest []T }

func showFirst[T any](n int, items []T) splitList[T] {
	n = min(n, len(items))
	return splitList[T]{items[:n], items[n:]}
}

const maxExpandedFindings = 8

// A checkView is what the template shows.
type checkView struct {
	Findings   splitList[Finding]
	Stages     []Stage
	NotTested  string
	Timeline   template.HTML
	LinkGroups []linkGroupView
	GPUHealth  splitList[GPUHealth]
	Topics     []topic
	Hosts      []hostView
}

type hostView struct {
	Host
	Addresses, Findings string
}

// WriteHTML writes one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	v := checkView{
		Findings: showFirst(maxExpandedFindings, r.Findings), Stages: r.Stages,
		NotTested: strings.Join(r.NotTested, ", "), Timeline: r.timeline(), GPUHealth: r.healthView(), Topics: topics(r.Hosts),
	}
	for _, g := range r.linkGroups() {
		v.LinkGroups = append(v.LinkGroups, r.view(g))
	}
	byHost := r.findingsByHost()
	for _, h := range r.Hosts {
		v.Hosts = append(v.Hosts, hostView{h, strings.Join(h.addresses(), ", "), findingIDs(byHost[h.Name])})
	}
	footer := *r
	footer.NotTested = nil // the page has that under the stages
	return page.Page[checkView]{
		Command: "check", Verdict: r.Verdict(), Summary: r.shortSummary(), Scope: r.Scope(), Ended: r.Ended,
		Notes: footer.Coverage(), Template: findingsTemplate + checkTemplate, Data: v,
	}.Write(w)
}

func (h Host) addresses() (all []string) {
	if h.Facts == nil {
		return nil
	}
	for _, in := range h.Facts.Interfaces {
		for _, prefix := range in.Addrs {
			if prefix.Addr().IsGlobalUnicast() {
				all = append(all, prefix.Addr().String())
			}
		}
	}
	return all
}

// A linkGroupView is the part of the page that shows one linkGroup.
type linkGroupView struct {
	Title, CellIs      string
	Links, Slow, Lossy int
	CountedLosses      bool
	Possible           int // how many links exist, if only a sample was measured
	Least, Most, RTT   float64
	Small              bool // the map leaves room beside it
	Map                page.Heatmap
	Histogram          template.HTML
	Slowest            []linkView
}

type linkView struct {
	Link
	Path, Share, Lost string
}

func (r *Report) view(g linkGroup) linkGroupView {
	v := linkGroupView{
		Title: g.String(), CellIs: "one direction of a link", Links: len(g.links), Slow: g.slow(), Lossy: g.lossy(), CountedLosses: g.countedLosses(),
		Map: r.heatmap(g), Slowest: slowest(g), Least: g.links[0].GbitPerS, Most: g.links[len(g.links)-1].GbitPerS,
	}
	ends := len(v.Map.Ends)
	v.Small = ends <= 8
	switch possible := ends * (ends - 1); {
	case g.inHost:
		v.CellIs = "the slowest that any host has between two GPUs"
	case v.Links < possible:
		v.Possible = possible
	}
	var rates, rtts []float64
	for _, l := range g.links {
		rates = append(rates, l.GbitPerS)
		rtts = append(rtts, l.RTTMicro)
	}
	slices.Sort(rtts)
	width, height := 1030.0, 170.0
	if v.Small {
		width, height = 500, 280
	}
	v.RTT = rtts[len(rtts)/2]
	v.Histogram = page.Histogram(rates, g.median, width, height)
	return v
}

// slowest lists the three slowest links, and further ones that a finding calls slow or lossy. It
// takes only three for each sender and receiver, so that one bad host does not fill the list.
func slowest(g linkGroup) (views []linkView) {
	const minRows, maxRows, maxPerEnd = 3, 24, 3
	type end struct{ host, name string }
	from, to := map[end]int{}, map[end]int{}
	for _, l := range g.links {
		sender, receiver := end{l.From, g.sender(l)}, end{l.To, g.receiver(l)}
		wanted := len(views) < minRows || l.isEvidence() && len(views) < maxRows
		if wanted && from[sender] < maxPerEnd && to[receiver] < maxPerEnd {
			views = append(views, linkView{l, g.path(l), percent(l.GbitPerS, g.median), l.lossPercent()})
			from[sender]++
			to[receiver]++
		}
	}
	return views
}

func (l Link) lossPercent() string {
	if l.Loss == nil {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100**l.Loss)
}

func percent(part, whole float64) string {
	if whole <= 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*part/whole)
}

func (r *Report) heatmap(g linkGroup) page.Heatmap {
	m := page.Heatmap{Median: g.median, Cells: map[page.Pair]page.Cell{}}
	sends, receives := g.mediansBy(g.sender), g.mediansBy(g.receiver)
	index := map[string]int{}
	place := func(name string) int {
		if _, ok := index[name]; !ok {
			index[name] = len(m.Ends)
			m.Ends = append(m.Ends, page.End{
				Name: name, Sends: page.Side{Median: sends[name]}, Receives: page.Side{Median: receives[name]},
			})
		}
		return index[name]
	}
	if g.inHost {
		for _, name := range slices.SortedFunc(maps.Keys(sends), naturalOrder) {
			place(name)
		}
	} else {
		for _, h := range r.Hosts {
			_, isMember := sends[h.Name]
			if isMember || g.network == "" {
				place(h.Name)
			}
		}
	}
	// A host is blamed for a slow link if an error names it in this network. But if errors name the peer
	// too, one must name both: otherwise the peer's own fault explains the link.
	errorsOf := r.findingsByHost()
	interfaces := g.interfaces()
	for host, findings := range errorsOf {
		errorsOf[host] = slices.DeleteFunc(findings, func(f *Finding) bool {
			return f.Severity != Error || f.Interface != "" && !overlap(f.interfaces(), interfaces)
		})
	}
	blamed := func(host, peer string) bool {
		return slices.ContainsFunc(errorsOf[host], func(f *Finding) bool {
			return len(errorsOf[peer]) == 0 || slices.Contains(errorsOf[peer], f)
		})
	}
	for _, l := range g.links {
		sender, receiver := g.sender(l), g.receiver(l)
		p := page.Pair{From: place(sender), To: place(receiver)}
		cell, taken := m.Cells[p] // by a slower link
		if !taken {
			cell.Rate = l.GbitPerS
		}
		if !taken && len(m.Ends) <= page.MaxDetailedEnds {
			cell.Title = fmt.Sprintf("%s: %s Gbit/s, round trip %s µs", g.path(l), page.Number(l.GbitPerS), page.Number(l.RTTMicro))
			if l.Loss != nil {
				cell.Title += ", " + l.lossPercent() + " lost"
			}
		}
		cell.Slow = cell.Slow || l.isEvidence()
		m.Cells[p] = cell
		if l.isEvidence() && blamed(sender, receiver) {
			m.Ends[p.From].Sends.Blamed = true
		}
		if l.isEvidence() && blamed(receiver, sender) {
			m.Ends[p.To].Receives.Blamed = true
		}
	}
	return m
}
