package faulttest

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// running starts a job of one of the endlessJobs, and waits until it is under way.
func running(t *testing.T, job *jobtest.Job) []*jobtest.Rank {
	t.Helper()
	all := job.StartAll(t)
	for _, r := range all {
		r.Await("running")
	}
	return all
}

func signal(all []*jobtest.Rank, sig syscall.Signal, numbers ...int) {
	for _, rank := range numbers {
		all[rank].Signal(sig)
	}
}

func TestKill(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, s := range endlessJobs {
			for _, dead := range ranks(0, 3) {
				parallel(t, fmt.Sprintf("%s/rank %d", s.name, dead), func(t *testing.T) {
					all := running(t, scenarioJob(s.name, 5, transport))
					all[dead].Signal(syscall.SIGKILL)
					verdict(fault.Died, ranks(dead), "peer lost").shared(t, ends(t, except(all, dead)...)...)
				})
			}
		}
	})
}

func TestKillSeveral(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, dead := range [][]int{{0, 1}, {2, 7}, {1, 2, 4, 5, 6, 7, 8}} {
			parallel(t, fmt.Sprint(dead), func(t *testing.T) {
				all := running(t, scenarioJob("allreduce", 9, transport))
				signal(all, syscall.SIGKILL, dead...)
				outcomes := ends(t, except(all, dead...)...)
				for _, o := range outcomes {
					named := o.Culprits // the verdict may come before the last death
					if len(named) == 0 || slices.ContainsFunc(named, func(rank int) bool { return !slices.Contains(dead, rank) }) {
						t.Errorf("culprits are %v, want some of %v", named, dead)
					}
					verdict(fault.Died, named).check(t, o)
				}
				// Ranks 0 and 3 are not neighbors. One may get a verdict from a rank that dies before
				// the other has it. The monitor's tests check on a fake clock that they find each other.
				if len(outcomes) > 2 {
					verdict(fault.Died, outcomes[0].Culprits).shared(t, outcomes...)
				}
			})
		}
	})
}

func TestStop(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, c := range []struct {
			scenario, setting string
			reason            fault.Reason
			stopped           []int
		}{
			{"allreduce", shortTimeout, fault.Timeout, ranks(5)},
			{"allreduce", shortSilence, fault.Silent, ranks(0)},
			{"send and recv", shortTimeout, fault.Timeout, ranks(2)},
			{"split groups", shortSilence, fault.Silent, ranks(4)},
			{"idle", shortSilence, fault.Silent, ranks(7)},
			{"idle", shortSilence, fault.Silent, ranks(1, 2, 4, 5, 6, 7, 8)},
		} {
			parallel(t, fmt.Sprint(c.scenario, "/", c.reason, c.stopped), func(t *testing.T) {
				all := running(t, scenarioJob(c.scenario, 9, transport, c.setting))
				signal(all, syscall.SIGSTOP, c.stopped...)
				ends(t, except(all, c.stopped...)...)
				signal(all, syscall.SIGCONT, c.stopped...) // they too learn the verdict
				verdict(c.reason, c.stopped, "frozen or unreachable").shared(t, ends(t, all...)...)
			})
		}
	})
}

func TestTimeoutTellsLateFromFrozen(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		all := paused(t, newJob("pause", 8, transport, shortTimeout))
		all[5].Signal(syscall.SIGSTOP)
		resume(except(all, 2)...)
		verdict(fault.Timeout, ranks(2, 5), "rank 2 on", "(alive but late", "rank 5 on", "(frozen or unreachable").
			shared(t, ends(t, except(all, 2, 5)...)...)
	})
}

func TestLinkDown(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		scenario, setting string
		reason            fault.Reason
		placement, lost   []int
	}{
		{"allreduce", shortSilence, fault.Silent, []int{0, 0, 1, 1, 2, 2}, ranks(2, 3)},
		{"allreduce", shortTimeout, fault.Timeout, []int{0, 0, 1, 1, 2, 2}, ranks(0, 1)},
		{"send and recv", shortSilence, fault.Silent, []int{0, 1}, ranks(1)},
		{"idle", shortSilence, fault.Silent, []int{0, 1, 1, 0, 1, 1, 1, 1, 1}, ranks(1, 2, 4, 5, 6, 7, 8)},
	} {
		parallel(t, fmt.Sprint(c.scenario, "/", c.reason, c.lost), func(t *testing.T) {
			job := scenarioJob(c.scenario, len(c.placement), c.setting)
			job.Hosts = jobtest.PlaceRanks(t, c.placement...)
			all := running(t, job)
			job.Hosts[c.lost[0]].LinkDown()
			verdict(c.reason, c.lost, "unreachable").shared(t, ends(t, except(all, c.lost...)...)...)
			var cutOff []*jobtest.Rank
			for _, rank := range c.lost {
				cutOff = append(cutOff, all[rank])
			}
			verdict(fault.Silent, c.lost, "eth0 has no link").shared(t, ends(t, cutOff...)...)
		})
	}
}
