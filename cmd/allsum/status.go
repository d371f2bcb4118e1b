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
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/ras"
	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/job/rendezvous"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags]",
		Short: "Ask a running job who is where, in which call, waiting for whom",
		Long: `Ask a running job who is where, in which call, waiting for whom.

With no address, it shows your jobs of allsum run, check and bench that have a
launcher on this host, and the job at the default address. It also asks NCCL's
RAS service on this host (NCCL_RAS_ADDR), about a job that something else
started. It works while a job hangs or is still joining, and does not disturb it.

It names the ranks at fault in a PyTorch job, and in any program that uses the
allsum library. Of other programs it shows the ranks' hosts, pids and states.
A job that has no launcher of yours on this host needs its ALLSUM_TOKEN, if it
has one.

Exit codes: 0 a job was found, 1 none was, 64 a bad flag or variable.`,
		Example: `  allsum status
  allsum status --rank 3
  allsum status --master-addr a
  allsum status --master-port 29501 --watch`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.String("master-addr", "", "the job's master `host` (default $MASTER_ADDR, or 127.0.0.1)")
	flags.String("master-port", "", "`port` on that host (default $MASTER_PORT, or 29500)")
	flags.String("job-id", "", "show only the job with this `id`")
	flags.String("rank", "", "show the stack or the last calls of the rank with this `number` (default: of a culprit)")
	flags.String("timeout-seconds", "", "`seconds` that the store, and each rank, has to answer (default 2)")
	watch := flags.Bool("watch", false, "look again and again, until interrupted")
	flags.String("interval-seconds", "", "with --watch, `seconds` between two looks (default 2)")
	asJSON := flags.Bool("json", false, "print one JSON object, on one line, for each look")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f := &cli.Reader{Flags: flags}
		finder := finderFor(f)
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
			return finder.Watch(ctx, interval, show)
		}
		v := finder.Find(cmd.Context())
		if err := show(v); err != nil || len(v.Jobs) > 0 {
			return err
		}
		return exitCode(1)
	}
	return cmd
}

// finderFor reads where to look. Unless flags say otherwise, the store is the one
// that a rank would use if it were started here.
func finderFor(f *cli.Reader) *status.Finder {
	id := f.Flag("job-id")
	o := status.Observer{JobID: id.Value, Only: id.Given(), Timeout: cmp.Or(f.Timeout(), 2*time.Second)}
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
	return &status.Finder{Store: o, OnlyStore: host != "" || port != 0, RASAddr: ras.Addr()}
}
