package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

// judged returns a report builder after the hosts stage. HostOf has each rank's host,
// and the hosts are named a, b, and so on. Change, unless nil, alters each rank's setup.
func judged(change func(rank int, setup *rankSetup), hostOf ...int) *reportBuilder {
	all := make([]rankSetup, len(hostOf))
	var ranks []rendezvous.RankInfo
	for rank, host := range hostOf {
		all[rank] = rankSetup{Options: Options{Backend: Auto, Elements: 8}}
		ranks = append(ranks, rankOn(string(rune('a'+host)), uint64(host)))
		if change != nil {
			change(rank, &all[rank])
		}
	}
	b := newReportBuilder(all[0].Options, len(all))
	b.setHosts(ranks)
	b.judgeHosts(all)
	return b
}

func rankOn(hostName string, hostID uint64) rendezvous.RankInfo {
	return rendezvous.RankInfo{HostInfo: &rendezvous.HostInfo{Name: hostName, Host: hostID}}
}

// wantReport checks an exit code, and findings written as "id[ranks][hosts]".
func wantReport(t *testing.T, r *report.Report, code int, findings ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprintf("%s%v%v", f.ID, f.Ranks, f.Hosts))
		if f.Message == "" || f.Fix == "" || r.Summary == "" {
			t.Errorf("%+v, under the summary %q, lacks a text", f, r.Summary)
		}
	}
	if r.ExitCode() != code || !slices.Equal(got, findings) {
		t.Errorf("got exit %d and %q, want %d and %q", r.ExitCode(), got, code, findings)
	}
}

func TestHostsOfOneNameStayApart(t *testing.T) {
	b := newReportBuilder(Options{}, 3)
	b.setHosts([]rendezvous.RankInfo{rankOn("pod", 7), rankOn("pod", 3), rankOn("pod", 7)})
	if got := fmt.Sprint(b.Hosts); got != "[{pod [0 2] <nil>} {pod#1 [1] <nil>}]" {
		t.Errorf("the hosts are %s", got)
	}
	wantReport(t, b.finish(0), 0)
}

func TestWorstFindingComesFirst(t *testing.T) {
	b := judged(func(_ int, setup *rankSetup) { setup.Options.Require.Hosts = 2 }, 0)
	b.judgeGPUsOpened([]gpuResult{{Error: "no driver"}})
	wantReport(t, b.finish(0), 2, "gpu.unavailable[0][a]", "require.hosts[][]", "job.single-rank[][]")
	b.judgeData([]dataResult{wrongFrom()}, "here")
	r := b.finish(0)
	wantReport(t, r, 3, "data.wrong[][]", "gpu.unavailable[0][a]", "require.hosts[][]", "job.single-rank[][]")
	if !strings.HasPrefix(r.Summary, "wrong data") {
		t.Errorf("the summary is %q", r.Summary)
	}
}

func TestOnlyStrictFailsOnAWarning(t *testing.T) {
	strict := func(_ int, setup *rankSetup) { setup.Options.Strict = true }
	wantReport(t, judged(nil, 0).finish(0), 0, "job.single-rank[][]")
	wantReport(t, judged(strict, 0).finish(0), 1, "job.single-rank[][]")
	wantReport(t, judged(strict, 0, 0).finish(0), 0)
}
