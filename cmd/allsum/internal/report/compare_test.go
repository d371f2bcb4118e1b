package report

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func healthy() *Report {
	r := cluster(8, 7)
	r.Status = Passed
	r.Findings = nil
	r.Stages[4].Status = Passed
	for i := range r.Links {
		r.Links[i].GbitPerS, r.Links[i].Slow = 20, false
	}
	return r
}

func TestCompare(t *testing.T) {
	scale := func(by float64, cpuBound bool) func(*Report) {
		return func(r *Report) {
			for i := range r.Links {
				r.Links[i].GbitPerS, r.Links[i].CPUBound = r.Links[i].GbitPerS*by, cpuBound
			}
		}
	}
	blame := func(severity Severity, hosts ...string) func(*Report) {
		return func(r *Report) {
			r.Findings = []Finding{{ID: "x.y", Severity: severity, Hosts: hosts, Message: "seen"}}
			if severity == Error {
				r.Status, r.Summary = Failed, "why"
			}
		}
	}
	use := func(names ...string) func(*Report) { return func(r *Report) { r.Transports = names } }
	same := func(*Report) {}
	for name, c := range map[string]struct {
		before, after func(*Report)
		want          []string // the start of each change
	}{
		"nothing":           {same, same, nil},
		"noise":             {same, scale(0.85, false), nil},
		"all slower":        {same, scale(0.75, false), []string{"worse TCP between hosts: the median is 15.0 Gbit/s, was 20.0"}},
		"all faster":        {same, scale(1.5, false), []string{"better TCP between hosts: the median is 30.0"}},
		"busy hosts":        {same, scale(0.3, true), []string{"changed TCP between hosts: the median is 6.00 Gbit/s, was 20.0, but busy"}},
		"one link slower":   {same, func(r *Report) { r.Links[0].GbitPerS = 11 }, []string{"worse TCP between hosts: 1 of 56 slower; kestrel0000 to kestrel0001 11.0 Gbit/s, was 20.0"}},
		"one link repaired": {func(r *Report) { r.Links[0].GbitPerS = 11 }, same, []string{"better TCP between hosts: 1 of 56 faster; kestrel0000 to kestrel0001 20.0 Gbit/s, was 11.0"}},
		"a lucky link":      {func(r *Report) { r.Links[0].GbitPerS = 90 }, same, nil},
		"other samples":     {func(r *Report) { r.Links = r.Links[:20] }, func(r *Report) { r.Links = r.Links[20:] }, nil},
		"no links":          {same, func(r *Report) { r.Links = nil }, []string{"changed TCP between hosts was not measured again"}},

		"a first error":     {same, blame(Error, "a"), []string{"worse now fails: why", "worse new error x.y on a: seen"}},
		"the same error":    {blame(Error, "a"), blame(Error, "a"), nil},
		"the error spreads": {blame(Error, "a"), blame(Error, "a", "b"), []string{"worse new error x.y on b: seen"}},
		"a warning":         {same, blame(Warning), []string{"changed new warning x.y: seen"}},
		"a warning worsens": {blame(Warning, "a"), blame(Error, "a"), []string{"worse now fails", "worse new error x.y on a"}},
		"repaired":          {blame(Error, "kestrel0001"), same, []string{"better now passes", "better gone: error x.y on kestrel0001"}},

		"RDMA lost":   {use("nccl/ib", "nccl/p2p"), use("nccl/socket", "nccl/p2p"), []string{"worse no longer uses NCCL over RDMA", "changed now uses NCCL over sockets"}},
		"RDMA gained": {use("nccl/socket"), use("nccl/ib"), []string{"changed no longer uses NCCL over sockets", "changed now uses NCCL over RDMA"}},
		"sockets go":  {use("nccl/socket", "nccl/ib"), use("nccl/ib"), []string{"changed no longer uses NCCL over sockets"}},

		"a host fewer": {same, func(r *Report) { r.Hosts = r.Hosts[1:] }, []string{"changed without kestrel0000"}},
		"another MTU": {same, func(r *Report) { r.Hosts[1].Facts.Interfaces[0].MTU = 1500 },
			[]string{"changed on kestrel0001, eth2: 10.93.0.2/16, MTU 1500, 25 Gbit/s; was eth2: 10.93.0.2/16, MTU 9000"}},
		"a new driver": {same, func(r *Report) {
			r.Hosts[1].Facts.Driver = "560.1"
			r.Hosts[2].Facts.Driver = "560.1"
			r.Hosts[3].Facts.GPUs[0].Celsius = 70
		}, []string{"changed on kestrel[0001,0002], GPU driver 560.1; was GPU driver 550.54.15"}},
	} {
		before, after := healthy(), healthy()
		c.before(before)
		c.after(after)
		got := Compare(before, after)
		if !slices.EqualFunc(got.changes, c.want, func(c Change, want string) bool { return strings.HasPrefix(string(c.Direction)+" "+c.Text, want) }) {
			t.Errorf("%s: got %q\nwant %q", name, got.changes, c.want)
		}
		if regressed := len(c.want) > 0 && strings.HasPrefix(c.want[0], "worse"); regressed != (got.Status() == Failed) {
			t.Errorf("%s: %s", name, got.Status())
		}
	}
}

func TestCompareTellsWhatWasNotTestedAgain(t *testing.T) {
	onInterface := func(r *Report) {
		for i := range r.Links {
			r.Links[i].Interface = "eth0"
		}
	}
	find := func(id string, flags map[string]string) func(*Report) {
		return func(r *Report) {
			r.Findings, r.Flags = []Finding{{ID: id, Severity: Error, Hosts: []string{"kestrel0001"}}}, flags
		}
	}
	floor := map[string]string{"min-gbit": "22"}
	same := func(*Report) {}
	for name, c := range map[string]struct {
		before, after func(*Report)
		want          string
		status        Status
	}{
		"repaired":          {same, same, "gone: error link.slow-host", Passed},
		"without --links":   {same, func(r *Report) { r.Links = nil }, "did not measure TCP between hosts on eth2", Failed},
		"another interface": {same, onInterface, "did not measure TCP between hosts on eth2", Failed},
		"a pair not sampled": {same, func(r *Report) {
			r.Links = slices.DeleteFunc(r.Links, func(l Link) bool { return l.From == "kestrel0002" && l.To == "kestrel0003" })
		}, "not tested again: error link.slow-pair", Failed},
		"the host left out":                 {find("gpu.lost", nil), func(r *Report) { r.Hosts = r.Hosts[2:] }, "the newer check is without kestrel0001", Passed},
		"no GPUs":                           {find("gpu.lost", nil), func(r *Report) { r.Backend = "cpu" }, "used no GPU", Failed},
		"facts not read":                    {find("gpu.lost", nil), func(r *Report) { r.Hosts[1].Facts.NotChecked = []string{"GPUs: no answer"} }, "did not read GPUs", Failed},
		"the floor dropped":                 {find("link.min-gbit", floor), same, "lacks --min-gbit 22", Failed},
		"the floor met":                     {find("link.min-gbit", floor), func(r *Report) { r.Flags = floor }, "gone: error link.min-gbit", Passed},
		"a higher floor":                    {find("link.min-gbit", floor), func(r *Report) { r.Flags = map[string]string{"min-gbit": "30"} }, "gone: error link.min-gbit", Passed},
		"a lower floor":                     {find("link.min-gbit", floor), func(r *Report) { r.Flags = map[string]string{"min-gbit": "3"} }, "lacks --min-gbit 22", Failed},
		"unread facts are beside the point": {find("data.wrong", nil), func(r *Report) { r.Hosts[1].Facts.NotChecked = []string{"GPUs: no answer"} }, "gone: error data.wrong", Passed},
		"the interface dropped":             {find("data.wrong", map[string]string{"interface": "eth1"}), same, "lacks --interface eth1", Failed},
		"all are as slow": {same, func(r *Report) {
			for i := range r.Links {
				r.Links[i].GbitPerS = 1
			}
		}, "as slow as before, but no longer slower than the others: error link.slow-host", Failed},
		"another network": {find("net.unreachable", nil), func(r *Report) { r.Flags = map[string]string{"interface": "eth0"} }, "has --interface eth0", Failed},
	} {
		before, after := cluster(8, 7), healthy()
		c.before(before)
		c.after(after)
		got := Compare(before, after)
		says := func(text string) bool {
			return slices.ContainsFunc(got.changes, func(c Change) bool { return strings.Contains(c.Text, text) })
		}
		if !says(c.want) || got.Status() != c.status || says("now passes") != (c.status == Passed) {
			t.Errorf("%s: %s, %q\nwant %q", name, got.Status(), got.changes, c.want)
		}
	}
}

func TestDroppingStrictIsNoRepair(t *testing.T) {
	before, after := healthy(), healthy()
	before.Findings = []Finding{{ID: "x.y", Severity: Warning}}
	after.Findings = before.Findings
	before.Status = Failed
	want := []Change{{Changed, "verdict", "passes, but asks for less"}}
	if got := Compare(before, after).changes; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCompareSaysThatItStillFails(t *testing.T) {
	before, after := cluster(8, 7), cluster(8, 7)
	after.Ended = after.Ended.AddDate(0, 0, 1)
	c := Compare(before, after)
	c.Older.File, c.Newer.File = "monday.json", "tuesday.json"
	var text, html strings.Builder
	if err := errors.Join(c.WriteText(&text), c.writeHTML(&html)); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(text.String(), "FAIL  no regression, but it still fails: host kestrel0005") || c.Status() != Passed {
		t.Errorf("%s: %s", c.Status(), &text)
	}
	for _, want := range []string{"still fails", "monday.json", "2026-03-09 14:05", "tuesday.json", "2026-03-10 14:05"} {
		if !strings.Contains(html.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
