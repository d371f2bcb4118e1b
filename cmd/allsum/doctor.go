package main

import (
	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/doctor"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Show this host's GPUs, libraries, interfaces, RDMA ports and limits",
		Long: `Show this host's GPUs, libraries, interfaces, RDMA ports and limits, and what is wrong with them.

It needs no root, and of the network only looks up the host's own name. Run it where the job
runs: in its container, with its variables.

Exit codes: 0 passed, 1 failed, 2 no usable GPU, 64 a bad flag.`,
		Example: `  allsum doctor
  srun -N 4 --ntasks-per-node 1 allsum doctor --json`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	library := flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("timeout-seconds", "", "`seconds` that drivers have to answer (default 40)")
	strict := flags.Bool("strict", false, "fail on warnings too")
	asJSON := flags.Bool("json", false, "print one JSON object")
	redacted := flags.Bool("redact", false, "replace names, addresses and paths, for pasting in public")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		given := cli.Reader{Flags: flags}
		patience := given.Timeout()
		if given.Err != nil {
			return given.Err
		}
		d := doctor.Examine(cmd.Context(), hostinfo.Options{Library: *library, Timeout: patience}, *strict)
		if *redacted {
			d = redact.Value(redact.Here(), d)
		}
		write := d.WriteText
		if *asJSON {
			write = d.WriteJSON
		}
		if err := write(cmd.OutOrStdout()); err != nil {
			return err
		}
		return exitCode(d.ExitCode())
	}
	return cmd
}
