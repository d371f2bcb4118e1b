package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var b strings.Builder
	if err := write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func sample() *Report {
	return &Report{
		Schema: Schema, Status: Failed, Summary: "wrong data at host c", Backend: "cpu", WorldSize: 4, Seconds: 1.25,
		Transports: []string{"shm", "tcp"}, StartedBy: "Slurm", NotTested: []string{"GPUs", "RDMA"},
		Hosts:  []Host{{Name: "a", Ranks: []int{0}}, {Name: "c", Ranks: []int{1, 2, 3}}},
		Stages: []Stage{{"join", Passed, 0.5, "4 ranks"}, {"data", Failed, 0.75, "1 wrong element"}, {"gpu", Skipped, 0, "no GPU"}},
		Findings: []Finding{{
			ID: WrongData, Severity: Error, Ranks: []int{1, 2, 3}, Hosts: []string{"c"}, Interface: "eth2",
			Message: strings.Repeat("a long story ", 9), Fix: "replace it",
		}},
	}
}

func TestText(t *testing.T) {
	const want = `FAIL  wrong data at host c                                                   2 hosts, 4 ranks, 1.2 s

error    data.wrong   c (ranks 1-3), eth2
  seen   a long story a long story a long story a long story a long story a long story a long story
         a long story a long story
  fix    replace it

ok    join    4 ranks
FAIL  data    1 wrong element
skip  gpu     no GPU

Started by Slurm. Used shared memory, TCP.
Not tested: GPUs, RDMA.
`
	if diff := cmp.Diff(want, render(t, sample().WriteText)); diff != "" {
		t.Error(diff)
	}
}

func TestTextOfAThousandRanksFitsOneScreen(t *testing.T) {
	// Neither the names nor the ranks fold.
	var names, numbers []string
	var odd []int
	r := sample()
	r.WorldSize = 1000
	r.Findings = nil
	r.Hosts = nil
	for rank := range r.WorldSize {
		name := fmt.Sprintf("pod-%x-é", rank*7919)
		r.Hosts = append(r.Hosts, Host{Name: name, Ranks: []int{rank}})
		r.GPUs = append(r.GPUs, GPU{Ranks: []int{rank}, Model: name})
		if rank%2 == 1 {
			names = append(names, name)
			odd = append(odd, rank)
			numbers = append(numbers, fmt.Sprint(rank))
		}
	}
	r.Summary = "ranks " + strings.Join(numbers, ",") + " died"
	r.Stages[0].Detail = strings.Join(names, ", ")
	for range 50 {
		r.Findings = append(r.Findings, Finding{ID: "rank.died", Severity: Error, Ranks: odd, Hosts: names, Message: strings.Join(names, ""), Fix: "restart them"})
	}
	text := render(t, r.WriteText)
	lines := strings.Split(text, "\n")
	for _, line := range lines {
		if utf8.RuneCountInString(line) > width || !utf8.ValidString(line) {
			t.Errorf("a line is %q", line)
		}
	}
	if len(lines) > height+1 || !strings.HasPrefix(text, "FAIL  ranks 1,3,5,7,9,...,999 died") || !strings.Contains(text, "more findings, in --json and --out: rank.died") {
		t.Errorf("%d lines:\n%s", len(lines), text)
	}
	if all := render(t, r.WriteJSON); strings.Count(all, "rank.died") != 50 || !strings.Contains(all, r.Summary) {
		t.Error("the JSON is cut too")
	}
}

func TestTextKeepsAFixPasteable(t *testing.T) {
	r := cluster(1024, 16)
	var names []string
	for i := 0; i < 1024; i += 5 {
		names = append(names, r.Hosts[i].Name)
	}
	pieces := []string{
		"`ip route prepend 10.0.0.0/24 dev eth1 src 10.0.0.7`,", "export NCCL_SOCKET_IFNAME=eth1,eth2", "torchrun --local-addr 10.0.0.7",
		"sbatch --exclude=" + lists.Names(names),
	}
	for indent := range 60 { // wherever the lines end
		f := r.Findings[0]
		f.Fix = strings.Repeat("x", indent) + " " + strings.Join(pieces, " and then ")
		r.Findings = slices.Repeat([]Finding{f}, 9)
		text := render(t, r.WriteText)
		for _, piece := range pieces {
			if !strings.Contains(text, piece) {
				t.Fatalf("%q is broken in\n%s", piece, text)
			}
		}
		if rows(text) > height {
			t.Fatalf("%d rows:\n%s", rows(text), text)
		}
	}
}

func TestTextFoldsRuns(t *testing.T) {
	var f Finding
	for rank := range 1000 {
		f.Ranks = append(f.Ranks, rank)
		if rank%8 == 0 {
			f.Hosts = append(f.Hosts, fmt.Sprintf("gpu%03d", rank/8))
		}
	}
	if got := f.Culprits(); got != "gpu[000-124] (ranks 0-999)" {
		t.Errorf("got %s", got)
	}
}

func TestJSONHasNoNull(t *testing.T) {
	if got := render(t, (&Report{Findings: []Finding{{}}}).WriteJSON); strings.Contains(got, "null") {
		t.Errorf("got %s", got)
	}
}

func TestJUnitFailsAHostThatWasLeftOut(t *testing.T) {
	r := &Report{Findings: []Finding{{ID: "job.launch", Severity: Error, Hosts: []string{"d"}}}}
	if got := render(t, r.WriteJUnit); !regexp.MustCompile(`name="host d"[^>]*>\s*<failure`).MatchString(got) {
		t.Errorf("got %s", got)
	}
}

func TestJUnit(t *testing.T) {
	var suite junitSuite
	if err := xml.Unmarshal([]byte(render(t, sample().WriteJUnit)), &suite); err != nil {
		t.Fatal(err)
	}
	var failed []string
	for _, c := range suite.Cases {
		if c.Failure != nil {
			failed = append(failed, c.Name)
		}
	}
	if suite.Tests != 6 || suite.Failures != 3 || suite.Skipped != 1 || strings.Join(failed, ", ") != "data, host c, verdict" ||
		!strings.Contains(suite.Cases[5].Failure.Text, "replace it") {
		t.Errorf("got %+v", suite)
	}
}

func TestPrometheus(t *testing.T) {
	r := sample()
	r.Transports = []string{"tcp"}
	r.Links = []Link{{From: "c", To: "a", Over: "tcp", GbitPerS: 8, RTTMicro: 40, Slow: true}}
	var got []string
	for line := range strings.Lines(render(t, r.WritePrometheus)) {
		if sample, ok := strings.CutPrefix(line, "allsum_check_"); ok {
			got = append(got, strings.TrimSpace(sample))
		}
	}
	want := []string{
		"passed 0", "seconds 1.25", "ranks 4", "hosts 2", `not_tested{what="GPUs"} 1`, `not_tested{what="RDMA"} 1`,
		`stage_passed{stage="data"} 0`, `stage_passed{stage="join"} 1`,
		`findings{host="c",id="data.wrong",severity="error"} 1`, `transport_used{transport="tcp"} 1`,
		`links{over="tcp",between="hosts"} 1`, `slow_links{over="tcp",between="hosts"} 1`, `median_bytes_per_second{over="tcp",between="hosts"} 1000000000`,
		`host_bytes_per_second{host="a",over="tcp",direction="receive"} 1000000000`, `host_bytes_per_second{host="c",over="tcp",direction="send"} 1000000000`,
		`link_bytes_per_second{from="c",to="a",over="tcp",gpus=""} 1000000000`, `link_rtt_seconds{from="c",to="a",over="tcp",gpus=""} 4e-05`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestPrometheusNamesOnlySlowLinksOfALargeJob(t *testing.T) {
	r := cluster(256, 255)
	if got, want := strings.Count(render(t, r.WritePrometheus), "\nallsum_check_link_bytes"), r.linkGroups()[0].slow(); got != want || want == 0 {
		t.Errorf("%d links have a series, want %d", got, want)
	}
}

func TestPrometheusAcceptsTheGauges(t *testing.T) {
	for _, r := range []*Report{{}, withGPUs(cluster(4, 3)), unescaped()} {
		reporttest.Promtool(t, render(t, r.WritePrometheus))
	}
}

func TestEveryFormEscapesText(t *testing.T) {
	r := unescaped()
	for _, d := range []interface {
		Forms() Forms
		WriteText(io.Writer) error
	}{r, Compare(sample(), r)} {
		reporttest.StaysText(t, d.Forms(), d.WriteText)
	}
}

func TestSaveNewReplacesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{"first", "second", "third"} {
		if err := SaveNew("r.json", func(w io.Writer) error { _, err := io.WriteString(w, text); return err }); err != nil {
			t.Fatal(err)
		}
	}
	if err := SaveNew("r.json", func(io.Writer) error { return io.ErrShortWrite }); err == nil {
		t.Error("a failure was lost")
	}
	var got []string
	entries, _ := os.ReadDir(".")
	for _, e := range entries {
		text, _ := os.ReadFile(e.Name())
		got = append(got, e.Name()+" "+string(text))
	}
	if diff := cmp.Diff([]string{"r.json first", "r.json.0 second", "r.json.1 third"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestSaveFollowsALink(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("target", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("target", "link.JSON"); err != nil {
		t.Fatal(err)
	}
	if err := sample().Forms().Save("link.JSON"); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("target"); string(got) != render(t, sample().WriteJSON) {
		t.Errorf("the target has %q, %v", got, err)
	}
	if info, err := os.Stat("target"); err != nil || info.Mode() != 0o600 {
		t.Errorf("the target has lost its mode: %v, %v", info, err)
	}
}
