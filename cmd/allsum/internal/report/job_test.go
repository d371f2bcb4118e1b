package report

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

func stuckJob() *Job {
	const summary = "rank 2 on node3 is stuck outside any collective, for 61 s"
	return &Job{
		Schema: Schema, Command: "run", Status: Failed, Summary: summary, WorldSize: 8, Seconds: 75, Calls: 6, CallsCompared: 5,
		Findings: []Finding{{
			ID: "job.stuck-rank", Severity: Error, Ranks: []int{2}, Hosts: []string{"node3"}, Summary: summary,
			Message: "train.py:12 in load_batch <- train.py:15 in <module>\nranks 0,1,3-7 wait for it in all_reduce #6, at train.py:21",
			Fix:     "look at that line",
		}},
		Activities: []Activity{
			{
				Ranks: []int{0, 1, 3, 4, 5, 6, 7}, Hosts: []string{"node3", "node4"}, WaitingFor: []int{2},
				Doing: "in all_reduce #6", Stack: []string{"train.py:21 in <module>"},
			},
			{
				Ranks: []int{2}, Hosts: []string{"node3"}, Culprit: true,
				Doing: "outside any collective", Stack: []string{"train.py:12 in load_batch", "train.py:15 in <module>"},
			},
		},
		NotSeen: []string{"Rank 7 gave no stack."},
	}
}

// ringJob has ranks that each wait for the next, on hosts whose names do not fold.
func ringJob(size int) *Job {
	j := stuckJob()
	j.WorldSize, j.Activities = size, nil
	for rank := range size {
		next := (rank + 1) % size
		j.Activities = append(j.Activities, Activity{
			Ranks: []int{rank}, Hosts: []string{fmt.Sprintf("pod-%x-é", rank*7919)}, Culprit: true, WaitingFor: []int{next},
			Doing: fmt.Sprintf("in recv from rank %d (1024 x float32, default group)", next), Stack: []string{"pipe.py:40 in forward"},
		})
	}
	return j
}

// tangledJob has sets of ranks that wait for many others, in long calls and deep stacks.
func tangledJob() *Job {
	const size, sets = 1000, 250
	j := stuckJob()
	j.WorldSize, j.Activities = size, nil
	for i := range sets {
		a := Activity{Culprit: i == 100, Doing: strings.Repeat("in a long call ", 20), Stack: strings.Fields(strings.Repeat("model.py:7 ", 60))}
		for rank := i; rank < size; rank += sets {
			a.Ranks = append(a.Ranks, rank)
			a.Hosts = append(a.Hosts, fmt.Sprintf("pod-%x-é", rank*7919))
		}
		for rank := i % 5; rank < size && !a.Culprit; rank += 5 {
			a.WaitingFor = append(a.WaitingFor, rank)
		}
		j.Activities = append(j.Activities, a)
		j.NotSeen = append(j.NotSeen, strings.Repeat("No stack. ", 50))
		j.Findings = append(j.Findings, Finding{
			ID: "job.straggler", Severity: Warning, Summary: lists.Ranks(a.WaitingFor), Message: strings.Repeat(a.Doing+"\n", 40),
		})
	}
	return j
}

func foreignJob() *Job {
	const text = reporttest.Foreign
	return &Job{
		Schema: Schema, Command: text, Status: Failed, Summary: text, NotSeen: []string{text},
		Findings:   []Finding{{ID: text, Hosts: []string{text}, Summary: text, Message: text, Fix: text}},
		Activities: []Activity{{Hosts: []string{text}, Doing: text, Stack: []string{text}}},
	}
}

func parseJob(data []byte) (*Job, error) {
	file, err := Parse(data)
	if err != nil {
		return nil, err
	}
	return file.Job()
}

func TestFindingLines(t *testing.T) {
	f := Finding{Summary: "ranks 1,3,5,7,9,11,13,15 are\nlate", Message: "first\x1b\n  second\n", Fix: "wait"}
	const want = "ranks 1,3,5,7,9,...,15 are late\n  first\ufffd\n    second\n  fix: wait"
	if got := f.Lines(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := (Finding{Summary: "only this"}).Lines(); got != "only this" {
		t.Errorf("got %q", got)
	}
}

func TestJobText(t *testing.T) {
	const want = `FAIL  rank 2 on node3 is stuck outside any collective, for 61 s                      8 ranks, 75.0 s

error    job.stuck-rank   node3 (rank 2)
  seen   train.py:12 in load_batch <- train.py:15 in <module>
         ranks 0,1,3-7 wait for it in all_reduce #6, at train.py:21
  fix    look at that line

rank 2 on node3 (culprit): outside any collective
  train.py:12 in load_batch <- train.py:15 in <module>
ranks 0,1,3-7 on node[3,4]: in all_reduce #6, waiting for rank 2
  train.py:21 in <module>

Not seen: Rank 7 gave no stack.
Collectives compared between ranks: 5 of 6.
`
	if diff := cmp.Diff(want, render(t, stuckJob().WriteText)); diff != "" {
		t.Error(diff)
	}
}

func TestJobOfAThousandRanksFitsOneScreen(t *testing.T) {
	for _, j := range []*Job{ringJob(1000), tangledJob()} {
		text := render(t, j.WriteText)
		for line := range strings.Lines(text) {
			if utf8.RuneCountInString(line) > width+1 {
				t.Errorf("a line is %q", line)
			}
		}
		if rows(text) > height {
			t.Errorf("%d rows:\n%s", rows(text), text)
		}
		for _, want := range []string{"train.py:12 in load_batch", "(culprit)", "more sets of ranks", "Not seen", "5 of 6"} {
			if !strings.Contains(text, want) {
				t.Errorf("want %q in\n%s", want, text)
			}
		}
	}
}

func TestEveryFormOfAJobSaysWhatWasNotSeen(t *testing.T) {
	j := stuckJob()
	forms := reporttest.Renders(t, j.Forms(), j.WriteText)
	for form, phrases := range map[string][]string{
		".json": {"gave no stack", `"calls":6,"calls_compared":5`},
		".html": {"gave no stack", "5 of 6"},
		".xml":  {`<skipped message="Rank 7 gave no stack.">`, "5 of 6", "&lt;module&gt;&#xA;        ranks 0,1"},
		".prom": {"allsum_job_not_seen 1\n", "allsum_job_calls_compared 5\n", `findings{host="node3",id="job.stuck-rank",severity="error"} 1`},
	} {
		for _, phrase := range phrases {
			if !strings.Contains(forms[form], phrase) {
				t.Errorf("want %q in\n%s", phrase, forms[form])
			}
		}
	}
}

func TestJobJSONHasNoNull(t *testing.T) {
	for _, j := range []*Job{{}, {Findings: []Finding{{}}, Activities: []Activity{{}}}} {
		if got := render(t, j.WriteJSON); strings.Contains(got, "null") {
			t.Errorf("got %s", got)
		}
	}
}

func TestEveryFormOfAJobEscapesText(t *testing.T) {
	j := foreignJob()
	reporttest.StaysText(t, j.Forms(), j.WriteText)
	reporttest.Promtool(t, render(t, j.WritePrometheus))
}

func TestRedactedJobKeepsItsLines(t *testing.T) {
	j := stuckJob()
	j.Findings[0].Message += "\nrank 5 on osprey: no file /lustre/apollo/shard7, at ProcessGroupNCCL.cpp:632"
	j.Activities[1].Stack = []string{"torch/utils/data/dataloader.py:1420 in __next__", "apollo/data-v2/read.py:9 in read", "/home/maria/main.py:3 in <module>"}
	clean := j.Redact(redact.New())
	forms := reporttest.Renders(t, clean.Forms(), clean.WriteText)
	for form, text := range forms {
		for _, secret := range []string{"node3", "node[", "osprey", "apollo", "data-v2", "maria"} {
			if strings.Contains(text, secret) {
				t.Errorf("%s leaks %q:\n%s", form, secret, text)
			}
		}
	}
	for _, want := range []string{
		"rank 2 on anon1 is stuck", "at train.py:21\n", "at ProcessGroupNCCL.cpp:632",
		"torch/utils/data/dataloader.py:1420", "path2/read.py:9", "/path3/main.py:3", RedactedNote,
	} {
		if !strings.Contains(forms["text"], want) {
			t.Errorf("want %q in\n%s", want, forms["text"])
		}
	}
}

func TestSavedJobOpensWhole(t *testing.T) {
	file, err := Parse([]byte(render(t, stuckJob().WriteJSON)))
	if err != nil || file.Kind != OfJob {
		t.Fatalf("got kind %d, %v", file.Kind, err)
	}
	got, err := file.Job()
	if diff := cmp.Diff(stuckJob(), got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestJobOverALimitIsRefused(t *testing.T) {
	const command = `"command":"run",`
	for want, data := range map[string][]byte{
		"65537 activities":         repeated(command+`"activities":[`, `{}`, `]`, maxHosts+1),
		"65537 things not seen":    repeated(command+`"not_seen":[`, `""`, `]`, maxHosts+1),
		"65537 lines in a message": repeated(command+`"findings":[{"message":"`, `\n`, `"}]`, maxMessageLines+1),
		"limit of 512 bytes":       repeated(command+`"activities":[{"hosts":["`, `x`, `"]}]`, 600),
		"limit of 64 bytes":        repeated(`"command":"`, `x`, `"`, 64),
	} {
		if _, err := parseJob(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestGraphFollowsTheWaits(t *testing.T) {
	chain := ringJob(100)
	for i := range chain.Activities {
		chain.Activities[i].Culprit = i == 50
	}
	chain.Activities[50].WaitingFor = nil
	graph := waitGraph(showFirst(3, nearestToCulpritsFirst(chain.Activities)))
	var got []string
	for _, node := range graph {
		who, _, _ := strings.Cut(node.Title, " on ")
		got = append(got, fmt.Sprint(who, " ", node.Culprit, node.Arrows))
	}
	want := []string{"rank 50 true []", "rank 49 false [0]", "rank 48 false [1]", "ranks 0-47,51-99 false [2 3]"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestJobPageInChromium(t *testing.T) {
	b := reporttest.NewBrowser(t)
	for name, c := range map[string]struct {
		job           *Job
		boxes, marked int
	}{
		"stuck": {stuckJob(), 2, 1}, "cycle": {ringJob(4), 4, 4}, "long-cycle": {ringJob(500), 13, 13}, "tangle": {tangledJob(), 13, 1},
	} {
		if name == "tangle" { // to keep the screenshot small
			c.job.Findings, c.job.NotSeen = c.job.Findings[:1], c.job.NotSeen[:1]
			for i := range c.job.Activities {
				c.job.Activities[i].Stack = c.job.Activities[i].Stack[:2]
			}
		}
		html := render(t, c.job.WriteHTML)
		b.Open(html, 400)
		b.Open(html, 1200)
		b.Screenshot(name)
		b.Shows("FAIL "+c.job.Summary, "Not seen", "5 of 6", c.job.Activities[0].Stack[0])
		boxes := reporttest.Eval[int](b, "document.querySelectorAll('svg .node').length")
		marked := strings.Count(reporttest.Eval[string](b, "document.querySelector('svg').textContent"), "CULPRIT")
		if boxes != c.boxes || marked != c.marked {
			t.Errorf("%s: %d boxes with %d culprits, want %d with %d", name, boxes, marked, c.boxes, c.marked)
		}
		if text := reporttest.Eval[string](b, "document.body.innerText"); !strings.Contains(text, c.job.Findings[0].Message) {
			t.Errorf("%s: the message has lost its lines in %.1000s", name, text)
		}
	}
	b.Open(render(t, foreignJob().WriteHTML), 1200)
	b.Shows(`FAIL </title></text><i>]]>"\`)
}

func FuzzSavedJob(f *testing.F) {
	for _, j := range []*Job{stuckJob(), ringJob(15), foreignJob()} {
		var b bytes.Buffer
		if err := j.WriteJSON(&b); err != nil {
			f.Fatal(err)
		}
		f.Add(b.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		j, err := parseJob(data)
		if err != nil {
			return
		}
		for _, j := range []*Job{j, j.Redact(redact.New())} {
			reporttest.Renders(t, j.Forms(), j.WriteText)
		}
	})
}
