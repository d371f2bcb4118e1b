// Command allsum starts, verifies and measures jobs of many ranks.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/gpu"
	"github.com/allsum-go/allsum/internal/check"
	"github.com/allsum-go/allsum/internal/facts"
	"github.com/allsum-go/allsum/internal/launch"
	"github.com/allsum-go/allsum/internal/version"
)

func commands() []*cobra.Command {
	return []*cobra.Command{
		newBenchCommand(),
		newCheckCommand(),
		newDoctorCommand(),
		newReportCommand(),
		newRunCommand(),
		newStatusCommand(),
		newVersionCommand(),
	}
}

func main() {
	facts.Child()
	check.Child()
	launch.Agent(gpu.Count)
	root := newRootCommand()
	root.SetArgs(arguments())
	os.Exit(execute(context.Background(), root))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "allsum",
		Short:         "Start, verify and measure jobs of many ranks",
		Version:       version.This().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().Bool("version", false, "print the version")
	root.SetVersionTemplate("allsum {{.Version}}\n")
	root.SetGlobalNormalizationFunc(normalizeFlag)
	root.AddCommand(commands()...)
	return root
}

const exitUsage = 64

// An exitCode, returned by a command, is the process's. The command has said
// all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// A usageError is a bad flag, argument or variable. It is printed, and the
// process exits with exitUsage.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// execute runs the command line and returns the exit code. An error from a
// command's RunE that is no exitCode and no usageError is printed, and gives 1.
func execute(ctx context.Context, root *cobra.Command) int {
	accepted := false // cobra's own errors are all about the command line
	root.PersistentPreRun = func(*cobra.Command, []string) { accepted = true }
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	root.PrintErrf("%s: %v\n", cmd.CommandPath(), err)
	if _, ok := errors.AsType[usageError](err); ok || !accepted {
		root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	return 1
}
