package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/gputest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// savedCheck waits until a burn-in has saved its first round.
func savedCheck(t *testing.T, path string) checkReport {
	t.Helper()
	var text []byte
	eventually(t, "a saved report", func() bool {
		text, _ = os.ReadFile(path)
		return strings.Contains(string(text), `"burn_in"`)
	})
	return parseCheckReport(t, string(text))
}

func TestBurnInEndsByItself(t *testing.T) {
	t.Parallel()
	v := diagnose(t, netns.New(t, 2).Hosts, 0, "--duration 1ms").passes("--rank", "a[0] b[1]")
	if v.BurnIn == nil || v.BurnIn.Rounds != 1 || v.Flags["duration"] != "1ms" {
		t.Errorf("got %+v", v.Report)
	}
}

func TestCtrlCEndsABurnInWithAVerdict(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "soak.json")
	p := check(t, nil, "--nproc-per-node 2 --backend cpu --duration 8h --json --out "+path+quick)
	savedCheck(t, path).tells("error check.unfinished []", "of 8h")
	p.signal(syscall.SIGINT)
	for _, v := range []checkReport{p.exits(0).checkReport(), savedCheck(t, path)} {
		v.findsNothing()
		if v.BurnIn.Rounds < 1 || !slices.ContainsFunc(v.NotTested, func(what string) bool { return strings.HasSuffix(what, " of --duration") }) {
			t.Errorf("got %+v", v.Report)
		}
	}
}

func TestBurnInOfRanksStartedByHand(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal  syscall.Signal
		code    int
		finding string
	}{
		"Ctrl-C on one host": {syscall.SIGINT, 0, ""},
		"a host shuts down":  {syscall.SIGTERM, 1, "error rank.canceled [b]"},
		"a rank dies":        {syscall.SIGKILL, 1, "error rank.died [b]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "soak.json")
			ranks := byHand(t, netns.New(t, 3).Hosts, "--duration 8h --json --out "+path+quick)
			savedCheck(t, path)
			ranks[1].signal(c.signal)
			ranks[2].exits(c.code)
			v := ranks[0].exits(c.code).checkReport()
			if v.BurnIn == nil || v.Hosts[1].Facts == nil {
				t.Errorf("got %+v", v.Report)
			}
			if c.finding != "" {
				v.tells(c.finding, "rounds, between").findsOnly(1)
			}
		})
	}
}

func TestBurnInKeepsAFaultThatHasPassed(t *testing.T) {
	t.Parallel()
	hosts, env := infiniBandHosts(t, 2)
	path := filepath.Join(t.TempDir(), "soak.json")
	ranks := byHand(t, hosts, "--duration 8h --json --out "+path+quick, env()[0]...)
	mtuFinding := func() (f report.Finding, rounds int) {
		v := savedCheck(t, path)
		if i := slices.IndexFunc(v.Findings, func(f report.Finding) bool { return f.ID == "hosts.mtu" }); i >= 0 {
			f = v.Findings[i]
		}
		return f, v.BurnIn.Rounds
	}
	savedCheck(t, path)
	hosts[1].Run("ip", "link", "set", "eth0", "mtu", "1400")
	eventually(t, "the finding", func() bool {
		f, _ := mtuFinding()
		return f.Rounds > 0
	})
	hosts[1].Run("ip", "link", "set", "eth0", "mtu", "1500")
	eventually(t, "a later round without it", func() bool {
		f, _ := mtuFinding()
		return f.At[len(f.At)-1][1] < savedCheck(t, path).BurnIn.Seconds
	})
	ranks[0].signal(syscall.SIGINT)
	allExit(0, ranks)
	ranks[0].checkReport().tells("warning hosts.mtu []", "rounds, between").stage("rdma", report.Passed, "2 paths").findsOnly(1)
}

func TestBurnInNamesARailThatDiesEverywhere(t *testing.T) {
	t.Parallel()
	hosts, env := infiniBandHosts(t, 2)
	path := filepath.Join(t.TempDir(), "soak.json")
	ranks := byHand(t, hosts, "--duration 8h --json --out "+path+quick, env()[0]...)
	savedCheck(t, path)
	for _, h := range hosts {
		h.Run("sh", "-c", "echo 1: DOWN >/sys/class/infiniband/mlx5_1/ports/1/state")
	}
	eventually(t, "a finding for both hosts", func() bool {
		return slices.ContainsFunc(savedCheck(t, path).Findings, func(f report.Finding) bool { return f.ID == "rdma.port-down" && len(f.Hosts) == 2 })
	})
	ranks[0].signal(syscall.SIGINT)
	allExit(1, ranks)
	ranks[0].checkReport().tells("error rdma.port-down [a b]", "mlx5_1:1", "when the burn-in began")
}

func TestBurnInOpensTheGPUsAgain(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "soak.json")
	p := onDouble(t, gputest.GPUs+"=2 "+smallCheck+" --nproc-per-node 2 --duration 8h --out "+path)
	eventually(t, "a second round", func() bool { return savedCheck(t, path).BurnIn.Rounds > 1 })
	p.signal(syscall.SIGINT)
	v := p.exits(0).checkReport().stage("gpu", report.Passed, "on 2 GPUs")
	if len(v.GPUs) != 1 || len(v.GPUs[0].Ranks) != 2 {
		t.Errorf("got %+v", v.GPUs)
	}
}
