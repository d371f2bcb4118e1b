// Package shrinktest is a program for package jobtest, whose ranks shrink after each failure.
// It always names ranks by their numbers in the first group.
package shrinktest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

// What a rank prints.
const (
	Running   = "running "  // a group has made its first call; its ranks follow, as in 0,2-4
	Shrinking = "shrinking" // a call has failed
)

// The signals that a rank obeys.
const (
	Finish   = syscall.SIGUSR1 // close the group, once all of its ranks have had this signal
	Mismatch = syscall.SIGUSR2 // make a call that differs from the others'
)

// Delay is a variable with a rank's wait before each Shrink: a duration, or else until Resume.
const Delay = "ALLSUM_TEST_SHRINK_DELAY"

// A Record describes one call of Shrink.
type Record struct {
	Began, Ended time.Time
	Old          []int // the ranks of the group that failed
	New          []int // nil after an error
}

const recordPrefix = "shrink: "

// Records returns the calls of Shrink from which a rank has returned.
func Records(r *jobtest.Rank) (records []Record) {
	for line := range strings.Lines(r.Stderr()) {
		var record Record
		if text, ok := strings.CutPrefix(line, recordPrefix); ok && json.Unmarshal([]byte(text), &record) == nil {
			records = append(records, record)
		}
	}
	return records
}

type program struct {
	ranks            []int // of the current group
	finish, mismatch chan os.Signal
}

// Program is a [jobtest.Program]. It returns nil, the error of a Shrink, or that of a wrong sum.
func Program(ctx context.Context, cfg allsum.Config, _ []string) error {
	p := &program{ranks: lists.UpTo(cfg.Size), finish: make(chan os.Signal, 1), mismatch: make(chan os.Signal, 1)}
	signal.Notify(p.finish, Finish)
	signal.Notify(p.mismatch, Mismatch)
	g, err := allsum.Join(ctx, cfg)
	for err == nil {
		err = p.sumUntilFinish(ctx, g)
		if _, isVerdict := errors.AsType[*allsum.Error](err); !isVerdict {
			return cmp.Or(err, g.Close())
		}
		g, err = p.shrink(ctx, g)
	}
	return err
}

func (p *program) shrink(ctx context.Context, g *allsum.Group) (*allsum.Group, error) {
	jobtest.Notify(Shrinking)
	delay, err := time.ParseDuration(cmp.Or(os.Getenv(Delay), "0"))
	if err != nil {
		jobtest.Pause()
	}
	time.Sleep(delay)
	record := Record{Began: time.Now(), Old: p.ranks}
	rest, err := g.Shrink(ctx)
	record.Ended = time.Now()
	for _, old := range rest.OldRanks() {
		record.New = append(record.New, p.ranks[old])
	}
	p.ranks = record.New
	text, _ := json.Marshal(record) // JSON can hold all of it
	fmt.Fprintln(os.Stderr, recordPrefix+string(text))
	return rest, err
}

// sumUntilFinish repeats an all-reduce of 64 KiB, and checks each element. The first one
// counts the ranks that may finish.
func (p *program) sumUntilFinish(ctx context.Context, g *allsum.Group) error {
	data := make([]int, 8<<10)
	bits := 0
	for _, rank := range p.ranks {
		bits += 1 << rank
	}
	for step := 1; ; step++ {
		for i := range data {
			data[i] = step << p.ranks[g.Rank()]
		}
		data[0] = len(p.finish)
		if err := g.Do(ctx, allsum.AllReduce(data[len(p.mismatch):], allsum.Sum)); err != nil {
			return err
		}
		if slices.Min(data[1:]) != step*bits || slices.Max(data[1:]) != step*bits {
			return fmt.Errorf("a wrong sum in step %d of ranks %v", step, p.ranks)
		}
		if step == 1 {
			jobtest.Notify(Running + lists.Fold(p.ranks))
		}
		if data[0] == g.Size() {
			return nil
		}
		time.Sleep(time.Millisecond) // many jobs share a few cores
	}
}
