package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/version"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version [flags]",
		Short: "Show the build, and the libraries that it finds here",
		Long: `Show the build, and the libraries that it finds here.

It looks for those that this host's GPUs and RDMA ports call for, and names one
that crashes or hangs. allsum --version prints the first line, and loads none.

Exit codes: 0 shown, 64 a bad flag.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	library := flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("timeout-seconds", "", "`seconds` that drivers have to answer (default 10)")
	asJSON := flags.Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		given := cli.Reader{Flags: flags}
		patience := cmp.Or(given.Timeout(), 10*time.Second)
		if given.Err != nil {
			return given.Err
		}
		info := version.Collect(cmd.Context(), hostinfo.Options{Library: *library, Timeout: patience})
		if *asJSON {
			return info.WriteJSON(cmd.OutOrStdout())
		}
		return info.WriteText(cmd.OutOrStdout())
	}
	return cmd
}
