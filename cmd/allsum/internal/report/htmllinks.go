package report

import (
	"fmt"
	"html/template"
	"maps"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

// A fabricView is a fabric's part of the page.
type fabricView struct {
	Title, CellIs    string
	Links, Slow      int
	Possible         int // links, if only a sample was measured
	Least, Most, RTT float64
	Small            bool // the map leaves room beside it
	Map              page.Heatmap
	Histogram        template.HTML
	Slowest          []linkView
}

type linkView struct {
	Link
	Path, Share string
}

func (r *Report) view(f fabric) fabricView {
	v := fabricView{
		Title: f.String(), CellIs: "one direction of a link", Links: len(f.links), Slow: f.slow(), Map: r.heatmap(f), Slowest: slowest(f),
		Least: f.links[0].GbitPerS, Most: f.links[len(f.links)-1].GbitPerS,
	}
	ends := len(v.Map.Ends)
	v.Small = ends <= 8
	switch possible := ends * (ends - 1); {
	case f.inHost:
		v.CellIs = "the slowest that any host has between two GPUs"
	case v.Links < possible:
		v.Possible = possible
	}
	var rates, rtts []float64
	for _, l := range f.links {
		rates, rtts = append(rates, l.GbitPerS), append(rtts, l.RTTMicro)
	}
	slices.Sort(rtts)
	width, height := 1030.0, 170.0
	if v.Small {
		width, height = 500, 280
	}
	v.RTT, v.Histogram = rtts[len(rtts)/2], page.Histogram(rates, f.median, width, height)
	return v
}

// slowest lists the slow links, and then others up to a few. One bad host does not
// crowd out the rest.
func slowest(f fabric) (views []linkView) {
	const few, most, mostForEnd = 3, 24, 3
	type end struct{ host, name string }
	from, to := map[end]int{}, map[end]int{}
	for _, l := range f.links {
		sender, receiver := end{l.From, f.sender(l)}, end{l.To, f.receiver(l)}
		if (len(views) < few || l.Slow && len(views) < most) && from[sender] < mostForEnd && to[receiver] < mostForEnd {
			views = append(views, linkView{l, f.path(l), percent(l.GbitPerS, f.median)})
			from[sender]++
			to[receiver]++
		}
	}
	return views
}

func percent(part, whole float64) string {
	if whole <= 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*part/whole)
}

func (r *Report) heatmap(f fabric) page.Heatmap {
	m := page.Heatmap{Median: f.median, Cells: map[page.Pair]page.Cell{}}
	sends, receives := f.mediansBy(f.sender), f.mediansBy(f.receiver)
	index := map[string]int{}
	place := func(name string) int {
		if _, ok := index[name]; !ok {
			index[name] = len(m.Ends)
			m.Ends = append(m.Ends, page.End{Name: name, Sends: page.Side{Median: sends[name]}, Receives: page.Side{Median: receives[name]}})
		}
		return index[name]
	}
	if f.inHost {
		for _, name := range slices.SortedFunc(maps.Keys(sends), naturalOrder) {
			place(name)
		}
	} else {
		for _, h := range r.Hosts {
			place(h.Name)
		}
	}
	charges := map[string][]int{} // by host, the errors that name it
	for i, finding := range r.Findings {
		for _, host := range finding.Hosts {
			if finding.Severity == Error {
				charges[host] = append(charges[host], i)
			}
		}
	}
	// A host is not marked for a link that another's own fault explains.
	blamed := func(host, peer string) bool {
		return slices.ContainsFunc(charges[host], func(i int) bool { return len(charges[peer]) == 0 || slices.Contains(charges[peer], i) })
	}
	for _, l := range f.links {
		p := page.Pair{From: place(f.sender(l)), To: place(f.receiver(l))}
		cell, taken := m.Cells[p] // by a slower link
		if !taken {
			cell.Rate = l.GbitPerS
		}
		if !taken && len(m.Ends) <= page.MostTitled {
			cell.Title = fmt.Sprintf("%s: %s Gbit/s, round trip %s µs", f.path(l), page.Number(l.GbitPerS), page.Number(l.RTTMicro))
		}
		cell.Slow = cell.Slow || l.Slow
		m.Cells[p] = cell
		if l.Slow {
			from, to := &m.Ends[p.From].Sends, &m.Ends[p.To].Receives
			from.Blamed, to.Blamed = from.Blamed || blamed(f.sender(l), f.receiver(l)), to.Blamed || blamed(f.receiver(l), f.sender(l))
		}
	}
	return m
}
