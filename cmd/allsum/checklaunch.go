package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/fault"
	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/mesh"
	"github.com/allsum-go/allsum/internal/report"
)

// A handover is what a rank that check started writes to its launcher.
type handover struct {
	Report *report.Report
	Print  bool // this rank would have printed it
}

func handBack(w io.Writer, r *report.Report, mine bool) error {
	if err := json.NewEncoder(w).Encode(handover{r, mine}); err != nil {
		return err
	}
	return exitCode(r.ExitCode())
}

// After one rank has ended in failure, the others have the same verdict within
// rankGrace, unless they are still waiting to join. Once told to stop, they need
// rankStop to agree on that.
const rankGrace, rankStop = 2 * time.Second, 4 * time.Second

// launch starts the ranks of a check, and prints the report that they hand back.
func (f *checkFlags) launch(cmd *cobra.Command, opts check.Options) error {
	began := time.Now()
	layout, err := f.layout(launch.Procs{GPUs: opts.Backend != check.CPU, CPUs: true, MaxCPUs: 8, Min: 2})
	if err != nil {
		return err
	}
	if len(layout.Hosts) == 0 {
		if _, err := mesh.LocalAddrs(cmp.Or(f.flag("interface").value, os.Getenv("ALLSUM_INTERFACE"))); err != nil {
			return usageError{err}
		}
		layout.JoinTimeout = cmp.Or(layout.JoinTimeout, opts.Timeout)
	}
	if layout.NodeRank <= 0 {
		if err := f.checkFiles(); err != nil {
			return err
		}
	}
	opts.StartedBy = f.startedBy()
	job := launch.Job{Layout: layout, Args: []string{"check"}, Env: rankVariables(opts.StartedBy), Grace: rankGrace, StopTimeout: rankStop}
	for _, name := range f.shared {
		if s := f.flag(name); s.given() {
			job.Args = append(job.Args, s.source+"="+s.value)
		}
	}

	ranks := rankOutput{console: launch.Console{Stderr: cmd.ErrOrStderr()}, verbose: opts.Verbose, stdout: map[int][]byte{}}
	say := func(text string) { ranks.console.Message(cmd.CommandPath() + ": " + text + "\n") }
	for _, warning := range f.warnings {
		say(warning)
	}
	// The ranks keep the time themselves. This is for when all of them are frozen.
	ctx, cancel := context.WithTimeout(cmd.Context(), opts.Timeout+rankGrace+rankStop)
	defer cancel()
	outcome := launch.Run(ctx, job, launch.Hooks{Output: ranks.take, Notice: say})

	h, rank := ranks.handover()
	failure := outcome.Failure
	switch unheard := failure != nil && failure.Kind != launch.Interrupted && (failure.Kind != launch.RankFailed || ranks.stdout[failure.Exit.Rank] == nil); {
	case h.Report == nil && failure == nil:
		return errors.New("the ranks ended without a report")
	case unheard && failure.Code == exitUsage:
		return exitCode(exitUsage) // the rank has said why
	case h.Report == nil || unheard && interrupted(h.Report):
		// The ranks know only that the launcher stopped them.
		var culprits []int
		if failure.Kind == launch.RankFailed {
			culprits = []int{failure.Exit.Rank}
		}
		h.Report, h.Print = check.Unstarted(opts, outcome.Size, time.Since(began), culprits, failure.Hosts, outcome.Summary()), true
	}
	h.Report.Seconds = time.Since(began).Round(time.Millisecond).Seconds()
	switch {
	case !h.Print:
		referToRank0(cmd, h.Report)
		return exitCode(h.Report.ExitCode())
	case rank == 0 || layout.NodeRank == 0:
		return f.deliver(cmd, h.Report, f.files)
	}
	return f.deliver(cmd, h.Report, nil)
}

func interrupted(r *report.Report) bool {
	return len(r.Findings) > 0 && r.Findings[0].ID == string(fault.Canceled)
}

func (f *checkFlags) startedBy() string {
	var given []string
	for _, name := range f.starting {
		if f.flags.Changed(name) {
			given = append(given, "--"+name)
		}
	}
	if len(given) == 0 {
		return "allsum check itself, as no launcher's variables are set"
	}
	return "allsum check itself, for " + strings.Join(given, " ")
}

// rankVariables returns what ranks must be told even on a host that inherits nothing.
func rankVariables(startedBy string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !strings.HasPrefix(entry, "ALLSUM_") && !strings.HasPrefix(entry, "NCCL_")
	})
	return append(env, launchedVariable+"="+startedBy)
}

// rankOutput keeps what ranks hand back, and shows what they log.
type rankOutput struct {
	console launch.Console
	verbose bool
	stdout  map[int][]byte
	last    []byte // the last line shown, without its time and rank
	lastAt  time.Time
}

func (o *rankOutput) take(out launch.Output) {
	if out.Stream == launch.Stdout {
		o.stdout[out.Rank] = append(o.stdout[out.Rank], out.Text...)
		return
	}
	// When all ranks say the same at once, one of them will do.
	gist := out.Text
	if parts := bytes.SplitN(gist, []byte("] "), 3); len(parts) == 3 {
		gist, _, _ = bytes.Cut(parts[2], []byte(" seq="))
	}
	if o.verbose || !bytes.Equal(gist, o.last) || time.Since(o.lastAt) > 5*time.Second {
		o.last, o.lastAt = bytes.Clone(gist), time.Now()
		o.console.Write(out)
	}
}

// handover returns that of the lowest rank that gave one.
func (o *rankOutput) handover() (h handover, rank int) {
	for _, rank := range slices.Sorted(maps.Keys(o.stdout)) {
		if json.Unmarshal(o.stdout[rank], &h) == nil && h.Report != nil {
			return h, rank
		}
	}
	return handover{}, -1
}
