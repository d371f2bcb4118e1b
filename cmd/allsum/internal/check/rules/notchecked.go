package rules

import (
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/lists"
)

// failedReads warns of facts that could not be read. A device that hangs looks like that.
func failedReads(hosts hostList) []report.Finding {
	return rule{
		id: "hosts.not-checked", summary: "some facts could not be read",
		fix: "run `allsum doctor` there when the host is not busy; if it says the same, look for a device that hangs with `dmesg -T`",
	}.check(hosts, func(h *hostinfo.Host) string { return prefixed("not checked: ", firstFew(h.FailedReads(), "; ")) })
}

// maxTextRunes keeps each item of what was not tested so short that a saved report can be opened.
const maxTextRunes = 120

// NotChecked returns what is missing from the hosts' facts, as items for a report's list
// of what was not tested. With gpus false, that list already has the GPUs.
func NotChecked(hosts []report.Host, gpus bool) []string {
	const maxItems = 8
	type gap struct {
		host      int
		what, why string
	}
	var gaps []gap
	for i, h := range hosts {
		if h.Facts == nil {
			continue
		}
		for _, entry := range h.Facts.NotChecked {
			what, why, _ := strings.Cut(entry, ": ")
			if gpus || what != hostinfo.PartGPUs {
				gaps = append(gaps, gap{i, strings.TrimLeft(what, "0123456789 "), why}) // hosts differ in counts such as "12 more routes"
			}
		}
	}
	var items []string
	_, groups := lists.GroupBy(gaps, func(g gap) string { return g.what })
	for i, alike := range groups {
		if i == maxItems {
			return append(items, report.Count(len(groups)-i, "more fact"))
		}
		where := hostList(hosts).names(mapped(alike, func(g gap) int { return g.host }))
		what := alike[0].what
		if what == hostinfo.PartGPUs {
			what = "the GPUs' health"
		}
		items = append(items, fmt.Sprintf("%s (%.*s)", OnHosts(what, where), maxTextRunes, alike[0].why))
	}
	return items
}

// OnHosts writes an item of that list: what was not tested, and where.
func OnHosts(what string, hosts []string) string {
	return fmt.Sprintf("%.*s on %s", maxTextRunes, what, shortHostList(hosts))
}
