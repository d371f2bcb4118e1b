package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

// withRail adds a network with the same pairs as that of the data, at a tenth of the rate.
// What the host in lossy sends there loses packets.
func withRail(r *Report, over, name, lossy string) *Report {
	for _, l := range r.Links {
		if kindOf(l) == (linkKind{over: "tcp"}) {
			rail := Link{From: l.From, To: l.To, Over: over, Network: name, Interface: name, GbitPerS: 2.3456, RTTMicro: 41.5, Loss: new(0.0), Tries: 1}
			if l.From == lossy {
				rail.Loss = new(0.012)
				rail.Lossy = true
			}
			r.Links = append(r.Links, rail)
		}
	}
	if lossy != "" {
		r.Status = Failed
		r.Findings = append(r.Findings, Finding{ID: "link.lossy", Severity: Error, Hosts: []string{lossy}, Interface: name, Message: "seen"})
	}
	return r
}

func TestRailsAddSeriesAndChangeNone(t *testing.T) {
	r := cluster(32, 31)
	without := render(t, r.WritePrometheus)
	with := render(t, withRail(withRail(r, "tcp", "eth3", ""), "tcp", "eth4", "kestrel0001").WritePrometheus)
	lines := slices.Collect(strings.Lines(with))
	for line := range strings.Lines(without + `allsum_check_link_loss_ratio{from="kestrel0001",to="kestrel0000",over="tcp",gpus="",network="eth4"} 0.012` + "\n") {
		if !slices.Contains(lines, line) {
			t.Fatalf("there is no line %q", line)
		}
	}
	reporttest.Promtool(t, with)
}

func TestCompareRails(t *testing.T) {
	const host = "kestrel0001"
	rail := func(name, lossy string) *Report { return withRail(healthy(), "tcp", name, lossy) }
	onlyEth3 := rail("eth3", "") // as with --interface eth3
	onlyEth3.Links = slices.DeleteFunc(onlyEth3.Links, func(l Link) bool { return l.Network == "" })
	slower := rail("eth3", "")
	slower.Links[len(slower.Links)-1].GbitPerS = 1
	for i := range onlyEth3.Links {
		onlyEth3.Links[i].Network = ""
	}
	for name, c := range map[string]struct {
		before, after *Report
		want          string // among the changes
		status        Status
	}{
		"an older allsum":       {healthy(), rail("eth3", ""), "[]", Passed},
		"a slower link":         {rail("eth3", ""), slower, "TCP between hosts on eth3: 1 of 56 slower", Failed},
		"repaired":              {rail("eth3", host), rail("eth3", ""), "gone: error link.lossy", Passed},
		"repaired, by itself":   {rail("eth3", host), onlyEth3, "gone: error link.lossy", Passed},
		"the rail not measured": {rail("eth3", host), healthy(), "did not measure TCP between hosts on eth3", Failed},
		"a second lossy rail":   {rail("eth3", host), withRail(rail("eth3", host), "tcp", "eth4", host), "new error link.lossy on kestrel0001, eth4", Failed},
	} {
		got := Compare(c.before, c.after)
		if !strings.Contains(fmt.Sprint(got.changes), c.want) || got.Status() != c.status {
			t.Errorf("%s: %s, %q\nwant %q", name, got.Status(), got.changes, c.want)
		}
	}
}

// A 32nd of the report of 1,024 hosts must stay under a 32nd of the limit, with room to spare.
func TestSixteenRailsOpenAgainAndFitAScreen(t *testing.T) {
	const parts = 32
	r := withGPUs(cluster(1024/parts, 2*10))
	for rail := range 8 {
		withRail(r, "tcp", fmt.Sprintf("enp%d0s0f0np0", rail), r.Hosts[rail].Name)
		withRail(r, "rdma", fmt.Sprintf("mlx5_%d:1", rail), r.Hosts[rail].Name)
	}
	saved := render(t, r.WriteJSON)
	opened, err := parse([]byte(saved))
	if size := parts * len(saved); err != nil || size > MaxBytes*3/4 {
		t.Fatalf("%d MiB: %v", size>>20, err)
	}
	if text := render(t, opened.WriteText); rows(text) > height {
		t.Errorf("it does not fit:\n%s", text)
	}
}
