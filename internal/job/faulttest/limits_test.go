package faulttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// limitVariable holds the name and value of a limit that a rank sets on itself.
const limitVariable = "RANK_LIMIT"

// limited joins under a limit, and then needs connections to all ranks and a large Array.
// With the argument "recv", rank 0 only receives and the others only send to it.
func limited(ctx context.Context, cfg allsum.Config, args []string) error {
	name, text, _ := strings.Cut(os.Getenv(limitVariable), " ")
	value, _ := strconv.ParseUint(text, 10, 64)
	if name == "memory" { // on top of what the runtime has reserved
		statm, err := os.ReadFile("/proc/self/statm")
		if err != nil {
			return err
		}
		pages, _ := strconv.ParseUint(strings.Fields(string(statm))[0], 10, 64)
		value += pages * uint64(os.Getpagesize())
	}
	resources := map[string]int{"files": syscall.RLIMIT_NOFILE, "memory": syscall.RLIMIT_AS, "size": syscall.RLIMIT_FSIZE}
	if resource, ok := resources[name]; ok {
		if err := syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: value}); err != nil {
			return err
		}
	}
	return jobtest.Joined(func(ctx context.Context, g *allsum.Group, _ []string) error {
		switch name {
		case "memory":
			if _, err := allsum.Alloc[uint8](g, 1<<30); err != nil {
				g.Abort(err)
			}
		case "leak":
			defer leakDescriptors()()
		}
		var calls []allsum.Call
		for rank := range g.Size() {
			if args[0] != "recv" || rank == 0 && g.Rank() != 0 {
				calls = append(calls, allsum.Send(floats(1), rank))
			}
			if args[0] != "recv" || rank != 0 && g.Rank() == 0 {
				calls = append(calls, allsum.Recv(floats(1), rank))
			}
		}
		return g.Do(ctx, append(calls, allsum.Barrier())...)
	})(ctx, cfg, args)
}

// leakDescriptors takes all free descriptors, as a program with a leak does.
func leakDescriptors() (release func()) {
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 200, Max: 200}) // without it, this only takes longer
	var files []*os.File
	for {
		f, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			break
		}
		files = append(files, f)
	}
	return func() {
		for _, f := range files {
			f.Close()
		}
	}
}

// underLimit starts a job in which some ranks have a limit.
func underLimit(t *testing.T, job *jobtest.Job, pattern, limit string, limitedRanks ...int) []*jobtest.Rank {
	t.Helper()
	all := pausedUnderLimit(t, job, pattern, limit, limitedRanks...)
	jobtest.ResumeAll(all...)
	return all
}

func pausedUnderLimit(t *testing.T, job *jobtest.Job, pattern, limit string, limitedRanks ...int) []*jobtest.Rank {
	t.Helper()
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	job.Args = []string{pattern}
	limits := map[int]string{}
	for _, rank := range limitedRanks {
		limits[rank] = limit
	}
	var all []*jobtest.Rank
	for rank := range job.Size {
		all = append(all, job.StartPaused(t, rank, limitVariable+"="+limits[rank]))
	}
	return all
}

func TestFewDescriptors(t *testing.T) {
	eachTransport(t, func(t *testing.T, transport string) {
		parallel(t, "enough", func(t *testing.T) {
			succeed(t, underLimit(t, newJob("limited", 6, transport), "all", "files 64", 0, 1, 2, 3, 4, 5)...)
		})
		for _, rank := range ranks(0, 4) {
			parallel(t, fmt.Sprint("too few on rank ", rank), func(t *testing.T) {
				// That rank starts last, since it waits only a few seconds to tell the others.
				all := pausedUnderLimit(t, newJob("limited", 6, transport), "all", "files 16", rank)
				jobtest.ResumeAll(except(all, rank)...)
				for _, r := range except(all, rank) {
					logs(t, r, "waiting for")
				}
				jobtest.ResumeAll(all[rank])
				verdict(fault.Failed, ranks(rank), "limit of 16", "needs", "ulimit -n").shared(t, ends(t, all...)...)
			})
		}
	})
}

func TestDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"all", "recv"} { // the rank at fault dials, or only accepts
		parallel(t, pattern, func(t *testing.T) {
			all := underLimit(t, newJob("limited", 3, "ALLSUM_TRANSPORT=tcp"), pattern, "leak", 0)
			verdict(fault.Failed, ranks(0), "limit of 200", "ulimit -n").shared(t, ends(t, all...)...)
		})
	}
}

func TestSmallAddressSpace(t *testing.T) {
	t.Parallel()
	all := underLimit(t, newJob("limited", 3), "all", fmt.Sprint("memory ", 900<<20), 1)
	verdict(fault.Aborted, ranks(1), "1073741824 bytes", "ulimit -v").shared(t, ends(t, all...)...)
}

func TestSmallFileSize(t *testing.T) {
	t.Parallel()
	parallel(t, "no room for any shared memory", func(t *testing.T) {
		all := underLimit(t, newJob("limited", 3), "all", "size 0", 0, 1, 2)
		succeed(t, all...)
		logs(t, all[0], "no shared memory")
	})
	parallel(t, "no room for the group's", func(t *testing.T) {
		outcomes := ends(t, underLimit(t, newJob("limited", 3), "all", "size 1000000", 0, 1, 2)...)
		verdict(fault.Failed, outcomes[0].Culprits, "bytes of shared memory", "ulimit -f").shared(t, outcomes...)
	})
}
