package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/bench"
	"github.com/allsum-go/allsum/internal/launch"
)

// placeRanks is like place, with -g and -t. In nccl-tests they put several ranks
// in a process; here each rank is a process, which only a launcher can start.
func (f *benchFlags) placeRanks() (cfg allsum.Config, startedBy string, err error) {
	if cfg, startedBy, err = f.place(); err != nil || f.threads*f.gpus == 1 {
		return cfg, startedBy, err
	}
	several := f.named("ngpus")
	if f.gpus == 1 {
		several = f.named("nthreads")
	}
	if s := f.flag("nproc-per-node"); s.given() {
		f.reject(several, "does not go with %v", s)
	}
	if startedBy != "" && cfg.Size > 1 {
		f.reject(several, "this process is one rank of %d, started by %s: start a process for each GPU, with -g 1", cfg.Size, startedBy)
	}
	return allsum.Config{}, "", f.err
}

// job describes the ranks to start. Any error is a usageError.
func (f *benchFlags) job(opts bench.Options) (launch.Job, error) {
	procs := defaultProcs(opts.Backend != bench.CPU && opts.Buffers != bench.Slice)
	if f.counted {
		procs, f.starting = launch.Procs{N: f.threads * f.gpus}, append(f.starting, "ngpus", "nthreads")
	}
	job, err := f.rankJob(procs, f.shared, "bench", opts.Program)
	if opts.Sample {
		job.Args = append(job.Args, "--percentiles")
	}
	for i := range job.Hosts { // as under mpirun, each slot has that many
		if job.Hosts[i].Slots *= f.threads * f.gpus; job.Hosts[i].Slots > launch.MaxRanksPerNode {
			return job, usageErrorf("-g and a host's slots come to more than %d ranks on a node", launch.MaxRanksPerNode)
		}
	}
	if len(job.Hosts) == 0 {
		job.JoinTimeout = cmp.Or(job.JoinTimeout, f.timeout)
	}
	return job, err
}

// launch starts the ranks, and shows the events that they hand back.
func (f *benchFlags) launch(cmd *cobra.Command, opts bench.Options, out *benchOutput) error {
	job, err := f.job(opts)
	if err != nil {
		return err
	}
	if err := out.checkFiles(); err != nil && job.MayBeFirst(cmd.Context()) {
		return err
	}
	out.noteJob(job)
	out.progress.Set("starting the ranks")
	logs := rankOutput{console: launch.Console{Stderr: out.progress}}
	say := func(text string) { logs.console.Message(cmd.CommandPath() + ": " + text + "\n") }
	for _, warning := range f.warnings {
		say(warning)
	}
	var ending *bench.Ending
	endedRank := 0
	unfinished := map[int][]byte{} // a line that came in pieces
	take := func(o launch.Output) {
		if o.Stream != launch.Stdout {
			logs.take(o)
			return
		}
		text := append(unfinished[o.Rank], o.Text...)
		whole := bytes.LastIndexByte(text, '\n') + 1
		unfinished[o.Rank] = bytes.Clone(text[whole:])
		for line := range bytes.Lines(text[:whole]) {
			var e bench.Event
			switch {
			case json.Unmarshal(line, &e) != nil: // NCCL logs there
				logs.take(launch.Output{Rank: o.Rank, Stream: launch.Stderr, Text: line})
			case e.Ending == nil:
				out.take(e)
			case ending == nil || o.Rank < endedRank:
				ending, endedRank = e.Ending, o.Rank
			}
		}
	}
	outcome := launch.Run(cmd.Context(), job, launch.Hooks{Output: take, Notice: say})

	// Ranks that their launcher stopped know nothing more than that.
	if failure := outcome.Failure; failure != nil && (ending == nil || ending.Code == 0 || failure.Kind != launch.RankFailed) {
		ending = cmp.Or(ending, new(bench.Ending))
		ending.Code, ending.Error, ending.Culprits = max(ending.Code, 1), failure.Message, nil
		if failure.Kind == launch.RankFailed {
			ending.Culprits = []int{failure.Exit.Rank}
		}
		if failure.Code == exitUsage {
			ending.Code = exitUsage
		}
	}
	first := job.NodeRank == 0 || slices.ContainsFunc(outcome.Ranks, func(e launch.Exit) bool { return e.Rank == 0 })
	return out.conclude(*cmp.Or(ending, &bench.Ending{Code: 1, Error: "the ranks ended without a result"}), first)
}
