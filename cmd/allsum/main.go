// Command allsum starts, verifies and measures jobs of many ranks.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allsum-go/allsum/cmd/allsum/internal/check"
	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/selflaunch"
	"github.com/allsum-go/allsum/gpu"
)

func commands() []*cobra.Command {
	return []*cobra.Command{
		newBenchCommand(), newCheckCommand(), newDoctorCommand(), newExplainCommand(),
		newReportCommand(), newRunCommand(), newStatusCommand(), newVersionCommand(),
	}
}

func main() {
	hostinfo.Child()
	check.Child()
	launch.Agent(gpu.Count)
	root := newRootCommand()
	root.SetArgs(arguments())
	os.Exit(execute(context.Background(), root))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "allsum",
		Short: "Start, verify and measure jobs of many ranks",
		Long: `Start, verify and measure jobs of many ranks

Begin with allsum check, which tests this host, or with --hosts a cluster. Flags
take - or _. Every command exits with 64 for a bad flag or variable, and quotes it.

Give all processes of a job the same secret in ALLSUM_TOKEN, so that no other process can join.`,
		Example: `  allsum check --hosts 'node[1-8]' --links
  allsum run --nproc-per-node 8 train.py
  allsum bench all_reduce -b 8 -e 64M -f 2`,
		Version:       thisBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().Bool("version", false, "print the version")
	root.SetVersionTemplate("allsum {{.Version}}\n")
	root.SetGlobalNormalizationFunc(cli.Normalize)
	root.AddCommand(commands()...)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics makes an unknown word after help or completion an error.
// Cobra's own commands would print their help, and exit with 0.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() } // Cobra checks Args only if a command can run
		}
	}
}

const exitUsage = selflaunch.ExitUsage

// An exitCode is the error by which a command sets the exit code of the process.
// Nothing is printed for it: the command has already written its output.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return cli.UsageErrorf("%q is no flag, and this command takes no arguments", args[0])
	}
	return nil
}

// warn shows warnings about flags.
func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrf("%s: %s\n", cmd.CommandPath(), warning)
	}
}

// execute runs the command line and returns the exit code. An error from a
// command's RunE that is no exitCode and no UsageError is printed, and gives 1.
func execute(ctx context.Context, root *cobra.Command) int {
	accepted := false // an error before Cobra has accepted the command line is a usage error
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		accepted = true
		if cmd.Name() == cobra.ShellCompRequestCmd {
			// The help needs backquotes around the name of a flag's value, but completions would print them.
			for _, cmd := range root.Commands() {
				cmd.Flags().VisitAll(func(f *pflag.Flag) { _, f.Usage = pflag.UnquoteUsage(f) })
			}
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	root.PrintErrf("%s: %v\n", cmd.CommandPath(), err)
	if _, ok := errors.AsType[cli.UsageError](err); ok || !accepted {
		root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return 1
}
