package jobtest

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"

	"github.com/allsum-go/allsum"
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
	Say(readyLine)
	Hear()
	cfg, err := allsum.FromEnv()
	if err == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
		err = programs[name](context.Background(), cfg, os.Args[1:])
	}
	outcome := OutcomeOf(err)
	if os.Getenv(leaksVariable) != "" {
		outcome.Leftovers = leaks()
	}
	line, _ := json.Marshal(outcome) // it holds nothing that JSON cannot
	fmt.Printf("%s\n", line)
	os.Exit(0)
}

// Notify tells the test that this rank has reached a point. See [Rank.Await].
func Say(line string) { fmt.Println(line) }

// Pause waits until the test calls [Rank.Resume].
func Hear() { <-resumed }
