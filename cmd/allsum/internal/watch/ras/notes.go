package ras

import (
	"cmp"
	"fmt"

	"github.com/allsum-go/allsum/internal/lists"
)

// ncclErrors names the values of ncclResult_t that are errors.
var ncclErrors = map[int]string{
	1: "a CUDA error", 2: "a system error", 3: "an internal error", 4: "an invalid argument",
	5: "an invalid use", 6: "an error of the network or of a peer", 8: "a timeout",
}

// trouble says what is wrong with a rank that has the communicator, or returns "".
func (m member) trouble() string {
	if text := cmp.Or(ncclErrors[m.State.InitError], ncclErrors[m.State.AsyncError]); text != "" {
		return "NCCL reports " + text
	}
	if m.State.Aborted {
		return "aborted, as after a timeout or an exception"
	}
	return ""
}

// absence says why a rank is missing.
func (m member) absence() string {
	switch {
	case m.State.Dead:
		return "dead, or silent for a minute"
	case m.State.Unresponsive:
		return "no answer: stopped, dead or unreachable"
	}
	return "left a communicator, as after a timeout or an exception, or still joining it"
}

// notes returns a sentence for each thing that RAS says of some ranks.
func (n numbering) notes(comms []communicator) (sentences []string) {
	var present, missing []member
	for _, c := range comms {
		present = append(present, c.Ranks...)
		missing = append(missing, c.Missing...)
	}
	add := func(members []member, describe func(member) string) {
		texts, alike := lists.GroupBy(members, describe)
		for i, text := range texts {
			if ranks := n.ranks(alike[i]); text != "" && len(ranks) > 0 {
				sentences = append(sentences, fmt.Sprintf("RAS says of %s: %s.", lists.Ranks(ranks), text))
			}
		}
	}
	add(present, member.trouble)
	add(missing, member.absence)
	return sentences
}
