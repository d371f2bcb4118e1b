package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/hosttest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// These tests use the double of libibverbs, for InfiniBand and for the faults that soft-RoCE cannot have.

// infiniBandHosts returns hosts with two ports each, and a function that returns their
// variables for checkEach. The last host also gets those that it is given.
func infiniBandHosts(t *testing.T, n int) ([]*netns.Host, func(ofLast ...string) [][]string) {
	t.Helper()
	needLockedMemory(t)
	hosts := netns.New(t, n).Hosts
	for _, h := range hosts {
		tree := hosttest.Tree{}
		tree.Port(0, 0, "InfiniBand", "200 Gb/sec (4X HDR)")
		tree.Port(1, 1, "InfiniBand", "200 Gb/sec (4X HDR)")
		equip(t, h, tree)
	}
	double := []string{"LD_LIBRARY_PATH=" + hosttest.Libraries(t, 22809)}
	return hosts, func(ofLast ...string) [][]string {
		return append(slices.Repeat([][]string{double}, n-1), slices.Concat(double, ofLast))
	}
}

func (v checkReport) stage(name string, status report.Status, phrase string) checkReport {
	v.t.Helper()
	i := slices.IndexFunc(v.Stages, func(s report.Stage) bool { return s.Name == name })
	if i < 0 || v.Stages[i].Status != status || !strings.Contains(v.Stages[i].Detail, phrase) {
		v.t.Errorf("got %+v, want %s %s with %q", v.Stages, name, status, phrase)
	}
	return v
}

func TestRDMAOnTheDouble(t *testing.T) {
	t.Parallel()
	hosts, env := infiniBandHosts(t, 3)
	v := checkEach(t, hosts, 0, "--strict", env()...).stage("rdma", report.Passed, "6 paths between 6 ports")
	if slices.Contains(v.NotTested, "RDMA") {
		t.Errorf("not tested: %q", v.NotTested)
	}
	checkEach(t, hosts, 3, "", env("DOUBLE_FAULT=rdma_flip")...).tells("error data.wrong [c]", "mlx5_0:1 of c", "byte 65535 is").findsOnly(1)
	checkEach(t, hosts, 1, "", env("DOUBLE_FAULT=rdma_crash")...).
		tells("error rdma.failed [c]", `its process ended while in the step "connect"`).stage("rdma", report.Failed, "2 paths").findsOnly(1)
}

func TestRDMAWithOneUsableHostIsNotTested(t *testing.T) {
	t.Parallel()
	hosts, env := infiniBandHosts(t, 2)
	v := checkEach(t, hosts, 0, "", env("NCCL_IB_DISABLE=1")...).stage("rdma", report.Skipped, "no two hosts")
	if !slices.Contains(v.NotTested, "RDMA writes on b (a setting of NCCL turns it off)") || !slices.Contains(v.NotTested, "RDMA") {
		t.Errorf("not tested: %q", v.NotTested)
	}
}

// It mostly waits, for the 30 s after which a child counts as hung.
func TestRDMADeviceThatHangs(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("-short leaves out the wait")
	}
	hosts, env := infiniBandHosts(t, 3)
	checkEach(t, hosts, 1, "--timeout-seconds 600", env("DOUBLE_FAULT=rdma_hang")...).tells("error rdma.failed [c]", "it hung").findsOnly(1)
}

func TestEachRDMARailIsMeasured(t *testing.T) {
	t.Parallel()
	hosts, env := infiniBandHosts(t, 3)
	v := checkEach(t, hosts, 1, "--min-gbit rdma=100000", env()...).stage("links", report.Failed, "RDMA: 12 on 2 networks")
	v.tells("error link.min-gbit []", "over RDMA")
	for _, l := range v.Links {
		if l.Over == "rdma" && (l.GbitPerS <= 0 || l.RatedGbit != 200 || l.Network != l.Interface || l.Tries < 2) {
			t.Errorf("got %+v", l)
		}
	}
}

func TestFloorForRDMANeedsRDMA(t *testing.T) {
	t.Parallel()
	diagnose(t, netns.New(t, 2).Hosts, 1, "--min-gbit rdma=1").tells("error require.transport []", "no RDMA write has passed on a, b")
}
