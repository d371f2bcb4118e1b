package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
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
		Hosts:    []Host{{"a", []int{0}}, {"c", []int{1, 2, 3}}},
		Stages:   []Stage{{"join", Passed, 0.5, "4 ranks"}, {"data", Failed, 0.75, "1 wrong element"}, {"gpu", Skipped, 0, "no GPU"}},
		Findings: []Finding{{WrongData, Error, []int{1, 2, 3}, []string{"c"}, strings.Repeat("a long story ", 9), "replace it"}},
	}
}

func TestText(t *testing.T) {
	const want = `FAIL  wrong data at host c                                                   2 hosts, 4 ranks, 1.2 s

error    data.wrong   c (ranks 1-3)
  seen   a long story a long story a long story a long story a long story a long story a long story
         a long story a long story
  fix    replace it

ok    join   4 ranks
FAIL  data   1 wrong element
skip  gpu    no GPU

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
	r.WorldSize, r.Findings, r.Hosts = 1000, nil, nil
	for rank := range r.WorldSize {
		name := fmt.Sprintf("pod-%x-é", rank*7919)
		r.Hosts, r.GPUs = append(r.Hosts, Host{name, []int{rank}}), append(r.GPUs, GPU{Ranks: []int{rank}, Model: name})
		if rank%2 == 1 {
			names, odd, numbers = append(names, name), append(odd, rank), append(numbers, fmt.Sprint(rank))
		}
	}
	r.Summary = "ranks " + strings.Join(numbers, ",") + " died"
	r.Stages[0].Detail = strings.Join(names, ", ")
	for range 50 {
		r.Findings = append(r.Findings, Finding{"rank.died", Error, odd, names, strings.Join(names, ""), strings.Join(names, " ")})
	}
	text := render(t, r.WriteText)
	lines := strings.Split(text, "\n")
	for _, line := range lines {
		if utf8.RuneCountInString(line) > width || !utf8.ValidString(line) {
			t.Errorf("a line is %q", line)
		}
	}
	if len(lines) > 45 || !strings.HasPrefix(text, "FAIL  ranks 1,3,5,7,9,...,999 died") || !strings.Contains(text, "and 47 more findings") {
		t.Errorf("%d lines:\n%s", len(lines), text)
	}
	if all := render(t, r.WriteJSON); strings.Count(all, "rank.died") != 50 || !strings.Contains(all, r.Summary) {
		t.Error("the JSON is cut too")
	}
}

func TestTextFoldsRuns(t *testing.T) {
	var f Finding
	for rank := range 1000 {
		if f.Ranks = append(f.Ranks, rank); rank%8 == 0 {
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

func TestJUnit(t *testing.T) {
	var suite junitSuite
	if err := xml.Unmarshal([]byte(render(t, sample().WriteJUnit)), &suite); err != nil {
		t.Fatal(err)
	}
	if suite.Tests != 4 || suite.Failures != 2 || suite.Skipped != 1 || !strings.Contains(suite.Cases[3].Failure.Text, "replace it") {
		t.Errorf("got %+v", suite)
	}
}

func TestPrometheus(t *testing.T) {
	var got []string
	for line := range strings.Lines(render(t, sample().WritePrometheus)) {
		if sample, ok := strings.CutPrefix(line, "allsum_check_"); ok {
			got = append(got, strings.TrimSpace(sample))
		}
	}
	want := []string{
		"passed 0", "seconds 1.25", "ranks 4", "hosts 2", `stage_passed{stage="data"} 0`, `stage_passed{stage="join"} 1`,
		`findings{host="c",id="data.wrong",severity="error"} 1`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestForeignTextStaysText(t *testing.T) {
	const odd = "<i>]]>\"\\\x1b[2J\u202e\xff\nforged"
	r := &Report{
		Summary: odd, StartedBy: odd, Transports: []string{odd}, Hosts: []Host{{Name: odd}}, GPUs: []GPU{{Model: odd}},
		Status: Failed, Stages: []Stage{{Name: "x", Status: Failed, Detail: odd}},
		Findings: []Finding{{ID: odd, Hosts: []string{odd}, Message: odd, Fix: odd}},
	}
	for form, forbidden := range map[string][]string{
		"text":  {"\x1b", "\u202e", "\nforged"},
		".json": {"\x1b", "\nforged"},
		".html": {"<i>"},
		".xml":  {"<i>", "]]>", "\x1b"},
		".prom": {"\nforged", `>"`},
	} {
		write := r.WriteText
		if form != "text" {
			write = func(w io.Writer) error { return writers[form](r, w) }
		}
		got := render(t, write)
		for _, text := range forbidden {
			if strings.Contains(got, text) || !strings.Contains(got, "forged") {
				t.Errorf("%s has %q, or lost the text:\n%s", form, text, got)
			}
		}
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
	if err := sample().Save("link.JSON"); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile("target"); string(got) != render(t, sample().WriteJSON) {
		t.Errorf("the target has %q, %v", got, err)
	}
}
