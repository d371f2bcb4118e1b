//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allsum-go/allsum"
)

// workerVariable is set for the processes that hold the ranks.
const workerVariable = "ALLSUM_SCALE_WORKER"

// An order is one step, for one process.
type order struct {
	Do                       string
	Process, Processes, Size int
	Addr                     string
}

const (
	join  = "join"
	abort = "abort"
	count = "count"
)

// A report ends a step.
type report struct {
	Sockets, Bytes, Busiest int
	Verdict                 string
}

func work() error {
	var groups []*allsum.Group
	for orders := json.NewDecoder(os.Stdin); ; {
		var o order
		var r report
		err := orders.Decode(&o)
		switch o.Do {
		case join:
			groups, err = joinAll(o)
		case abort:
			r.Verdict, err = abortLast(groups)
		case count:
			r = countSockets()
		}
		if err := cmp.Or(err, json.NewEncoder(os.Stdout).Encode(r)); err != nil {
			return err
		}
	}
}

func joinAll(o order) ([]*allsum.Group, error) {
	first, end := o.Process*o.Size/o.Processes, (o.Process+1)*o.Size/o.Processes
	groups, errs := make([]*allsum.Group, end-first), make([]error, end-first)
	var ranks sync.WaitGroup
	for i := range groups {
		ranks.Go(func() {
			groups[i], errs[i] = allsum.Join(context.Background(), allsum.Config{
				Rank: first + i, Size: o.Size, LocalRank: first + i, Addr: o.Addr, ExternalStore: true, Token: "scale",
			})
		})
	}
	ranks.Wait()
	return groups, cmp.Or(errs...)
}

// abortLast has the job's last rank abort, and returns the verdict once all of these ranks have it.
func abortLast(groups []*allsum.Group) (verdict string, err error) {
	last := groups[0].Size() - 1
	if g := groups[len(groups)-1]; g.Rank() == last {
		g.Abort(errors.New("as planned"))
	}
	for _, g := range groups {
		for g.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		_, text, _ := strings.Cut(g.Err().Error(), ": ") // less the rank that reports
		e, ok := errors.AsType[*allsum.Error](g.Err())
		if verdict = cmp.Or(verdict, text); !ok || text != verdict || !slices.Equal(e.Culprits, []int{last}) {
			return "", fmt.Errorf("a wrong verdict: %w", g.Err())
		}
	}
	return verdict, nil
}
