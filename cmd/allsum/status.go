package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/jobenv"
	"github.com/allsum-go/allsum/internal/rollcall"
	"github.com/allsum-go/allsum/internal/status"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags]",
		Short: "Ask a running job who is where, in which call, waiting for whom",
		Long: `Ask a running job who is where, in which call, waiting for whom.

It works on any program that uses the allsum library, also while that hangs or
is still joining, and does not disturb it. It needs the job's ALLSUM_TOKEN, if
that has one.

Exit codes: 0 a job was found, 1 none was, 64 a bad flag or variable.`,
		Example: `  allsum status --master-addr a
  allsum status --master-port 29501 --watch`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.String("master-addr", "", "the job's master `host` (default $MASTER_ADDR, or 127.0.0.1)")
	flags.String("master-port", "", "`port` on that host (default $MASTER_PORT, or 29500)")
	flags.String("job-id", "", "show only the job with this `id`")
	flags.String("rank", "", "show the last calls of the rank with this `number` (default: of a culprit)")
	flags.String("timeout-seconds", "", "`seconds` that the store, and each rank, has to answer (default 2)")
	watch := flags.Bool("watch", false, "look again and again, until interrupted")
	flags.String("interval-seconds", "", "with --watch, `seconds` between two looks (default 2)")
	asJSON := flags.Bool("json", false, "print one JSON object, on one line, for each look")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f := &launchFlags{settings: settings{flags: flags}}
		observer := f.observer()
		rank := f.number(f.flag("rank"), 0, rollcall.MaxSize-1, -1)
		interval := max(cmp.Or(f.seconds(f.flag("interval-seconds")), 2*time.Second), 100*time.Millisecond)
		if f.err != nil {
			return f.err
		}
		out := cmd.OutOrStdout()
		show := func(v *status.View) error {
			if *asJSON {
				return json.NewEncoder(out).Encode(v)
			}
			if *watch {
				startFrame(out)
			}
			return v.WriteText(out, rank)
		}
		if *watch {
			return watchStatus(cmd.Context(), observer, interval, show)
		}
		v := observer.Look(cmd.Context())
		if err := show(v); err != nil || len(v.Jobs) > 0 {
			return err
		}
		return exitCode(1)
	}
	return cmd
}

// observer reads which job to look at. Where flags do not say, that is the one
// that a rank would join if it were started here.
func (f *launchFlags) observer() *status.Observer {
	id := f.flag("job-id")
	o := &status.Observer{JobID: id.value, Only: id.given(), Patience: cmp.Or(f.seconds(f.flag("timeout-seconds")), 2*time.Second)}
	o.Token = os.Getenv(jobenv.TokenVariable)
	host, port := f.master(f.flag("master-addr"), f.flag("master-port"))
	job, err := jobenv.Read(func(name string) string {
		switch {
		case name == "MASTER_ADDR" && host != "":
			return host
		case name == "MASTER_PORT" && port != 0:
			return fmt.Sprint(port)
		}
		return os.Getenv(name)
	})
	if err != nil && f.err == nil {
		f.err = usageError{err}
	}
	if o.Addr = job.Addr; !o.Only {
		o.JobID = job.ID
	}
	return o
}

func watchStatus(ctx context.Context, o *status.Observer, interval time.Duration, show func(*status.View) error) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	for {
		v := o.Look(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := show(v); err != nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
	}
}

// startFrame clears a terminal, and writes the time.
func startFrame(w io.Writer) {
	before := "\n"
	if file, ok := w.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			before = "\x1b[H\x1b[2J"
		}
	}
	fmt.Fprintf(w, "%s[%s]\n", before, time.Now().Format(time.TimeOnly))
}
