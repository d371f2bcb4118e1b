package faulttest

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/store"
)

// launcherStore serves a store for a job, as torchrun's agent does.
func launcherStore(t *testing.T, job *jobtest.Job) {
	t.Helper()
	server, err := store.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	job.Addr = server.Addr().String()
	job.Env = append(job.Env, "TORCHELASTIC_USE_AGENT_STORE=True")
}

// eachStore runs a test on a store that rank 0 serves, and on a launcher's.
func eachStore(t *testing.T, size int, test func(t *testing.T, job *jobtest.Job)) {
	t.Parallel()
	parallel(t, "own store", func(t *testing.T) { test(t, newJob("sum", size)) })
	parallel(t, "launcher's store", func(t *testing.T) {
		job := newJob("sum", size)
		launcherStore(t, job)
		test(t, job)
	})
}

func pid(r *jobtest.Rank) string { return fmt.Sprintf("pid %d on ", r.PID()) }

func TestMissingRank(t *testing.T) {
	eachStore(t, 4, func(t *testing.T, job *jobtest.Job) {
		job.Env = append(job.Env, "ALLSUM_TIMEOUT=5")
		all := start(t, job, 0, 1, 3)
		verdict(fault.MissingRank, ranks(2), "waiting for rank 2", "3 of 4").shared(t, ends(t, all...)...)
		for _, r := range all {
			logs(t, r, "waiting for rank 2")
		}
	})
}

func TestMissingRankZero(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 3, shortTimeout)
	launcherStore(t, job)
	verdict(fault.MissingRank, ranks(0), "waiting for rank 0").each(t, ends(t, start(t, job, 1, 2)...)...)
}

func TestRanksComeInAnyOrder(t *testing.T) {
	eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
		early := start(t, job, 2, 1)
		logs(t, early[0], "waiting for")
		succeed(t, append(early, job.Start(t, 0))...)
	})
}

func TestDuplicateRank(t *testing.T) {
	for _, duplicate := range ranks(0, 1) {
		want := func(first, second string) want {
			return verdict(fault.DuplicateRank, ranks(duplicate), first, second, "nobody claims rank 2", "LOCAL_RANK")
		}
		t.Run(fmt.Sprintf("rank %d on one host", duplicate), func(t *testing.T) {
			eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
				all := start(t, job, 0, 1, duplicate)
				want(pid(all[duplicate]), pid(all[2])).shared(t, ends(t, all...)...)
			})
		})
		parallel(t, fmt.Sprintf("rank %d on two hosts", duplicate), func(t *testing.T) {
			hosts := jobtest.PlaceRanks(t, 0, 0, 1, 1)
			job := newJob("sum", 3)
			job.Hosts = hosts[:2]
			all := []*jobtest.Rank{job.StartPaused(t, 0), job.StartPaused(t, 1)}
			job.Hosts = hosts[2:]
			all = append(all, job.StartPaused(t, duplicate))
			jobtest.ResumeAll(all...)
			want(pid(all[duplicate])+"a", pid(all[2])+"b").shared(t, ends(t, all...)...)
		})
	}
}

func TestWorldSizeDiffers(t *testing.T) {
	for _, odd := range ranks(0, 2) {
		t.Run(fmt.Sprint("on rank ", odd), func(t *testing.T) {
			eachStore(t, 3, func(t *testing.T, job *jobtest.Job) {
				var all []*jobtest.Rank
				for rank := range 3 {
					size := "WORLD_SIZE=3"
					if rank == odd {
						size = "WORLD_SIZE=8"
					}
					all = append(all, job.StartPaused(t, rank, size))
				}
				jobtest.ResumeAll(all...)
				verdict(fault.SizeMismatch, ranks(odd), fmt.Sprint("world size 8 on rank ", odd), "world size 3").shared(t, ends(t, all...)...)
			})
		})
	}
}

func TestLateRankLearnsTheVerdict(t *testing.T) {
	eachStore(t, 4, func(t *testing.T, job *jobtest.Job) {
		all := []*jobtest.Rank{job.StartPaused(t, 0), job.StartPaused(t, 1), job.StartPaused(t, 2, "WORLD_SIZE=8"), job.StartPaused(t, 3)}
		jobtest.ResumeAll(all[:3]...)
		ends(t, all[1])
		all[3].Resume()
		verdict(fault.SizeMismatch, ranks(2)).shared(t, ends(t, all...)...)
	})
}

func TestSilentListener(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	job := newJob("sum", 3, shortTimeout)
	job.Addr = ln.Addr().String()
	outcomes := ends(t, job.StartAll(t)...)
	held := fmt.Sprintf("port %d is held by", ln.Addr().(*net.TCPAddr).Port)
	verdict(fault.PortInUse, nil, held).check(t, outcomes[0])
	if runtime.GOOS == "linux" {
		verdict(fault.PortInUse, nil, fmt.Sprint("pid ", os.Getpid())).check(t, outcomes[0])
	}
	verdict(fault.NotAStore, nil, job.Addr, "no store").each(t, outcomes[1:]...)
}

func TestStoreOutOfReach(t *testing.T) {
	t.Parallel()
	const drop = "add table inet t; add chain inet t c { type filter hook input priority 0; policy drop; }"
	for _, c := range []struct {
		inject, repair []string // commands for the host of rank 1
		want           want
	}{
		{want: verdict(fault.Refused, ranks(0), "connection refused")},
		{[]string{"nft", drop}, []string{"nft", "flush ruleset"}, verdict(fault.Dropped, nil, "packets are dropped")},
		{
			[]string{"sh", "-c", "echo 127.0.0.1 localhost >/etc/hosts"}, []string{"sh", "-c", "echo 10.77.0.1 a >>/etc/hosts"},
			verdict(fault.Unresolved, nil, "does not resolve"),
		},
	} {
		parallel(t, string(c.want.reason), func(t *testing.T) {
			job := newJob("sum", 2)
			job.Hosts = jobtest.PlaceRanks(t, 0, 1)
			job.Addr = "a:29500"
			if c.inject != nil {
				job.Hosts[1].Run(c.inject...)
			}
			waiting := job.Start(t, 1)
			c.want.says = append(c.want.says, job.Addr)
			c.want.each(t, ends(t, job.Start(t, 1, shortTimeout))...)
			if c.repair != nil {
				job.Hosts[1].Run(c.repair...)
			}
			succeed(t, waiting, job.Start(t, 0))
		})
	}
}

func TestKeysOfAKilledAttempt(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 4)
	launcherStore(t, job)
	old := start(t, job, 0, 1, 2)
	logs(t, old[1], "waiting for rank 3")
	for _, r := range old {
		r.Signal(syscall.SIGKILL)
		r.Wait()
	}
	// If the old join requests counted, these would complete the job, or be duplicates.
	all := start(t, job, 1, 2, 3)
	logs(t, all[0], "waiting for")
	if log := all[0].Stderr(); !strings.Contains(log, "waiting for rank 0") {
		t.Errorf("logged %s, want a wait for rank 0", log)
	}
	succeed(t, append(all, job.Start(t, 0))...)
}

func TestOldJobHoldsThePort(t *testing.T) {
	t.Parallel()
	oldJob := newJob("pause", 2)
	old := oldJob.StartAll(t)
	for _, r := range old {
		r.Await("joined")
	}
	job := newJob("sum", 2, shortTimeout)
	job.Addr = oldJob.Addr
	outcomes := ends(t, job.StartAll(t)...)
	verdict(fault.PortInUse, nil, "is held by").check(t, outcomes[0])
	verdict(fault.MissingRank, ranks(0), "an earlier job").check(t, outcomes[1])
	for _, r := range old {
		r.Resume()
	}
	succeed(t, old...)
}

func TestJobsShareAStore(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 2)
	launcherStore(t, job)
	var all []*jobtest.Rank
	for i := range 6 {
		all = append(all, job.StartPaused(t, i%2, fmt.Sprint("ALLSUM_JOB_ID=", i/2)))
	}
	jobtest.ResumeAll(all...)
	succeed(t, all...)
}

func TestTwentyJobsAtOnce(t *testing.T) {
	t.Parallel()
	var all []*jobtest.Rank
	for range 20 {
		job := newJob("sum", 2, "ALLSUM_TRANSPORT=tcp")
		launcherStore(t, job)
		all = append(all, job.StartPaused(t, 0), job.StartPaused(t, 1))
	}
	jobtest.ResumeAll(all...)
	succeed(t, all...)
}

// A rank that has sent its join request is in the job, whatever happens to it later.
func TestRankLostDuringRendezvous(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		for sig, reason := range map[syscall.Signal]fault.Reason{syscall.SIGKILL: fault.Died, syscall.SIGSTOP: fault.Silent} {
			parallel(t, sig.String(), func(t *testing.T) {
				job := newJob("sum", 4, transport, shortSilence)
				all := start(t, job, 0, 1, 2)
				logs(t, all[1], "waiting for rank 3")
				all[1].Signal(sig)
				if sig == syscall.SIGKILL {
					all[1].Wait()
				}
				verdict(reason, ranks(1)).shared(t, ends(t, all[0], all[2], job.Start(t, 3))...)
			})
		}
	})
}

// Rank 1 hands out its host's shared memory, so after its death rank 2 makes its own.
func TestDeadRankOfTheSameHostIsNotBlamedOnAddresses(t *testing.T) {
	t.Parallel()
	job := newJob("sum", 3, shortSilence)
	job.Hosts = jobtest.PlaceRanks(t, 0, 1, 1)
	all := start(t, job, 0, 1)
	logs(t, all[1], "waiting for rank 2")
	all[1].Signal(syscall.SIGKILL)
	all[1].Wait()
	verdict(fault.Died, ranks(1)).shared(t, ends(t, all[0], job.Start(t, 2))...)
}

func TestRankZeroLostDuringRendezvous(t *testing.T) {
	t.Parallel()
	for sig, reason := range map[syscall.Signal]fault.Reason{syscall.SIGKILL: fault.Refused, syscall.SIGSTOP: fault.Silent} {
		parallel(t, sig.String(), func(t *testing.T) {
			all := start(t, newJob("sum", 3, "ALLSUM_TIMEOUT=6"), 0, 1)
			logs(t, all[1], "waiting for rank 2")
			all[0].Signal(sig)
			verdict(reason, ranks(0), "rank 0").each(t, ends(t, all[1])...)
		})
	}
}
