package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/store"
)

// gauges are what a sample holds, and by how much each may rise without being a leak.
var gauges = [...]struct {
	name  string
	slack int
}{
	{"heap KiB", 256}, {"resident KiB", 2048}, {"shared KiB", 256},
	{"file MiB", 64}, // it never shrinks, and so follows the most that was ever in use
	{"mappings", 4}, {"descriptors", 0}, {"goroutines", 0}, {"store keys", 0},
}

// A sample has the largest value of each gauge on any rank.
type sample [len(gauges)]int

func heading() (text string) {
	for _, g := range gauges {
		text += fmt.Sprintf("%13s", g.name)
	}
	return text
}

func (s sample) String() (text string) {
	for _, n := range s {
		text += fmt.Sprintf("%13d", n)
	}
	return text
}

func takeSample(ctx context.Context, g *allsum.Group, client *store.Client) (sample, error) {
	if err := g.Do(ctx, allsum.Barrier()); err != nil { // all have left the round's jobs
		return sample{}, err
	}
	debug.FreeOSMemory()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	keys, err := client.NumKeys(ctx)
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	statm, statmErr := os.ReadFile("/proc/self/statm")
	var virtual, resident int
	_, scanErr := fmt.Sscan(string(statm), &virtual, &resident)
	if err := cmp.Or(err, mapsErr, statmErr, scanErr); err != nil {
		return sample{}, err
	}
	descriptors, _ := filepath.Glob("/proc/self/fd/*") // the pattern is well formed
	shared, file := sharedBytes(descriptors)
	s := sample{
		int(heap.HeapAlloc >> 10), resident * os.Getpagesize() >> 10, shared >> 10, file >> 20,
		bytes.Count(maps, []byte("memfd:")), len(descriptors), runtime.NumGoroutine(), keys,
	}
	err = g.Do(ctx, allsum.AllReduce(s[:], allsum.Max))
	return s, err
}

// sharedBytes returns the bytes of the host's shared memory that have pages, mapped or
// not, and the size of its sparse file.
func sharedBytes(descriptors []string) (used, size int) {
	for _, path := range descriptors {
		var stat syscall.Stat_t
		if target, _ := os.Readlink(path); strings.Contains(target, "memfd:") && syscall.Stat(path, &stat) == nil {
			used += int(stat.Blocks) * 512
			size += int(stat.Size)
		}
	}
	return used, size
}

// checkFlat compares the last quarter of a run with the second. It skips the first, in
// which buffers grow to their sizes. A leak lifts even the lowest late sample above all
// early ones.
func checkFlat(history []sample) error {
	var errs []error
	quarter := len(history) / 4
	for i, g := range gauges {
		var values []int
		for _, s := range history {
			values = append(values, s[i])
		}
		early := slices.Max(values[quarter : 2*quarter])
		late := slices.Min(values[3*quarter:])
		if late > early+g.slack {
			errs = append(errs, fmt.Errorf("%s grew from %d to %d", g.name, early, late))
		}
	}
	return errors.Join(errs...)
}
