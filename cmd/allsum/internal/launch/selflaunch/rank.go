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

// StartedBy returns what a rank of a [Job] reports as its way of starting. In any
// other process it is empty.
func StartedBy() string { return os.Getenv(launchedVariable) }

// UntilSignal returns a context that INT, TERM or HUP ends. They stay caught,
// since a launcher that sees one rank fail signals the one that has yet to print.
// Only a second Ctrl-C ends the process.
func UntilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		cancel(fmt.Errorf("got %s", unix.SignalName((<-signals).(syscall.Signal))))
		time.Sleep(time.Second) // one Ctrl-C can come by two ways
		signal.Reset(syscall.SIGINT)
	}()
	return ctx
}
