package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

// copyRate returns the GB/s at which so many threads together copy 64 MiB each.
// No collective on that much data can move its bytes faster.
func copyRate(threads int) float64 {
	const size, turns = 64 << 20, 8
	var ready, done sync.WaitGroup
	ready.Add(threads)
	rates := make([]float64, threads)
	for i := range rates {
		done.Go(func() {
			dst, src := bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)
			ready.Done()
			ready.Wait()
			began := time.Now()
			for range turns {
				copy(dst, src)
			}
			rates[i] = size * turns / float64(time.Since(began))
		})
	}
	done.Wait()
	return slices.Min(rates) * float64(threads)
}

// memoryRates has the samples of copyRate for one thread, and for two.
type memoryRates [2][]float64

func (m *memoryRates) sample() {
	for i := range m {
		m[i] = append(m[i], copyRate(i+1))
	}
}

func (m *memoryRates) print(w io.Writer) {
	fmt.Fprintf(w, "\nOne thread copies memory at %.1f GB/s, and two at %.1f.\n", median(m[0]), median(m[1]))
}
