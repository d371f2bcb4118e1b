package report

import (
	_ "embed" // for the page
	"io"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

//go:embed check.html
var checkTemplate string

// A checkView is what the template shows.
type checkView struct {
	First, Rest []Finding
	Stages      []Stage
	NotTested   string
	LinkGroups  []linkGroupView
	Topics      []topic
	Hosts       []hostView
}

type hostView struct {
	Host
	Addresses, Findings string
}

// WriteHTML writes one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	const maxExpanded = 8 // findings; the others are behind a click
	first := min(len(r.Findings), maxExpanded)
	v := checkView{
		First: r.Findings[:first], Rest: r.Findings[first:], Stages: r.Stages,
		NotTested: strings.Join(r.NotTested, ", "), Topics: topics(r.Hosts),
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
		Command: "check", Verdict: r.Verdict(), Summary: shortenLists(r.Summary), Scope: r.Scope(), Ended: r.Ended,
		Notes: footer.Coverage(), Template: checkTemplate, Data: v,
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
