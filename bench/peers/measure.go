package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	batchTime = 10 * time.Millisecond
	// In one launch, the contenders take turns at a size for so long, and at least so often.
	sizeTime = 450 * time.Millisecond
	minTurns = 2
)

// measure makes one run of the table. The cores' state cannot be chosen, so it launches whichever
// cases lack figures for the present one. Once none does, it waits for the other state, for so long in all.
func (t *tools) measure(results []*result, run int, patience time.Duration) error {
	for {
		began := time.Now()
		var progressed, lacksThisState bool
		for _, r := range results {
			if !r.lacks(run, currentState(), r.sizes...) {
				continue
			}
			lacksThisState = true
			before := r.missingLaunches(run)
			if err := t.launch(r, run); err != nil {
				return fmt.Errorf("%s: %w", r.title, err)
			}
			progressed = progressed || r.missingLaunches(run) < before
		}
		if progressed {
			continue
		}
		incomplete := slices.ContainsFunc(results, func(r *result) bool { return r.missingLaunches(run) > 0 })
		if !incomplete || patience <= 0 {
			return nil
		}
		if !lacksThisState {
			stop := busyLoops(2) // as in a launch
			time.Sleep(200 * time.Millisecond)
			stop()
		}
		patience -= time.Since(began)
	}
}

// missingLaunches returns how many are still wanted, summed over a run's series.
func (r *result) missingLaunches(run int) int {
	missing := int(states) * len(r.sizes) * len(r.contenders) * r.launches
	for s, launched := range r.launched {
		if s.run == run {
			missing -= min(launched, r.launches)
		}
	}
	return missing
}

// lacks reports whether some contender needs more launches at one of these sizes.
func (r *result) lacks(run int, in state, sizes ...int) bool {
	for _, size := range sizes {
		for i := range r.contenders {
			if r.launched[series{run: run, state: in, size: size, contender: i}] < r.launches {
				return true
			}
		}
	}
	return false
}

// launch starts all contenders of a case, and adds their times to the result.
func (t *tools) launch(r *result, run int) (err error) {
	var jobs []*job
	defer func() {
		for _, j := range jobs {
			err = errors.Join(err, j.close())
		}
	}()
	for _, who := range r.contenders {
		j, err := t.start(r.benchCase, who)
		if err != nil {
			return err
		}
		jobs = append(jobs, j)
	}
	for _, size := range r.sizes {
		if !r.lacks(run, currentState(), size) {
			continue
		}
		if err := r.takeTurns(jobs, size, run); err != nil {
			return err
		}
	}
	return nil
}

// takeTurns has the jobs run batches in turn. It keeps the time of a batch if the
// cores are in the same state before and after it.
func (r *result) takeTurns(jobs []*job, size, run int) (err error) {
	calls := make([]int, len(jobs))
	for i, j := range jobs {
		if calls[i], err = r.callsInBatch(j, size); err != nil {
			return err
		}
	}
	micros := map[series][]float64{}
	began := time.Now()
	before := currentState()
	for turn := 0; turn < minTurns || time.Since(began) < sizeTime; turn++ {
		for _, i := range rand.Perm(len(jobs)) { // so that none always follows the same other
			took, err := r.batch(jobs[i], size, calls[i])
			if err != nil {
				return err
			}
			after := currentState()
			if after == before {
				key := series{run: run, state: after, size: size, contender: i}
				micros[key] = append(micros[key], took.Seconds()*1e6/float64(calls[i]))
			}
			before = after
			if took > 8*batchTime { // beside busy loops, the first calls may have been lucky
				calls[i] = max(1, calls[i]/4)
			}
		}
	}
	for key, times := range micros {
		r.micros[key] = append(r.micros[key], times...)
		if len(times) >= minTurns {
			r.launched[key]++
		}
	}
	for _, j := range jobs {
		err = errors.Join(err, j.verify(size))
	}
	return err
}

// callsInBatch returns how many calls take about batchTime.
func (c *benchCase) callsInBatch(j *job, size int) (int, error) {
	took, err := c.batch(j, size, 1) // which touches the buffers, and makes the connections
	if err != nil || took > 10*batchTime && size > 1<<20 {
		return 1, err
	}
	for calls := 1; ; calls *= 4 {
		took, err := c.batch(j, size, calls)
		if err != nil {
			return 0, err
		}
		if took > batchTime/6 {
			return max(1, calls*int(batchTime)/int(took)), nil
		}
	}
}

// batch runs one, beside the case's busy loops.
func (c *benchCase) batch(j *job, size, calls int) (time.Duration, error) {
	stop := busyLoops(c.busyLoops)
	defer stop()
	return j.batch(size, calls)
}
