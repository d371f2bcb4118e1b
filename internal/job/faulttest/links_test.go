package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// paused starts a job of the program "pause", and waits until its ranks have joined.
func paused(t *testing.T, job *jobtest.Job) []*jobtest.Rank {
	t.Helper()
	all := job.StartAll(t)
	for _, r := range all {
		r.Await("joined")
	}
	return all
}

func resume(all ...*jobtest.Rank) {
	for _, r := range all {
		r.Resume()
	}
}

func TestResetDataConnectionNamesBothEnds(t *testing.T) {
	t.Parallel()
	job := newJob("pause", 4)
	job.Hosts = jobtest.PlaceRanks(t, 0, 1, 2, 3)
	all := paused(t, job)
	job.Hosts[2].ResetConnections(job.Hosts[0])
	resume(all...)
	verdict(fault.LinkBroken, nil, "rank 0 on a", "rank 2 on c", "both are alive").shared(t, ends(t, all...)...)
}

func broadcastAfterPause(ctx context.Context, g *allsum.Group, _ []string) error {
	jobtest.Notify("joined")
	jobtest.Pause()
	return broadcastFrom(0)(ctx, g)
}

// The call after the resets is a broadcast from rank 0, so ranks 1 and 2 need only their control links to each other.
func TestResetControlLinksAreDialedAgain(t *testing.T) {
	t.Parallel()
	job := newJob("broadcastAfterPause", 6)
	job.Hosts = jobtest.PlaceRanks(t, 0, 1, 2, 3, 4, 5)
	all := paused(t, job)
	b, c := job.Hosts[1], job.Hosts[2]
	for range 3 {
		b.ResetConnections(c)
		eventually(t, "a new link", func() bool { return b.Run("ss", "-Htn", "state", "established", "dst", c.IP) != "" })
	}
	resume(all...)
	succeed(t, all...)
}

// rejectPackets makes hosts reject the packets that come from others and match an expression of nftables.
func rejectPackets(hosts []*netns.Host, match string, with netns.Rejection) {
	for _, h := range hosts {
		h.Run("sysctl", "-qw", "net.ipv4.icmp_ratelimit=0")
		h.Run("nft", fmt.Sprintf("table ip t { chain in { type filter hook input priority 0; iif eth0 %s reject with %s; }; }", match, with))
	}
}

// No third host can tell either side that the other is alive.
func TestHostsThatRejectEachOtherBlameNoRank(t *testing.T) {
	t.Parallel()
	for _, rejection := range []netns.Rejection{netns.WithReset, netns.WithICMP} {
		parallel(t, string(rejection), func(t *testing.T) {
			job := scenarioJob("allreduce", 3, shortSilence)
			job.Hosts = jobtest.PlaceRanks(t, 0, 0, 1)
			all := running(t, job)
			rejectPackets(job.Hosts[1:], "tcp flags & rst == 0", rejection)
			verdict(fault.LinkBroken, nil, " on a", "rank 2 on b", "firewall").each(t, ends(t, all...)...)
		})
	}
}

func TestFirewallThatOpensOnlyTheMasterPort(t *testing.T) {
	t.Parallel()
	for name, firewalls := range map[string]int{"on one host": 1, "on both": 2} {
		parallel(t, name, func(t *testing.T) {
			job := newJob("sum", 2)
			job.Hosts = jobtest.PlaceRanks(t, 0, 1)
			rejectPackets(job.Hosts[2-firewalls:], "tcp flags == syn tcp dport != 29500", netns.WithReset)
			verdict(fault.LinkBroken, nil, "rank 0 on a", "rank 1 on b").each(t, ends(t, job.StartAll(t)...)...)
		})
	}
}

// Ranks 0 and 3 of six have a data connection, and no control link. Once it loses a message,
// they wait for each other, as in a deadlock.
func TestDataConnectionThatLosesItsPackets(t *testing.T) {
	t.Parallel()
	for setting, reason := range map[string]fault.Reason{shortTimeout: fault.Timeout, "ALLSUM_SILENCE=2.5": fault.LinkBroken} {
		parallel(t, setting, func(t *testing.T) {
			job := scenarioJob("ping-pong", 6, setting)
			job.Hosts = jobtest.PlaceRanks(t, 0, 2, 2, 1, 2, 2)
			all := running(t, job)
			job.Hosts[0].DropFor(hangAfter, job.Hosts[3])
			verdict(reason, nil, "rank 0 on a", "rank 3 on b", "its packets").shared(t, ends(t, all...)...)
		})
	}
}

// The kernel resets a dying process's connections if they hold unread data, as a firewall would.
func TestKillOfAStoppedRank(t *testing.T) {
	t.Parallel()
	all := running(t, scenarioJob("idle", 2))
	all[1].Signal(syscall.SIGSTOP)
	time.Sleep(1500 * time.Millisecond) // for a heartbeat
	all[1].Signal(syscall.SIGKILL)
	verdict(fault.Died, ranks(1)).shared(t, ends(t, all[0])...)
}

// TCP repeats a lost packet after about 0.2, 0.6, 1.4, 3 and 6.2 seconds.
func TestOutageShorterThanSilence(t *testing.T) {
	t.Parallel()
	job := newJob("pause", 2, "ALLSUM_SILENCE=5")
	job.Hosts = jobtest.PlaceRanks(t, 0, 1)
	all := paused(t, job)
	job.Hosts[0].DropFor(4400*time.Millisecond, job.Hosts[1])
	time.Sleep(6500 * time.Millisecond)
	resume(all...)
	succeed(t, all...)
}

// recvAfterPause has rank 3 receive a message that rank 0 has sent before.
func recvAfterPause(ctx context.Context, g *allsum.Group, _ []string) error {
	if err := sequence(program(leave).but(send(1, 3), 0), sumOnce)(ctx, g); err != nil {
		return err
	}
	jobtest.Notify("joined")
	jobtest.Pause()
	defer jobtest.Notify("done")
	return program(leave).but(recv(1, 0), 3)(ctx, g)
}

// The monitors of these two ranks reach each other through the others.
func TestReceiptThatIsLostInAnOutage(t *testing.T) {
	t.Parallel()
	job := newJob("recvAfterPause", 6)
	job.Hosts = jobtest.PlaceRanks(t, 0, 2, 2, 1, 2, 2)
	all := paused(t, job)
	job.Hosts[0].DropFor(2800*time.Millisecond, job.Hosts[3])
	resume(all...)
	succeed(t, all...)
}

// Rank 3 receives its message and closes, but rank 0 cannot learn that.
func TestReceiptThatIsLostInAReset(t *testing.T) {
	t.Parallel()
	for name, resetFirst := range map[string]bool{"before it is sent": true, "on its way": false} {
		parallel(t, name, func(t *testing.T) {
			job := newJob("recvAfterPause", 6)
			job.Hosts = jobtest.PlaceRanks(t, 0, 2, 2, 1, 2, 2)
			all := paused(t, job)
			sender, receiver := job.Hosts[0], job.Hosts[3]
			if resetFirst {
				receiver.ResetConnections(sender)
			} else {
				sender.DropFor(hangAfter, receiver)
			}
			all[3].Resume()
			all[3].Await("done")
			if !resetFirst {
				receiver.ResetConnections(sender)
				sender.ResetConnections(receiver)
			}
			time.Sleep(200 * time.Millisecond) // for rank 3's Close to come first
			resume(all[0], all[1], all[2], all[4], all[5])
			verdict(fault.LinkBroken, nil, "rank 0 on a", "rank 3 on b", "both are alive").shared(t, ends(t, all...)...)
		})
	}
}

// Rank 3 offers an address that only it can reach, and that the other hosts have too.
// Only the ranks that it dials see the sign of NAT.
func TestOneRankBehindNAT(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 6)
	job.Hosts = jobtest.PlaceRanks(t, 0, 0, 0, 2, 1, 1)
	for _, h := range job.Hosts[2:5] {
		h.AddInterface("eth1", "172.17.0.2/32")
	}
	var all []*jobtest.Rank
	for rank, name := range []string{"eth0", "eth0", "eth0", "eth1", "eth0", "eth0"} {
		all = append(all, job.StartPaused(t, rank, "ALLSUM_INTERFACE="+name))
	}
	jobtest.ResumeAll(all...)
	for _, o := range ends(t, all...) {
		innocent := slices.ContainsFunc(o.Culprits, func(rank int) bool { return rank != 3 })
		if o.Reason != fault.LinkBroken || innocent || !strings.Contains(o.Text, "rank 3 on c") {
			t.Errorf("%s with culprits %v: %s", o.Reason, o.Culprits, o.Text)
		}
	}
}
