package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/internal/launch"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] PROGRAM [ARGS...]",
		Short: "Start the ranks of any program, as torchrun does",
		Long: `Start the ranks of any program, with torchrun's flags and variables.

A PROGRAM that ends in .py runs under Python, and any other directly. The first
failure ends the ranks on all nodes, and allsum exits with its code.

Flags take - or _. torchrun's take their defaults from variables such as
PET_NPROC_PER_NODE.`,
		Example: `  allsum run --nproc-per-node 8 train.py --epochs 3
  allsum run --nnodes 2 --node-rank 1 --master-addr a --nproc-per-node gpu ./train
  allsum run --hosts a,b[1-4] --nproc-per-node gpu ./train`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SetInterspersed(false)
	flags := addRunFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := flags.job(args)
		if err != nil {
			return err
		}
		console := &launch.Console{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
		say := func(text string) { console.Message("allsum run: " + text + "\n") }
		for _, warning := range flags.warnings {
			say(warning)
		}
		outcome := launch.Run(cmd.Context(), job, launch.Hooks{Stdin: os.Stdin, Output: console.Write, Notice: say})
		if outcome.Failure != nil {
			say(outcome.Summary())
		}
		return exitCode(outcome.ExitCode())
	}
	return cmd
}
