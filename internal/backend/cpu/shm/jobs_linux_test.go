package shm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// The tests in this file use the heap as programs do, from real processes.

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"manyMappings": jobtest.Joined(useManyArraysInManyGroups),
		"reuse":        jobtest.Joined(allocAndFreeUnderFileLimit),
		"tooLarge":     jobtest.Joined(allocUnderMemoryLimit),
		"tooLargeInProcess": func(ctx context.Context, _ allsum.Config, _ []string) error {
			g, err := engine.Join(ctx, engine.Config{Size: 1}, engine.Options{InProcess: engine.NewInProcessJob(1)})
			if err != nil {
				return err
			}
			return errors.Join(allocTooMuch((*allsum.Group)(g)), g.Close())
		},
	})
	os.Exit(m.Run())
}

func setLimit(resource, bytes int) error {
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: uint64(bytes), Max: uint64(bytes)})
}

// sumIn checks that an Array has only zeros, and then sums it with the peers, who read it in place.
func sumIn(ctx context.Context, g *allsum.Group, a *allsum.Array[byte]) error {
	mem := a.Host()
	if bytes.Count(mem, []byte{0}) != len(mem) {
		return fmt.Errorf("an Array of %d bytes is not zero", len(mem))
	}
	copy(mem, bytes.Repeat([]byte{1}, len(mem)))
	if err := g.Do(ctx, allsum.AllReduce(a, allsum.Sum)); err != nil {
		return err
	}
	if bytes.Count(mem, []byte{byte(g.Size())}) != len(mem) {
		return fmt.Errorf("a wrong sum of %d bytes", len(mem))
	}
	return nil
}

func TestMappingsDoNotGrowWithArraysAndGroups(t *testing.T) {
	t.Parallel()
	(&jobtest.Job{Program: "manyMappings", Size: 2}).Run(t)
}

func useManyArraysInManyGroups(ctx context.Context, g *allsum.Group, _ []string) (err error) {
	arrays := make([]*allsum.Array[byte], 400)
	for i := range arrays {
		if arrays[i], err = allsum.Alloc[byte](g, 32<<10); err != nil {
			return err
		}
	}
	for n := range 55 {
		split, err := g.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		for _, a := range arrays[n*7:][:20] {
			clear(a.Host())
			if err := sumIn(ctx, split, a); err != nil {
				return err
			}
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if n := strings.Count(string(maps), "memfd:allsum"); n > 10 {
		return fmt.Errorf("%d mappings", n)
	}
	return err
}

func TestFreedRangesAreUsedAgain(t *testing.T) {
	t.Parallel()
	for _, what := range []string{"arrays", "groups"} {
		(&jobtest.Job{Program: "reuse", Args: []string{what}, Size: 3, Env: []string{jobtest.CheckLeaks}}).Run(t)
	}
}

// allocAndFreeUnderFileLimit takes many times what the limit allows at once.
func allocAndFreeUnderFileLimit(ctx context.Context, g *allsum.Group, args []string) error {
	if err := setLimit(syscall.RLIMIT_FSIZE, 48<<20); err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(1, 2)) // the same on all ranks
	var live []*allsum.Array[byte]
	for range 100 {
		in, size := g, 1+rng.IntN(1<<20)
		if args[0] == "groups" {
			var err error
			if in, err = g.Split(ctx, 0, 0); err != nil {
				return err
			}
			size = 100
		}
		a, err := allsum.Alloc[byte](in, size)
		if err != nil {
			return err
		}
		err = sumIn(ctx, in, a)
		live = append(live, a)
		if i := rng.IntN(5); i < len(live) {
			err = errors.Join(err, live[i].Free())
			live = slices.Delete(live, i, i+1)
		}
		if in != g {
			err = errors.Join(err, in.Close())
		}
		if err != nil {
			return err
		}
	}
	// Arrays outlive their group, and nobody has written over those that are left.
	err := g.Close()
	for _, a := range live {
		if bytes.Count(a.Host(), []byte{byte(g.Size())}) != a.Len() {
			return errors.New("an Array has changed")
		}
		err = errors.Join(err, a.Free())
	}
	return err
}

func TestAllocPastTheAddressSpaceIsAnError(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]*jobtest.Job{
		"one rank":   {Program: "tooLarge", Size: 1},
		"shm":        {Program: "tooLarge", Size: 2},
		"tcp":        {Program: "tooLarge", Size: 2, Env: []string{"ALLSUM_TRANSPORT=tcp"}},
		"allsumtest": {Program: "tooLargeInProcess", Size: 1},
	} {
		t.Run(name, func(t *testing.T) { job.Run(t) })
	}
}

const headroom = 1 << 30

// allocTooMuch limits the address space to what is in use plus headroom, and asks for more.
func allocTooMuch(g *allsum.Group) error {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages int
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		return err
	}
	if err := setLimit(syscall.RLIMIT_AS, pages*os.Getpagesize()+headroom); err != nil {
		return err
	}
	for size, says := range map[int]string{headroom + 1: "ulimit -v", 1 << 50: "more memory than this host has"} {
		if _, err := allsum.Alloc[byte](g, size); err == nil || !strings.Contains(err.Error(), says) {
			return fmt.Errorf("Alloc of %d bytes: %w", size, err)
		}
	}
	return nil
}

func allocUnderMemoryLimit(ctx context.Context, g *allsum.Group, _ []string) error {
	if err := allocTooMuch(g); err != nil {
		return err
	}
	debug.SetGCPercent(-1) // Free must not count on a collection
	for range 3 {
		a, err := allsum.Alloc[byte](g, headroom*6/10)
		if err != nil {
			return err
		}
		if err := errors.Join(sumIn(ctx, g, a.Slice(0, 1<<20)), a.Free()); err != nil {
			return err
		}
	}
	return nil
}

// The first release allowed this, though its manual did not.
func TestSliceOutlivesFreeInAGroupOfOne(t *testing.T) {
	g, err := allsum.Join(t.Context(), allsum.Config{Size: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	a, err := allsum.Alloc[byte](g, 64<<20)
	if err != nil {
		t.Fatal(err)
	}
	mem := a.Host()
	mem[7] = 7
	if err := a.Free(); err != nil || mem[7] != 7 {
		t.Errorf("Free = %v, and the slice has %d", err, mem[7])
	}
}
