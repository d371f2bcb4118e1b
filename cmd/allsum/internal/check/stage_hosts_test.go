package check

import (
	"testing"
)

func TestBackendChoice(t *testing.T) {
	for _, c := range []struct {
		asked        string
		hasGPU       bool
		requiredGPUs int
		want         string
	}{
		{Auto, false, 0, CPU}, {Auto, true, 0, NCCL}, {Auto, false, 1, NCCL}, {CPU, true, 0, CPU}, {NCCL, false, 0, NCCL},
	} {
		b := judged(func(rank int, setup *rankSetup) {
			setup.Options.Backend = c.asked
			if rank == 1 {
				setup.HasGPU = c.hasGPU
				setup.Options.Require.GPUs = c.requiredGPUs
			}
		}, 0, 1)
		if b.Backend != c.want {
			t.Errorf("%+v gives %s", c, b.Backend)
		}
	}
}

func TestDifferentFlags(t *testing.T) {
	odd := func(rank int, setup *rankSetup) {
		if rank == 0 {
			setup.Options.Backend = CPU
		}
	}
	wantReport(t, judged(odd, 0, 1, 1).finish(0), 1, "job.different-flags[0][a]")
	wantReport(t, judged(odd, 0, 1).finish(0), 1, "job.different-flags[][]")
}

// --min-gbit does not apply to the links between the GPUs of a host.
func TestOneHostCannotMeetMinGbit(t *testing.T) {
	b := judged(func(_ int, setup *rankSetup) {
		setup.Options.Backend = NCCL
		setup.Options.Links = Links{Measure: true, MinGbit: Floors{Each: 10}}
	}, 0, 0)
	wantReport(t, b.finish(0), 1, "require.hosts[][]")
}
