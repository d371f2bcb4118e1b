package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// This file runs the schedules for many hosts on the real executor, in network namespaces.

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{"results": jobtest.Joined(checkResults), "fault": jobtest.Joined(withFault)})
	os.Exit(m.Run())
}

// manyHosts is enough for two tiers on the network, whose tier groups differ in size.
const manyHosts = 17

func jobOnHosts(t *testing.T, program string, hosts, perHost int) *jobtest.Job {
	var placement []int
	for rank := range hosts * perHost {
		placement = append(placement, rank%hosts)
	}
	return &jobtest.Job{Program: program, Size: len(placement), Hosts: jobtest.PlaceRanks(t, placement...)}
}

func checkResults(ctx context.Context, g *allsum.Group, _ []string) error {
	var result conformance.Result
	cases := slices.Concat(conformance.Quick(g.Size(), 100), conformance.Quick(g.Size(), 400_000))
	if err := result.Run(ctx, g, conformance.Slices, cases); err != nil {
		return err
	}
	if result.Elements > 0 {
		return fmt.Errorf("wrong: %v", result.Wrong)
	}
	return errors.Join(checkBits(ctx, g, 3), checkBits(ctx, g, 10_000))
}

// checkBits reduces numbers whose sum depends on their order. Each rank has a part of n.
func checkBits(ctx context.Context, g *allsum.Group, n int) error {
	x := make([]float32, n*g.Size())
	for i := range x {
		x[i] = 1 / float32(1+(i+g.Rank()*7919)%1000)
	}
	sum, again, rank0 := slices.Clone(x), slices.Clone(x), slices.Clone(x)
	part, partV := make([]float32, n), make([]float32, n)
	err := g.Do(ctx,
		allsum.AllReduce(sum, allsum.Sum),
		allsum.AllReduce(again, allsum.Sum),
		allsum.BroadcastInto(rank0, sum, 0),
		allsum.ReduceScatter(part, x, allsum.Sum),
		allsum.ReduceScatterV(partV, x, slices.Repeat([]int{n}, g.Size()), allsum.Sum))
	if err == nil && (!slices.Equal(sum, again) || !slices.Equal(sum, rank0) || !slices.Equal(part, partV)) {
		err = fmt.Errorf("with parts of %d elements, the bits differ", n)
	}
	return err
}

func TestResultsOnManyHosts(t *testing.T) {
	for _, shape := range [][2]int{{2, 1}, {manyHosts, 1}, {manyHosts, 2}} {
		t.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(t *testing.T) {
			jobOnHosts(t, "results", shape[0], shape[1]).Run(t)
		})
	}
}

// culprit heads a subtree, so other ranks' data passes through it.
const culprit = 8

// withFault makes the call args[0], in which the culprit has the fault args[1].
func withFault(ctx context.Context, g *allsum.Group, args []string) error {
	call, fault := args[0], args[1]
	n := 1
	patience := 20 * time.Second
	if fault == "late" {
		patience = 2 * time.Second
	}
	if g.Rank() == culprit {
		switch fault {
		case "longer": // so it chooses another algorithm
			n = 1 << 14
		case "late":
			time.Sleep(2 * patience)
		case "dead":
			os.Exit(1)
		}
	}
	part, all := make([]int32, n), make([]int32, n*g.Size())
	calls := map[string]allsum.Call{
		"allreduce":     allsum.AllReduce(part, allsum.Sum),
		"reducescatter": allsum.ReduceScatter(part, all, allsum.Sum),
		"alltoall":      allsum.AllToAll(slices.Clone(all), all),
		"gather":        allsum.Gather(all, part, 0),
		"scatter":       allsum.Scatter(part, all, 0),
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return g.Do(ctx, calls[call], allsum.Barrier())
}

func TestFaultsOnManyHostsNameTheCulprit(t *testing.T) {
	job := jobOnHosts(t, "fault", manyHosts, 1)
	for _, c := range []struct {
		call, fault string
		want        error
	}{
		{"allreduce", "longer", allsum.ErrMismatch},
		{"alltoall", "longer", allsum.ErrMismatch},
		{"gather", "longer", allsum.ErrMismatch},
		{"scatter", "longer", allsum.ErrMismatch},
		{"gather", "late", allsum.ErrTimeout},
		{"reducescatter", "dead", allsum.ErrPeerLost},
	} {
		t.Run(c.call+"/"+c.fault, func(t *testing.T) {
			job.Args, job.Addr = []string{c.call, c.fault}, ""
			for rank, r := range job.StartAll(t) {
				got := r.Wait()
				if rank != culprit && (got.Kind != c.want.Error() || !slices.Equal(got.Culprits, []int{culprit})) {
					t.Errorf("rank %d: %q names %v, want %q and rank %d: %s", rank, got.Kind, got.Culprits, c.want, culprit, got.Text)
				}
			}
		})
	}
}
