package faulttest

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/netns"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

// shrinking starts a job that shrinks after each failure. The held ranks call Shrink only after Resume.
func shrinking(t *testing.T, job *jobtest.Job, held ...int) []*jobtest.Rank {
	t.Helper()
	var all []*jobtest.Rank
	for rank := range job.Size {
		delay := "0"
		if slices.Contains(held, rank) {
			delay = "resume"
		}
		all = append(all, job.StartPaused(t, rank, shrinktest.Delay+"="+delay, "ALLSUM_TOKEN=secret"))
	}
	jobtest.ResumeAll(all...)
	goOn(t, all, lists.UpTo(job.Size)...)
	return all
}

// goOn checks that the next group that works on some ranks is made of them.
func goOn(t *testing.T, all []*jobtest.Rank, want ...int) {
	t.Helper()
	for _, rank := range want {
		if got := all[rank].Await(shrinktest.Running); got != lists.Fold(want) {
			t.Fatalf("rank %d goes on with %s, want %v", rank, got, want)
		}
	}
}

// finishWith is goOn, and then ends those ranks, which must succeed.
func finishWith(t *testing.T, all []*jobtest.Rank, want ...int) {
	t.Helper()
	goOn(t, all, want...)
	signal(all, shrinktest.Finish, want...)
	for _, rank := range want {
		succeed(t, all[rank])
	}
}

// inShrink waits until the ranks have seen a failure, and have had time to call Shrink.
func inShrink(all ...*jobtest.Rank) {
	for _, r := range all {
		r.Await(shrinktest.Shrinking)
	}
	time.Sleep(200 * time.Millisecond)
}

func TestShrinkAfterKill(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for _, dead := range [][]int{{3}, {0}, {0, 5}, {0, 1, 2, 3, 4, 5, 7}} {
			parallel(t, fmt.Sprint(dead), func(t *testing.T) {
				all := shrinking(t, newJob("shrink", 8, transport), dead...)
				signal(all, syscall.SIGKILL, dead...)
				finishWith(t, all, slices.DeleteFunc(lists.UpTo(8), func(rank int) bool { return slices.Contains(dead, rank) })...)
			})
		}
	})
}

// The dead are a majority, and only their closed links show that they are dead.
func TestShrinkAfterTheRanksOfAHostAreKilled(t *testing.T) {
	t.Parallel()
	job := newJob("shrink", 5)
	job.Hosts = jobtest.PlaceRanks(t, 0, 0, 0, 1, 2)
	all := shrinking(t, job, 0, 1, 2)
	signal(all, syscall.SIGKILL, 0, 1, 2)
	finishWith(t, all, 3, 4)
}

func TestShrinkAgainAndAgain(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		all := shrinking(t, newJob("shrink", 4, transport))
		all[1].Signal(syscall.SIGKILL)
		goOn(t, all, 0, 2, 3)
		all[0].Signal(syscall.SIGKILL)
		goOn(t, all, 2, 3)
		all[2].Signal(syscall.SIGKILL)
		finishWith(t, all, 3)
	})
}

// Rank 0 would lead, and rank 4 keeps the others in Shrink.
func TestSecondFailureDuringShrink(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		parallel(t, sig.String(), func(t *testing.T) {
			all := shrinking(t, newJob("shrink", 5, shortSilence), 4)
			all[2].Signal(syscall.SIGKILL)
			inShrink(except(all, 2)...)
			all[0].Signal(sig)
			time.Sleep(200 * time.Millisecond) // for the signal to arrive
			all[4].Resume()
			finishWith(t, all, 1, 3, 4)
			if sig == syscall.SIGSTOP { // all others have ended, so it would be a majority of the living
				all[0].Signal(syscall.SIGCONT)
				verdict(fault.LinkBroken, nil, "shrink", "gone on without it").each(t, ends(t, all[0])...)
			}
		})
	}
}

func TestShrinkLeavesOutAFrozenRank(t *testing.T) {
	t.Parallel()
	all := shrinking(t, newJob("shrink", 4, shortSilence))
	all[0].Signal(syscall.SIGSTOP)
	finishWith(t, all, 1, 2, 3)
	all[0].Signal(syscall.SIGCONT)
	verdict(fault.Silent, ranks(0)).each(t, ends(t, all[0])...)
}

func TestShrinkLeavesOutTheCulpritOfAMismatch(t *testing.T) {
	t.Parallel()
	all := shrinking(t, newJob("shrink", 4))
	all[2].Signal(shrinktest.Mismatch)
	verdict(fault.Mismatch, ranks(2)).each(t, ends(t, all[2])...)
	finishWith(t, all, 0, 1, 3)
}

// Host 0 is cut off from the others. A firewall's resets must not pass for deaths.
func TestShrinkInAPartition(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name               string
		placement, winners []int
	}{
		{"majority", []int{0, 0, 1, 1, 1}, ranks(2, 3, 4)},
		{"tie", []int{1, 0, 0, 1}, ranks(0, 3)},
	} {
		for _, how := range []string{"dropped", "rejected"} {
			parallel(t, c.name+"/"+how, func(t *testing.T) {
				job := newJob("shrink", len(c.placement), shortSilence)
				job.Hosts = jobtest.PlaceRanks(t, c.placement...)
				all := shrinking(t, job)
				near, far := job.Hosts[1], job.Hosts[3]
				if how == "dropped" {
					near.DropFor(2*hangAfter, far)
				} else {
					near.Reject(far, netns.WithReset)
				}
				verdict(fault.LinkBroken, nil, "not among a majority").each(t, ends(t, except(all, c.winners...)...)...)
				finishWith(t, all, c.winners...)
			})
		}
	}
}
