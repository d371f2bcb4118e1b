// Package explain says why a PyTorch job hung or failed, from the logs and the flight
// recorder's dumps that it has left. It collects the facts, and package judge judges them.
package explain

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// An Explanation is the report on a job that has ended. Its Status is Failed if the
// files show a failure, and else Skipped: they cannot show that a job has passed.
type Explanation struct {
	*report.Job
	Named bool // the report names the cause, and not only its effects
}

// evidence is what the files say.
type evidence struct {
	job       judge.Job // it gets the dumps at once, and the logs when all are read
	dumps     map[dumpID]bool
	dumped    []bool // by rank, once all files are read
	processes []process

	restarts  int
	verdict   *report.Finding   // see logs.Log
	warned    []*report.Finding // see logs.Log
	scheduler string            // see logs.Log
	caught    bool              // see logs.Log
	folded    bool              // see logs.Log
	unread    []string          // files, each with the reason
	unplaced  []failure
}

func newEvidence() *evidence { return &evidence{dumps: map[dumpID]bool{}} }

// Paths explains the job whose files and folders these are. It returns an error only
// for a path that cannot be opened, or that names a file of a foreign format.
func Paths(paths []string, stdin io.Reader) (Explanation, error) {
	e := newEvidence()
	var done []string
	for _, path := range paths {
		if slices.Contains(done, filepath.Clean(path)) {
			continue
		}
		done = append(done, filepath.Clean(path))
		if err := e.readPath(path, stdin); err != nil {
			return Explanation{}, fmt.Errorf("%q: %w", path, err)
		}
	}
	e.addLogs()
	return e.explain(), nil
}

// growTo makes the job have at least so many ranks.
func (e *evidence) growTo(size int) {
	if missing := size - len(e.job.Ranks); missing > 0 {
		e.job.Ranks = append(e.job.Ranks, make([]judge.Rank, missing)...)
	}
}
