package jobtest

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// A Program is what each rank runs, with the arguments of its Job.
type Program func(ctx context.Context, cfg allsum.Config, args []string) error

// Joined makes a Program that joins, runs f, and closes the group.
func Joined(f func(ctx context.Context, g *allsum.Group, args []string) error) Program {
	return func(ctx context.Context, cfg allsum.Config, args []string) error {
		g, err := allsum.Join(ctx, cfg)
		if err != nil {
			return err
		}
		if err = f(ctx, g, args); err != nil {
			g.Abort(err)
		}
		return cmp.Or(err, g.Close())
	}
}

const (
	programVariable = "ALLSUM_TEST_PROGRAM"
	readyLine       = "jobtest: ready"
)

// resumed has an element for each Resume that no Pause has used yet.
var resumed = make(chan struct{}, 1024)

// Serve runs a program and exits, if this process is a rank. TestMain calls it first.
func Serve(programs map[string]Program) {
	name := os.Getenv(programVariable)
	if name == "" {
		return
	}
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			resumed <- struct{}{}
		}
		os.Exit(1) // a rank does not outlive its test
	}()
	Notify(readyLine)
	Pause()
	cfg, err := allsum.FromEnv()
	if err == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
		err = programs[name](context.Background(), cfg, os.Args[1:])
	}
	outcome := OutcomeOf(err)
	if os.Getenv(leaksVariable) != "" {
		outcome.Leaks = leaks()
	}
	_ = json.NewEncoder(os.Stdout).Encode(outcome) // if this fails, the test sees a rank that did not report
	os.Exit(0)
}

// Notify tells the test that this rank has reached a point. See [Rank.Await].
func Notify(line string) { fmt.Println(line) }

// Pause waits until the test calls [Rank.Resume].
func Pause() { <-resumed }

// An Outcome is how a rank ended.
type Outcome struct {
	Reported bool      // false if it crashed or was killed
	Exit     string    // how the process ended, unless with 0
	At       time.Time // when its program returned
	Text     string    // of its error, if any

	// From an *allsum.Error.
	Kind     string
	Culprits []int
	Seq      uint64
	Call     string
	Reason   fault.Reason
	Verdict  string // Text without the words that depend on the reporting rank
	Deadline bool   // the error is a context.DeadlineExceeded

	Leaks []string // with CheckLeaks
}

// OutcomeOf describes a program that has just returned err.
func OutcomeOf(err error) Outcome {
	o := Outcome{Reported: true, At: time.Now(), Deadline: errors.Is(err, context.DeadlineExceeded)}
	if err != nil {
		o.Text = err.Error()
	}
	if e, ok := errors.AsType[*allsum.Error](err); ok {
		o.Kind = e.Err.Error()
		o.Culprits = e.Culprits
		o.Seq, o.Call = e.Seq, e.Call
		o.Verdict = strings.TrimPrefix(e.Error(), fmt.Sprintf("rank %d: ", e.Rank))
	}
	if f, ok := errors.AsType[*fault.Fault](err); ok {
		o.Reason = f.Reason
		o.Verdict = strings.TrimPrefix(o.Verdict, fmt.Sprintf("rank %d's ", f.Caller))
	}
	return o
}

// CheckLeaks is a variable for a Job's Env. With it, each rank lists what the library
// has left behind once its program has returned: goroutines, sockets and shared memory.
const CheckLeaks = leaksVariable + "=1"

const leaksVariable = "ALLSUM_TEST_AUDIT"

func leaks() []string {
	// A goroutine that has signalled its end may not have reached it yet.
	deadline := time.Now().Add(5 * time.Second)
	for {
		found := append(goroutines(), resources()...)
		if len(found) == 0 || time.Now().After(deadline) {
			return found
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func goroutines() []string {
	dump := make([]byte, 128<<10)
	dump = dump[:runtime.Stack(dump, true)]
	var found []string
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		if strings.Contains(stack, "allsum-go/allsum") && !strings.Contains(stack, "jobtest.Serve") {
			found = append(found, stack)
		}
	}
	return found
}

// resources lists open sockets and shared memory. It finds nothing where there is no /proc.
func resources() []string {
	var found []string
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") || strings.Contains(target, "memfd:") {
			found = append(found, target)
		}
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "memfd:") {
			found = append(found, line)
		}
	}
	return found
}
