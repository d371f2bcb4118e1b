package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// rerender starts allsum report with flags split at spaces.
func rerender(t *testing.T, flags string) *process {
	t.Helper()
	return start(t, nil, append([]string{allsum, "report"}, strings.Fields(flags)...)...)
}

func TestReportRendersASavedOneAgain(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]func(t *testing.T, flags string) *process{
		"check": func(t *testing.T, flags string) *process { return check(t, nil, "--nproc 3"+quick+flags) },
		"bench": func(t *testing.T, flags string) *process { return bench(t, nil, "gather -g 2 -b 1K -e 4K -f 2"+flags) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, again := t.TempDir(), t.TempDir()
			text := first(t, outFlags(dir)).exits(0).stdout.String()
			if got := rerender(t, dir+"/r.json"+outFlags(again)).exits(0).stdout.String(); got != text {
				t.Errorf("got\n%s\nwant\n%s", got, text)
			}
			for _, file := range []string{"/r.json", "/r.html", "/r.xml", "/r.prom"} {
				if got, want := read(t, again+file), read(t, dir+file); got != want {
					t.Errorf("%s is\n%s\nwant\n%s", file, got, want)
				}
			}
			start(t, nil, "sh", "-c", `cat "$1" | "$0" report - "$1"`, allsum, dir+"/r.json").exits(0).shows("PASS nothing changed")
		})
	}
}

func TestReportTellsARegression(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shm, tcp := dir+"/shm.json ", dir+"/tcp.json "
	check(t, nil, "--nproc 2 --out "+shm+quick).exits(0)
	check(t, nil, "--nproc 2 --require-hosts 2 --out "+tcp+quick, "ALLSUM_TRANSPORT=tcp").exits(1)
	rerender(t, tcp).exits(0).shows("FAIL")
	rerender(t, tcp+shm).exits(0).shows("no regression", "now passes")
	var got struct {
		Status  string
		Changes []struct{ Direction, Topic, Text string }
	}
	out := rerender(t, shm+tcp+"--json --out "+dir+"/c.html").exits(1).stdout.String()
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Status != "failed" || !strings.Contains(out, "new error require.hosts") {
		t.Errorf("got %s, %v", out, err)
	}
	if page := read(t, dir+"/c.html"); local() == "shm" && !strings.Contains(page, "no longer uses shared memory") {
		t.Errorf("the page is %s", page)
	}
}

func TestReportRendersAJob(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	saved := write(t, dir+"/job", `{"schema": 1, "command": "explain", "status": "failed", "summary": "rank 1 on merlin07 is stuck",
		"activities": [{"ranks": [1], "hosts": ["merlin07"], "culprit": true, "stack": ["/home/maria/train.py:12 in load"]}]}`)
	rerender(t, saved+" --redact"+outFlags(dir)).exits(0).matches(`FAIL  rank 1 on anon\d+ is stuck`).matches(`/path1/train.py:12 in load`)
	for file, want := range map[string]string{
		"r.json": `"redacted":true`, "r.html": "CULPRIT: rank 1 on anon", "r.xml": `name="allsum explain"`, "r.prom": "allsum_job_passed 0",
	} {
		if got := read(t, dir+"/"+file); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", file, want, got)
		}
	}
}

func TestReportRefuses(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, dir+"/check", `{"schema": 1, "status": "passed", "stages": []}`)
	write(t, dir+"/bench", `{"schema": 1, "status": "passed", "collective": "gather"}`)
	write(t, dir+"/job", `{"schema": 1, "status": "failed", "command": "run"}`)
	write(t, dir+"/text", "PASS  all collectives are right")
	for flags, want := range map[string]string{
		"": "name one saved report", "a b c": "got 3", "- -": "only one report can come from stdin", "-": `"-": it is empty`,
		"D/absent": "no such file", "D/": "is a directory", "D/text": `begins with "PASS  all`, "D/check D/bench": "the other of a bench",
		"D/check --out D/r.csv": "ends in .html, .json, .prom or .xml", "D/bench --out D/absent/r.csv": "cannot write it",
		"D/job D/job": "can only be rendered", "D/check D/job": "can only be rendered",
	} {
		rerender(t, strings.ReplaceAll(flags, "D/", dir+"/")).exits(64, want).prints()
	}
}

func TestRedactHidesTheSite(t *testing.T) {
	t.Parallel()
	hosts := netns.New(t, 3).Hosts
	for i, name := range []string{"kestrel.hpc.acme.example", "merlin07", "merlin08"} {
		hosts[i].Run("hostname", name)
	}
	secrets := regexp.MustCompile(`(?i).{0,40}(kestrel|merlin|acme|osprey|maria|10\.77\.)`)
	hidden := func(what string, texts ...string) {
		t.Helper()
		text := strings.Join(texts, "\n")
		if leak := secrets.FindString(text); leak != "" || !strings.Contains(text, "anon") {
			t.Errorf("%s leaks %q, or has no placeholder:\n%.2000s", what, leak, text)
		}
	}
	files := func(dir string) string {
		return read(t, dir+"/r.json") + read(t, dir+"/r.html") + read(t, dir+"/r.xml") + read(t, dir+"/r.prom")
	}

	dir, plain := t.TempDir(), t.TempDir()+"/r.json"
	const settings = "NCCL_TOPO_FILE=/home/maria/topo.xml"
	ranks := byHand(t, hosts, "--redact --require-hosts 4"+quick+outFlags(dir), settings)
	allExit(1, ranks)
	hidden("check", ranks[0].stdout.String(), ranks[1].stderr.String(), files(dir))

	allExit(1, byHand(t, hosts, "--require-hosts 4 --out "+plain+quick, settings))
	if !secrets.MatchString(read(t, plain)) {
		t.Error("there was nothing to hide")
	}
	hidden("report", rerender(t, plain+" --redact"+outFlags(dir)).exits(0).stdout.String(), files(dir))

	lost := check(t, hosts[1], "--redact --rank 1 --master-addr osprey --timeout-seconds 1").exits(1)
	hidden("a check that did not form", lost.stdout.String())

	run := bench(t, hosts[0], "all_reduce -g 2 -b 8 -e 8 --redact -J "+dir+"/j.json"+outFlags(dir)).exits(0)
	hidden("bench", run.stdout.String(), files(dir), read(t, dir+"/j.json"))
}

// onTerminal returns all that a command writes to a terminal.
func onTerminal(t *testing.T, args string, env ...string) string {
	t.Helper()
	if local() != "shm" {
		need.Missing(t, "Linux, for its script program")
	}
	command := []string{need.Program(t, "script"), "--quiet", "--return", "--command", fmt.Sprintf("%q %s", allsum, args), "/dev/null"}
	return start(t, nil, slices.Concat([]string{noGPU, "TERM=xterm"}, env, command)...).exits(0).stdout.String()
}

func TestTerminalShowsProgressThenTheVerdict(t *testing.T) {
	t.Parallel()
	const erase = "\r\x1b[K"
	for _, c := range []struct{ args, env, progress, last string }{
		{"check --nproc 2" + quick, "NO_COLOR=", " s  data\r", "\x1b[1;32mPASS\x1b[0m  all"},
		{"check --rank 0 --world-size 1" + quick, "NO_COLOR=1", " s  data\r", "PASS  "},
		{"bench gather -g 2 -b 1K -e 1K --json", "NO_COLOR=", " s  gather: 1024 of 1024 bytes\r", `{"schema"`},
		{"bench gather -g 2 -b 1K -e 1K", "NO_COLOR=", " s  starting the ranks\r", "# allsum bench"},
	} {
		got := onTerminal(t, c.args, c.env)
		end := strings.LastIndex(got, erase)
		if end < 0 || !strings.Contains(got[:end], c.progress) || !strings.HasPrefix(got[end+len(erase):], c.last) {
			t.Errorf("%s wrote %q", c.args, got)
		}
	}
	if got := onTerminal(t, "check --nproc 2"+quick, "TERM=dumb"); strings.Contains(got, "\x1b") {
		t.Errorf("a dumb terminal got %q", got)
	}
	if p := check(t, nil, "--nproc 2"+quick, "TERM=xterm").exits(0); strings.ContainsAny(p.stdout.String()+p.stderr.String(), "\r\x1b") {
		t.Error("a pipe got escapes")
	}
}
