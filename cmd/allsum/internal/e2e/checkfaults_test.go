package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// corruptionRule returns a rule that changes one byte in about a quarter of all large
// TCP packets, as a bad NIC might. Virtual links verify no checksum, so the packets
// still arrive. The rule skips text, and bytes near a zero, which every message
// header has. So it only ever changes test data. A large call takes hundreds of
// packets, so each such call is hit.
func corruptionRule() string {
	const at = 8 * 128 // bits into the segment
	rule := fmt.Sprintf("meta l4proto tcp meta length > 1000 @th,%d,8 >= 128 @th,%d,8 >= 128", at, at+64)
	for bit := at - 8*32; bit < at+8*32; bit += 16 {
		rule += fmt.Sprintf(" @th,%d,16 != 0", bit)
	}
	return rule + fmt.Sprintf(" @th,%d,8 set 0x5a", at)
}

func TestCorruptLinkIsWrongData(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		need.Missing(t, "root, for nftables to rewrite packets")
	}
	for name, c := range map[string]struct {
		placement []int
		at        []int  // the hosts whose input is corrupted
		from      string // if only one host's packets are
		summary   string
		hosts     []string
		ranks     []int
	}{
		"into a host":    {[]int{0, 1, 2, 2}, []int{2}, "", "wrong data at host c", []string{"c"}, []int{2, 3}},
		"out of a host":  {[]int{0, 1, 2}, []int{0, 2}, "b", "wrong data to or from rank 1 on b", []string{"b"}, []int{1}},
		"between a pair": {[]int{0, 1, 2, 2}, []int{2}, "a", "wrong data between hosts a and c", []string{"a", "c"}, []int{0, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := jobtest.PlaceRanks(t, c.placement...)
			rule := corruptionRule()
			for _, h := range hosts {
				h.Run("ip", "link", "set", "eth0", "gso_max_segs", "1") // packets of one MTU, as on a wire
				if h.Name == c.from {
					rule = "ip saddr " + h.IP + " " + corruptionRule()
				}
			}
			for _, host := range c.at {
				nft(hosts[slices.Index(c.placement, host)], "iifname eth0 "+rule)
			}
			ranks := byHand(t, hosts, "--json --tensor-elements 400000")
			allExit(3, ranks)
			v := ranks[0].checkReport()
			f := v.fails("data.wrong", c.ranks...)
			if v.Summary != c.summary || !slices.Equal(f.Hosts, c.hosts) {
				t.Errorf("%q blames %q; want %q and %q", v.Summary, f.Hosts, c.summary, c.hosts)
			}
			match := regexp.MustCompile(`^on rank \d, in host memory, [a-z ]+\(.*\).*: dst\[\d+\] is (.+), expected (.+) \(\d+ wrong\)`).FindStringSubmatch(f.Message)
			if match == nil || match[1] == match[2] {
				t.Errorf("want the rank, call, index and two values: %s", f.Message)
			}
			ranks[1].exits(3, c.summary).prints()
		})
	}
}

func TestCheckNamesARankThatIsLost(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		signal syscall.Signal
		id     string
		env    string
	}{{syscall.SIGKILL, "rank.died", "ALLSUM_SILENCE=0"}, {syscall.SIGSTOP, "rank.silent", "ALLSUM_SILENCE=5"}} {
		for _, lost := range []int{0, 2} {
			t.Run(fmt.Sprintf("%s %d", c.id, lost), func(t *testing.T) {
				t.Parallel()
				h, tcp := stallingHost(t)
				other, _ := stallingHost(t)
				dir := t.TempDir()
				launcher := check(t, h, "-v --json --nproc 3 --out "+dir+"/r.json", tcp, c.env)
				ranks := byHand(t, []*netns.Host{other, other, other}, "-v --json", tcp, c.env)
				for rank, p := range ranks {
					p.awaitDataStage(rank)
					launcher.awaitDataStage(rank)
				}
				ranks[lost].signal(c.signal)
				if err := syscall.Kill(launcher.awaitDataStage(lost), c.signal); err != nil {
					t.Fatal(err)
				}

				if f := launcher.exits(1).checkReport().fails(c.id, lost); !slices.Equal(f.Hosts, []string{"a"}) {
					t.Errorf("the hosts at fault are %q", f.Hosts)
				}
				parseCheckReport(t, read(t, dir+"/r.json")).fails(c.id, lost)
				launcher.leftNothing(h)
				for rank, p := range ranks {
					switch {
					case rank == lost:
					case rank == 0 || lost == 0:
						p.exits(1).checkReport().fails(c.id, lost)
					default:
						p.exits(1, "FAIL  rank 2").prints()
					}
				}
			})
		}
	}
}

func TestInterruptedCheckStillReports(t *testing.T) {
	t.Parallel()
	interrupted := func(t *testing.T, p *process) {
		t.Helper()
		if v := p.exits(1).checkReport(); len(v.Findings) != 1 || v.Findings[0].ID != "rank.canceled" || v.Summary != "interrupted" {
			t.Errorf("got %+v", v.Report)
		}
	}
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			h, tcp := stallingHost(t)
			launcher := check(t, h, "-v --json --nproc=2", tcp)
			launcher.awaitDataStage(0)
			launcher.awaitDataStage(1)
			launcher.signal(sig)
			launcher.exits(1).checkReport().fails("rank.canceled")
			launcher.leftNothing(h)
		})
	}
	t.Run("one rank of two", func(t *testing.T) {
		t.Parallel()
		h, tcp := stallingHost(t)
		ranks := byHand(t, []*netns.Host{h, h}, "-v --json", tcp)
		ranks[0].awaitDataStage(0)
		ranks[1].awaitDataStage(1)
		ranks[1].signal(syscall.SIGINT)
		ranks[0].exits(1).checkReport().fails("rank.canceled", 1)
		ranks[1].exits(1, "interrupted").prints()
	})
	t.Run("while joining", func(t *testing.T) {
		t.Parallel()
		p := check(t, nil, "-v --json --rank 0 --master-addr "+jobtest.FreeAddr(t))
		p.says("join: begins")
		p.signal(syscall.SIGINT)
		interrupted(t, p)
	})
	t.Run("while waiting for a node", func(t *testing.T) {
		t.Parallel()
		p := check(t, netns.New(t, 1).Hosts[0], "--json --nnodes 2")
		p.says("waiting for node rank 1")
		p.signal(syscall.SIGINT)
		interrupted(t, p)
	})
}

func TestCheckThatRunsOutOfTimeStillReports(t *testing.T) {
	t.Parallel()
	// On a busy machine the time may run out at an earlier step.
	timedOut := func(t *testing.T, p *process) {
		t.Helper()
		if v := p.exits(1).checkReport(); len(v.Findings) != 1 || !regexp.MustCompile(`timed out|gave up|ran out|--timeout-seconds|within`).MatchString(v.Findings[0].Message) {
			t.Errorf("got %+v", v.Report)
		}
	}
	const flags = "--json --timeout-seconds 2"
	h, tcp := stallingHost(t)
	stalled := check(t, h, flags+" --nproc 2", tcp)
	noNode := check(t, h, flags+" --nnodes 2 --master-port 4001")
	noMaster := check(t, h, flags+" --rank 1 --master-port 4002")
	noRank := check(t, h, flags+" --rank 0 --master-port 4003")
	for _, p := range []*process{stalled, noNode, noMaster, noRank} {
		timedOut(t, p)
	}
	stalled.leftNothing(h)
}

func TestCheckOfAGroupThatDisagrees(t *testing.T) {
	t.Parallel()
	flags := "--json --master-addr " + jobtest.FreeAddr(t) + " --world-size 3 --rank "
	ranks := []*process{check(t, nil, flags+"1"), check(t, nil, flags+"1"), check(t, nil, flags+"0")}
	allExit(1, ranks)
	ranks[2].checkReport().fails("join.duplicate-rank", 1)
}

func TestSettingThatOnlyTheHostsCanRefuse(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	check(t, c.login, "--hosts b,c --nproc 1 --interface absent0", c.ssh).exits(64, `"absent0"`, " has lo, eth0").prints()
}
