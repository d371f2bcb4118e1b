package selflaunch

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ExitUsage is the exit code of a command, or a rank, with a bad flag or variable.
const ExitUsage = 64

const launchedVariable = "ALLSUM_LAUNCHED_BY"

// StartedBy says, in a rank of a [Job], how the job was started, for its report. In any
// other process it is empty.
func StartedBy() string { return os.Getenv(launchedVariable) }

// UntilSignal returns a context that ends on SIGINT, SIGTERM or SIGHUP. The signals stay
// caught: when one rank fails, a launcher signals all others, and one of them may still
// have to print the result. Only a second Ctrl-C ends the process.
func UntilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		sig := <-signals
		cancel(fmt.Errorf("got %s", unix.SignalName(sig.(syscall.Signal))))
		time.Sleep(time.Second) // one Ctrl-C can arrive twice: from the terminal, and from a launcher
		signal.Reset(syscall.SIGINT)
	}()
	return ctx
}
