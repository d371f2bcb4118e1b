package main

import (
	"math"
	"slices"
)

// A result is the measurements of one case.
type result struct {
	benchCase
	contenders []contender // the first is allsum
	runs       int
	launches   int // of each series that are wanted

	micros   map[series][]float64 // for a call, in each batch
	launched map[series]int       // how many launches have given those
}

// A series is the batches of one contender that can be compared.
type series struct {
	run       int
	state     state
	size      int
	contender int
}

const allRuns = -1

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// batches returns the times of a series, whose run may be allRuns.
func (r *result) batches(s series) (micros []float64) {
	if s.run != allRuns {
		return r.micros[s]
	}
	for s.run = range r.runs {
		micros = append(micros, r.micros[s]...)
	}
	return micros
}

// A cell compares the median times of allsum and of the fastest peer.
type cell struct {
	ours, theirs float64
	peer         string
}

func (c cell) speedup() float64 { return c.theirs / c.ours }

// cell reports false if any contender has too few batches.
func (r *result) cell(run int, in state, size int) (c cell, ok bool) {
	c.theirs = math.Inf(1)
	for i, who := range r.contenders {
		micros := r.batches(series{run: run, state: in, size: size, contender: i})
		switch {
		case len(micros) < minTurns:
			return cell{}, false
		case i == 0:
			c.ours = median(micros)
		case median(micros) < c.theirs:
			c.theirs = median(micros)
			c.peer = who.name
		}
	}
	return c, true
}

// speedup returns the geometric mean over all sizes. It reports false if one has no cell.
func (r *result) speedup(run int, in state) (mean float64, ok bool) {
	logs := 0.0
	for _, size := range r.sizes {
		c, ok := r.cell(run, in, size)
		if !ok {
			return 0, false
		}
		logs += math.Log(c.speedup())
	}
	return math.Exp(logs / float64(len(r.sizes))), true
}
