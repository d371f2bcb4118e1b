package e2e

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

var elasticRounds = flag.Int("elastic-rounds", 0, "rounds of the measurement of restarts and of the preflight")

// TestMeasureElastic is a benchmark. It is a test because it needs the hosts of one.
func TestMeasureElastic(t *testing.T) {
	if *elasticRounds == 0 {
		t.Skip("a measurement: run it with -run MeasureElastic -elastic-rounds 5 -v")
	}
	times := map[string][]time.Duration{}
	for range *elasticRounds {
		for name, measure := range map[string]func(*testing.T) time.Duration{
			"restart, allsum":                 func(t *testing.T) time.Duration { return timeRestart(t, allsum, "run") },
			"restart, torchrun":               func(t *testing.T) time.Duration { return timeRestart(t, need.Peer(t, "torch", "torchrun")) },
			"restart, --hosts":                func(t *testing.T) time.Duration { return timeListedRestart(t, "b", "a c after 1") },
			"restart, --hosts, first is lost": func(t *testing.T) time.Duration { return timeListedRestart(t, "a", "b c after 1") },
			"preflight of 8 hosts":            timePreflight,
		} {
			t.Run(name, func(t *testing.T) { times[name] = append(times[name], measure(t)) })
		}
	}
	for name, all := range times {
		slices.Sort(all)
		t.Logf("%s: median %v, from %v to %v", name, all[len(all)/2], all[0], all[len(all)-1])
	}
}

// timeRestart kills the second of two nodes, and returns the time until both new ranks run. As
// ranks that communicate do, the survivor fails at once. torchrun has its shortest useful heartbeats.
func timeRestart(t *testing.T, launcher ...string) time.Duration {
	t.Helper()
	const flags = "--nnodes 2 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint a:29400 --no-python --rdzv-conf keep_alive_interval=1,keep_alive_max_attempt=3"
	const script = `echo started; until [ -e $0/killed ]; do sleep 0.01; done; [ -e $0/failed ] && exec sleep 600; : >$0/failed; exit 1`
	hosts, dir := netns.New(t, 3).Hosts, t.TempDir()
	var nodes []*process
	starts := func(node, n int) {
		nodes[node].await("its rank", func() bool { return len(nodes[node].lines()) >= n })
	}
	for _, h := range hosts {
		if len(nodes) == 2 {
			starts(1, 1)
		}
		const setting = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1" // see TestElasticVariablesEqualTorchruns
		nodes = append(nodes, start(t, h, slices.Concat([]string{setting}, launcher, strings.Fields(flags), []string{"sh", "-c", script, dir})...))
	}
	j := &elasticJob{t: t, roots: map[string]*process{"a": nodes[0], "b": nodes[1], "c": nodes[2]}}
	defer j.kill("a")
	defer j.kill("c")
	time.Sleep(8 * time.Second) // for the spare to join
	began := time.Now()
	j.kill("b")
	if err := os.WriteFile(dir+"/killed", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	starts(0, 2)
	starts(2, 1)
	return time.Since(began)
}

func timeListedRestart(t *testing.T, lost, then string) time.Duration {
	t.Helper()
	j, launch := overSSH(t, 3, "--spares 1 --max-restarts 1")
	launch()
	j.runsOn("a b after 0")
	began := time.Now()
	j.kill(lost)
	j.runsOn(then)
	took := time.Since(began)
	j.finish("")
	return took
}

// timePreflight returns the time of a whole job that does nothing, on links of 1 Gbit/s.
func timePreflight(t *testing.T) time.Duration {
	t.Helper()
	hosts := netns.New(t, 8).Hosts
	for _, h := range hosts {
		h.Shape(1000)
	}
	began := time.Now()
	for _, p := range nodes(t, hosts, "--preflight", "true") {
		p.exits(0, "8 nodes passed")
	}
	return time.Since(began)
}
