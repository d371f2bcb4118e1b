package report

import (
	_ "embed" // for the page
	"io"
	"slices"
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
	Fabrics     []fabricView
	Topics      []topic
	Hosts       []hostView
}

type hostView struct {
	Host
	Addresses, Findings string
}

// WriteHTML writes one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	const unfolded = 8
	first := min(len(r.Findings), unfolded)
	v := checkView{
		First: r.Findings[:first], Rest: r.Findings[first:], Stages: r.Stages, NotTested: strings.Join(r.NotTested, ", "), Topics: topics(r.Hosts),
	}
	for _, f := range r.fabrics() {
		v.Fabrics = append(v.Fabrics, r.view(f))
	}
	blamed := r.blamed()
	for _, h := range r.Hosts {
		var ids []string
		for _, f := range blamed[h.Name] {
			ids = append(ids, f.ID)
		}
		v.Hosts = append(v.Hosts, hostView{h, strings.Join(h.addresses(), ", "), strings.Join(ids, ", ")})
	}
	notes := slices.DeleteFunc(r.Coverage(), func(line string) bool { return strings.HasPrefix(line, "Not tested") })
	return page.Page[checkView]{
		Command: "check", Verdict: r.Verdict(), Summary: brief(r.Summary), Scope: r.Scope(), Ended: r.Ended, Notes: notes, Template: checkTemplate, Data: v,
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
