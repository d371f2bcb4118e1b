package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// This file has the helpers that the tests of allsum check share.

const (
	noGPU = "CUDA_VISIBLE_DEVICES=" // so that outcomes are the same on a machine with one
	quick = " --tensor-elements 1000"
)

// check starts allsum check with flags split at spaces.
func check(t *testing.T, host *netns.Host, flags string, env ...string) *process {
	t.Helper()
	return start(t, host, slices.Concat([]string{noGPU}, env, []string{allsum, "check"}, strings.Fields(flags))...)
}

// byHand starts a rank on each host given, with the first as the master.
func byHand(t *testing.T, hosts []*netns.Host, flags string, env ...string) []*process {
	t.Helper()
	ranks := make([]*process, len(hosts))
	for rank, h := range hosts {
		ranks[rank] = check(t, h, fmt.Sprintf("--rank %d --world-size %d --master-addr %s %s", rank, len(hosts), hosts[0].IP, flags), env...)
	}
	return ranks
}

func allExit(code int, ps []*process) {
	for _, p := range ps {
		p.t.Helper()
		p.exits(code)
	}
}

// shows checks that stdout has the phrases, wherever its lines break.
func (p *process) shows(phrases ...string) *process {
	p.t.Helper()
	text := strings.Join(strings.Fields(p.stdout.String()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			p.t.Errorf("stdout lacks %q", phrase)
		}
	}
	return p
}

// A checkReport is the report of a check, under test.
type checkReport struct {
	t *testing.T
	report.Report
}

// checkReport reads stdout, which must be one report and nothing else.
func (p *process) checkReport() checkReport {
	p.t.Helper()
	<-p.exited
	return parseCheckReport(p.t, p.stdout.String())
}

func parseCheckReport(t *testing.T, text string) checkReport {
	t.Helper()
	v := checkReport{t: t}
	var keys map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &keys); err != nil {
		t.Fatalf("not one JSON object: %v: %.2000s", err, text)
	}
	for key := range strings.FieldsSeq("schema status backend world_size cuda_devices tensor_elements_per_rank transports hosts stages findings links") {
		if value := keys[key]; value == nil || bytes.Equal(value, []byte("null")) {
			t.Errorf("the key %q is %q", key, value)
		}
	}
	if err := json.Unmarshal([]byte(text), &v.Report); err != nil || v.Schema != 1 {
		t.Fatalf("schema %d, error %v", v.Schema, err)
	}
	return v
}

// passes checks for a clean pass of a job laid out as in "a[0 1] b[2]".
func (v checkReport) passes(startedBy, layout string) checkReport {
	v.t.Helper()
	var hosts []string
	for _, h := range v.Hosts {
		hosts = append(hosts, fmt.Sprint(h.Name, h.Ranks))
	}
	if got := strings.Join(hosts, " "); v.Status != report.Passed || len(v.Findings) > 0 || got != layout || !strings.Contains(v.StartedBy, startedBy) {
		v.t.Errorf("got %+v\nwant a pass on %s, started by %s", v.Report, layout, startedBy)
	}
	return v
}

func (v checkReport) used(transports ...string) {
	v.t.Helper()
	if !slices.Equal(v.Transports, transports) {
		v.t.Errorf("used %q, want %q", v.Transports, transports)
	}
}

// fails checks for a failure whose first finding has the id and the culprits.
func (v checkReport) fails(id string, ranks ...int) report.Finding {
	v.t.Helper()
	if v.Status != report.Failed || len(v.Findings) == 0 {
		v.t.Fatalf("got %+v\nwant %s", v.Report, id)
	}
	f := v.Findings[0]
	if f.ID != id || !slices.Equal(f.Ranks, ranks) || f.Message == "" || f.Fix == "" {
		v.t.Errorf("got %+v\nwant %s on ranks %v", f, id, ranks)
	}
	return f
}

// localLayout returns the layout of a job on this machine.
func localLayout(t *testing.T, size int) string {
	t.Helper()
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	ranks := make([]int, size)
	for i := range ranks {
		ranks[i] = i
	}
	return fmt.Sprint(name, ranks)
}

// nft adds a rule for the packets that arrive at a host.
func nft(h *netns.Host, rule string) {
	h.Run("nft", "add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in "+rule)
}

// stallingHost returns a host on which a check over TCP joins, and then hangs in its
// first large call. So a test has all the time that it needs to inject a fault.
func stallingHost(t *testing.T) (h *netns.Host, env string) {
	t.Helper()
	h = netns.New(t, 1).Hosts[0]
	nft(h, "meta length > 16000 drop")
	return h, "ALLSUM_TRANSPORT=tcp"
}

// awaitDataStage waits until a rank of a check with -v has begun to move data, and returns its pid.
func (p *process) awaitDataStage(rank int) int {
	p.t.Helper()
	p.says(fmt.Sprintf("[rank %d] data: begins", rank))
	match := regexp.MustCompile(fmt.Sprintf(`\[rank %d\] pid (\d+)`, rank)).FindStringSubmatch(p.stderr.String())
	if match == nil {
		p.t.Fatalf("rank %d did not log its pid", rank)
	}
	pid, _ := strconv.Atoi(match[1])
	return pid
}

// leftNothing checks, right after the exit, that no process, socket or file is left on a host.
func (p *process) leftNothing(h *netns.Host) {
	p.t.Helper()
	<-p.exited
	network := strings.TrimSpace(h.Run("readlink", "/proc/self/ns/net"))
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		exe, _ := os.Readlink(dir + "/exe")
		if ns, _ := os.Readlink(dir + "/ns/net"); ns == network && exe == allsum {
			p.t.Errorf("%s is left", dir)
		}
	}
	dirs := []string{"/dev/shm"}
	for _, entry := range p.cmd.Env {
		if name, dir, _ := strings.Cut(entry, "="); name == "HOME" || name == "TMPDIR" {
			dirs = append(dirs, dir)
		}
	}
	if left := h.Run("ss", "-Hltux") + h.Run(slices.Concat([]string{"find", "-H"}, dirs, []string{"-mindepth", "1"})...); left != "" {
		p.t.Errorf("left behind:\n%s", left)
	}
}
