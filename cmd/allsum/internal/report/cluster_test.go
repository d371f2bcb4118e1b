package report

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

// slowSender and slowPair say what is wrong with a cluster of n hosts.
func slowSender(n int) int      { return max(n*5/8, 3) }
func slowPair(n int) (int, int) { return n / 4, n/4 + 1 }

func slowDown(l *Link, factor float64) {
	l.GbitPerS /= factor
	l.Slow = true
	l.Tries = 3
}

// cluster returns a report of n invented hosts, each with links to the given number of peers.
// One sends slowly, one pair is slow, and the last host has an old driver.
func cluster(n, peers int) *Report {
	random := rand.New(rand.NewPCG(1, 2))
	r := &Report{
		Schema: Schema, Status: Failed, Backend: "nccl", WorldSize: 8 * n, Seconds: 19.2, StartedBy: "Slurm", Transports: []string{"shm", "tcp"},
		NotTested: []string{"RDMA"}, Ended: time.Date(2026, 3, 9, 14, 5, 0, 0, time.UTC),
	}
	for i := range n {
		h := Host{Name: fmt.Sprintf("kestrel%04d", i)}
		h.Facts = &hostinfo.Host{
			Name: h.Name, System: "linux/amd64 6.8.0-45-generic", Driver: "550.54.15", Settings: map[string]string{"NCCL_SOCKET_IFNAME": "eth2"},
			Interfaces: []hostinfo.Interface{{
				Name: "eth2", Up: true, MTU: 9000, Mbit: 25000, Addrs: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 93, byte(i / 250), byte(1 + i%250)}), 16)},
			}},
			Routes: []hostinfo.Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Via: netip.MustParseAddr("10.93.255.1"), Interface: "eth2"}},
			NCCL:   &hostinfo.Library{Path: "/home/maria/env/lib/libnccl.so.2", Version: "2.28.9"},
		}
		for g := range 8 {
			h.Ranks = append(h.Ranks, 8*i+g)
			r.GPUHealth = append(r.GPUHealth, GPUHealth{Host: h.Name, Index: g, Ranks: []int{8*i + g}, Result: gpuhealth.Result{
				TFLOPS: float64(610 + (7*i+3*g)%20), MemoryGB: 3019, UploadGB: 54.4, DownloadGB: 55.2,
				GPUReadings: hostinfo.GPUReadings{Serial: fmt.Sprint(1654123000000 + 8*i + g), Watts: 698, PowerLimitWatts: 700, Celsius: 61},
			}})
			h.Facts.GPUs = append(h.Facts.GPUs, hostinfo.GPU{Index: g, Model: "NVIDIA H100", Celsius: 35 + random.IntN(20), ECC: &hostinfo.ECC{}, PCIe: hostinfo.Lanes{Up: 16, Of: 16}})
		}
		r.Hosts = append(r.Hosts, h)
	}
	r.Hosts[n-1].Facts.Driver = "535.104.05"
	r.Hosts[n-1].Facts.GPUs[3].PCIe.Up = 8

	a, b := slowPair(n)
	for i, step := range append([]int{0}, random.Perm(n - 2)[:peers-1]...) {
		for from := range n {
			to := (from + 1 + min(i, 1)*(1+step)) % n
			l := Link{From: r.Hosts[from].Name, To: r.Hosts[to].Name, Over: "tcp", Interface: "eth2", GbitPerS: 23 + random.Float64(), RTTMicro: 40 + 5*random.Float64(), Tries: 1}
			if from == slowSender(n) {
				slowDown(&l, 4)
			} else if from == a && to == b {
				slowDown(&l, 2)
			}
			r.Links = append(r.Links, l)
		}
	}
	slow, last := r.Hosts[slowSender(n)], r.Hosts[n-1].Name
	r.Summary = "host " + slow.Name + " sends at 25% of the others' rate"
	r.Findings = []Finding{{
		ID: "link.slow-host", Severity: Error, Hosts: []string{slow.Name}, Ranks: slow.Ranks, Interface: "eth2", Summary: r.Summary,
		Message: "5.8-6.0 Gbit/s from " + slow.Name + "; healthy links carry 23.0-24.0; the same on a retest",
		Fix:     "on " + slow.Name + ", read `ethtool -S eth2`, and check the cable and switch port; until then, sbatch --exclude=" + slow.Name,
	}, {
		ID: "link.slow-pair", Severity: Error, Hosts: []string{r.Hosts[a].Name, r.Hosts[b].Name}, Summary: "one link is slow",
		Message: "11.7 Gbit/s; both do well with other hosts", Fix: "check the switches between them",
	}, {
		ID: "hosts.driver-version", Severity: Warning, Hosts: []string{last}, Summary: "the GPU driver differs",
		Message: "535.104.05 on " + last + ", and 550.54.15 on the others", Fix: "install the same driver on all hosts",
	}}
	r.Stages = []Stage{
		{"join", Passed, 0.3, Count(8*n, "rank")}, {"hosts", Passed, 0.4, fmt.Sprintf("kestrel[0000-%04d]", n-1)}, {"net", Passed, 0.2, "all reach each other"},
		{"data", Passed, 3, "412 cases, 0 wrong elements"}, {"links", Failed, 12, fmt.Sprintf("%d of %d slow", peers+1, len(r.Links))}, {"gpu", Skipped, 0, "not asked for"},
	}
	return r
}

// withGPUs adds the links within each host. GPU 5 of the first receives slowly.
func withGPUs(r *Report) *Report {
	for i, h := range r.Hosts {
		for pair := range 64 {
			l := Link{From: h.Name, To: h.Name, Over: "nccl", GPUs: []int{pair / 8, pair % 8}, GbitPerS: float64(2900 + pair), RTTMicro: 18, Tries: 1}
			l.Slow = i == 0 && pair%8 == 5
			if l.Slow {
				l.GbitPerS /= 7
			}
			if pair/8 != pair%8 {
				r.Links = append(r.Links, l)
			}
		}
	}
	return r
}

// unescaped returns a report in which every text needs escaping in some form.
func unescaped() *Report {
	const odd = reporttest.Foreign
	return &Report{
		Schema: Schema, Status: Failed, Summary: odd, Backend: odd, StartedBy: odd, Transports: []string{odd}, NotTested: []string{odd},
		Hosts: []Host{{Name: odd, Facts: &hostinfo.Host{System: odd, Settings: map[string]string{odd: odd}}}, {Name: "a"}},
		GPUs:  []GPU{{Model: odd}}, Stages: []Stage{{Name: odd, Status: odd, Detail: odd}},
		Findings: []Finding{{ID: odd, Severity: odd, Hosts: []string{odd}, Interface: odd, Summary: odd, Message: odd, Fix: "`" + odd + "` X_Y=" + odd}},
		Links:    []Link{{From: odd, To: "a", Over: odd, Network: odd, GbitPerS: 1, Slow: true}},
	}
}
