package bench

import (
	"fmt"
	"strconv"
	"time"
)

// An ncclFile is version 3 of nccl-tests' JSON, without the environment, which
// may hold secrets. Its booleans are strings.
type ncclFile struct {
	Version     int          `json:"version"`
	NCCLVersion int          `json:"nccl_version"`
	StartTime   string       `json:"start_time"`
	Args        []string     `json:"args"`
	Config      ncclConfig   `json:"config"`
	Results     []ncclResult `json:"results"`
	OutOfBounds struct {
		Count int  `json:"count"`
		Okay  bool `json:"okay,string"`
	} `json:"out_of_bounds"`
	Average struct {
		Bandwidth float64 `json:"bandwidth"`
		Okay      string  `json:"okay"`
	} `json:"average_bus_bandwidth"`
	Errors  []string `json:"errors"`
	EndTime string   `json:"end_time"`
}

type ncclConfig struct {
	Threads      int      `json:"nthreads"`
	GPUs         int      `json:"ngpus"`
	MinBytes     int      `json:"minimum_bytes"`
	MaxBytes     int      `json:"maximum_bytes"`
	StepFactor   *int     `json:"step_factor,omitempty"`
	StepBytes    *int     `json:"step_bytes,omitempty"`
	Warmups      int      `json:"warmup_iters"`
	Iters        int      `json:"iterations"`
	AggIters     int      `json:"aggregated_iterations"`
	Validation   int      `json:"validation"`
	Graph        int      `json:"graph"`
	Blocking     bool     `json:"blocking_collectives,string"`
	PerIter      bool     `json:"per_iter_timing,string"`
	Skip         int      `json:"per_iter_skip"`
	ParallelInit bool     `json:"parallel_init,string"`
	Devices      []Device `json:"devices"`
}

type ncclResult struct {
	Size           int          `json:"size"`
	Count          int          `json:"count"`
	Type           string       `json:"type"`
	Op             string       `json:"redop"`
	Root           string       `json:"root"`
	OutOfPlace     ncclMeasure  `json:"out_of_place"`
	OutOfPlaceEach *ncclSamples `json:"out_of_place_per_iter,omitempty"`
	InPlace        ncclMeasure  `json:"in_place"`
	InPlaceEach    *ncclSamples `json:"in_place_per_iter,omitempty"`
	Iters          int          `json:"actual_iterations"`
	Experiment     string       `json:"experiment_name"`
}

type ncclMeasure struct {
	Time  float64 `json:"time"`
	AlgBW float64 `json:"alg_bw"`
	BusBW float64 `json:"bus_bw"`
	Wrong *int    `json:"nwrong"`
}

type ncclSamples struct {
	Skipped int `json:"skipped_iterations"`
	*Samples
	Variation float64 `json:"cv_pct"`
}

func (r *Report) ncclFile() *ncclFile {
	p := &r.Plan
	var major, minor, patch int
	_, _ = fmt.Sscanf(r.Setup.Library, "%d.%d.%d", &major, &minor, &patch) // 0 without NCCL
	f := &ncclFile{
		Version: 3, NCCLVersion: major*10000 + minor*100 + patch, Args: r.Args, Results: []ncclResult{},
		Errors: []string{r.Ending.Message()}, StartTime: r.Began.Format(time.DateTime), EndTime: r.Ended.Format(time.DateTime),
		Config: ncclConfig{
			Threads: p.Threads, GPUs: p.GPUs, MinBytes: p.MinBytes, MaxBytes: p.MaxBytes, StepBytes: &p.StepBytes,
			Warmups: p.Warmups, Iters: p.Iters, AggIters: p.AggIters, Validation: p.Checks, Graph: p.Graphs,
			Blocking: p.Blocking != BackToBack, PerIter: p.PerIter, Skip: p.Skip, ParallelInit: true, Devices: append([]Device{}, r.Setup.Devices...),
		},
	}
	if p.StepFactor > 1 {
		f.Config.StepFactor, f.Config.StepBytes = &p.StepFactor, nil
	}
	convert := func(m *Measure) (ncclMeasure, *ncclSamples) {
		plain := ncclMeasure{m.Micros, m.AlgBW, m.BusBW, m.Wrong}
		if !p.PerIter || m.Samples == nil {
			return plain, nil
		}
		return plain, &ncclSamples{p.Skip, m.Samples, m.variation()}
	}
	for _, row := range r.Rows {
		result := ncclResult{Size: row.Size, Count: row.Count, Type: row.Type, Op: row.Op, Root: fmt.Sprintf("%6d", row.Root), Iters: p.Iters}
		result.OutOfPlace, result.OutOfPlaceEach = convert(&row.OutOfPlace)
		result.InPlace, result.InPlaceEach = convert(&row.InPlace)
		f.Results = append(f.Results, result)
	}
	finished := r.Ending.Fault == nil
	f.OutOfBounds.Count = r.Ending.FailedChecks
	f.OutOfBounds.Okay = finished && r.Ending.FailedChecks == 0
	f.Average.Bandwidth = r.Ending.BusBW
	f.Average.Okay = "unchecked"
	if p.MinBW >= 0 {
		f.Average.Okay = strconv.FormatBool(finished && !r.Ending.TooSlow)
	}
	return f
}
