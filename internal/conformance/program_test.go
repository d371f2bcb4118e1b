package conformance_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random program; each further one takes the next")
	programs  = flag.Uint64("programs", 3, "random programs in each job")
)

// programParts is the length of a random program.
const programParts = 80

// randomPrograms runs args[1] programs, of which the first has the seed args[0].
func randomPrograms(ctx context.Context, g *allsum.Group, args []string) error {
	first, firstErr := strconv.ParseUint(args[0], 10, 64)
	count, countErr := strconv.ParseUint(args[1], 10, 64)
	if err := cmp.Or(firstErr, countErr); err != nil {
		return err
	}
	for seed := first; seed < first+count; seed++ {
		if err := conformance.NewProgram(seed, g.Size(), programParts).Run(ctx, g); err != nil {
			return fmt.Errorf("-seed %d: %w", seed, err)
		}
	}
	return nil
}

func TestRandomPrograms(t *testing.T) {
	args := []string{fmt.Sprint(*firstSeed), fmt.Sprint(*programs)}
	runJob := func(t *testing.T, job jobtest.Job) {
		job.Program, job.Args = "randomPrograms", args
		job.Env = append(job.Env, "ALLSUM_TIMEOUT=1m", jobtest.CheckLeaks)
		for rank, process := range job.StartAll(t) {
			process.Succeeds()
			if leaks := process.Wait().Leaks; len(leaks) > 0 {
				t.Errorf("rank %d left behind %q", rank, leaks)
			}
		}
	}
	for _, size := range []int{1, 2, 5} {
		t.Run(fmt.Sprint("in process/", size), func(t *testing.T) {
			allsumtest.Run(t, size, func(g *allsum.Group) error { return randomPrograms(t.Context(), g, args) })
		})
	}
	for _, size := range []int{3, 8} {
		t.Run(fmt.Sprint("shared memory/", size), func(t *testing.T) {
			if runtime.GOOS != "linux" {
				need.Missing(t, "Linux")
			}
			runJob(t, jobtest.Job{Size: size})
		})
	}
	for _, size := range []int{2, 4} {
		t.Run(fmt.Sprint("TCP/", size), func(t *testing.T) {
			runJob(t, jobtest.Job{Size: size, Env: []string{"ALLSUM_TRANSPORT=tcp"}})
		})
	}
	t.Run("mixed hosts/6", func(t *testing.T) {
		runJob(t, jobtest.Job{Size: 6, Hosts: jobtest.PlaceRanks(t, 0, 1, 0, 1, 2, 0)})
	})
}
