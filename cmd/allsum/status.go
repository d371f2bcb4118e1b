package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli/terminal"
	"github.com/allsum-go/allsum/cmd/allsum/internal/status"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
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
		f := &cli.Reader{Flags: flags}
		observer := observerFor(f)
		rank := f.Number(f.Flag("rank"), 0, rendezvous.MaxSize-1, -1)
		interval := max(cmp.Or(f.Seconds(f.Flag("interval-seconds")), 2*time.Second), 100*time.Millisecond)
		if s := f.Flag("interval-seconds"); s.Given() && !*watch {
			f.Reject(s, "needs --watch")
		}
		if f.Err != nil {
			return f.Err
		}
		out := cmd.OutOrStdout()
		show := func(v *status.View) error {
			if *asJSON {
				return json.NewEncoder(out).Encode(v)
			}
			if *watch {
				terminal.StartFrame(out)
			}
			return v.WriteText(out, rank)
		}
		if *watch {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return observer.Watch(ctx, interval, show)
		}
		v := observer.Observe(cmd.Context())
		if err := show(v); err != nil || len(v.Jobs) > 0 {
			return err
		}
		return exitCode(1)
	}
	return cmd
}

// observerFor reads which job to look at. Unless flags say otherwise, that is the job
// that a rank would join if it were started here.
func observerFor(f *cli.Reader) *status.Observer {
	id := f.Flag("job-id")
	o := &status.Observer{JobID: id.Value, Only: id.Given(), Timeout: cmp.Or(f.Timeout(), 2*time.Second)}
	o.Token = os.Getenv(env.TokenVariable)
	host, port := f.Master()
	job, err := env.Read(func(name string) string {
		switch {
		case name == "MASTER_ADDR" && host != "":
			return host
		case name == "MASTER_PORT" && port != 0:
			return fmt.Sprint(port)
		}
		return os.Getenv(name)
	})
	if err != nil && f.Err == nil {
		f.Err = cli.UsageErrorf("%w", err)
	}
	o.Addr = job.Addr
	if !o.Only {
		o.JobID = job.ID
	}
	return o
}
