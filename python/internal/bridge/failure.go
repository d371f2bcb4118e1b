package bridge

import (
	"errors"
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/engine"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A failure is an error, as Python gets it.
type failure struct {
	Message  string `json:"failure"`
	Culprits []int  `json:"culprits"`
	// Refused says that the request made no sense, and that the job goes on.
	Refused bool `json:"refused"`
}

func fail(err error) Reply { return globalRanks(nil).fail(err) }

// globalRanks has PyTorch's number for each rank of a job. It is nil if the job's own numbers are those.
type globalRanks []int

func (global globalRanks) of(ranks []int) []int {
	numbers := []int{}
	for _, rank := range ranks {
		if global != nil {
			rank = global[rank]
		}
		numbers = append(numbers, rank)
	}
	return lists.Distinct(numbers)
}

// explanation is for a reader who sees the job's own numbers.
func (global globalRanks) explanation() string {
	return fmt.Sprintf("global ranks %.200s count from 0 here", fmt.Sprint([]int(global)))
}

// fail begins the message of a verdict with its culprits and its reason. allsum run and
// allsum explain read them there, in package judge.
func (global globalRanks) fail(err error) Reply {
	f := failure{Message: err.Error(), Culprits: []int{}, Refused: errors.Is(err, coll.ErrArgument) || errors.Is(err, coll.ErrConfig)}
	if e, ok := errors.AsType[*engine.Error](err); ok {
		f.Culprits = append(f.Culprits, global.of(e.Culprits)...)
		f.Message = strings.TrimPrefix(f.Message, fmt.Sprintf("rank %d: ", e.Rank)) // PyTorch says who reports
	}
	if verdict, ok := errors.AsType[*fault.Fault](err); ok {
		if global != nil {
			f.Message = global.explanation() + ": " + f.Message
		}
		f.Message = fmt.Sprintf("%s (%s): %s", atFault(f.Culprits), verdict.Reason, f.Message)
	}
	return reply(f)
}

func atFault(culprits []int) string {
	switch len(culprits) {
	case 0:
		return "it is unclear which rank is at fault"
	case 1:
		return lists.Ranks(culprits) + " is at fault"
	}
	return lists.Ranks(culprits) + " are at fault"
}
