// Package recorder reads the record that PyTorch's flight recorder keeps of a rank's last calls.
// The format is private to PyTorch, so any field may be missing.
package recorder

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// A Dump is one rank's record, for one backend.
type Dump struct {
	Groups  map[string]GroupConfig `json:"pg_config"` // by name; Gloo leaves it empty
	Entries []Entry                `json:"entries"`   // the oldest first
}

// A GroupConfig describes a process group.
type GroupConfig struct {
	Description string `json:"desc"`
	Ranks       string `json:"ranks"` // such as "[0, 1, 2]"
}

// Members returns the group's ranks in the order of their numbers within it, or nil.
func (c GroupConfig) Members() (ranks []int) {
	if json.Unmarshal([]byte(c.Ranks), &ranks) != nil || len(ranks) == 0 {
		return nil
	}
	return ranks
}

// An Entry is one call. Calls that NCCL launched together are followed by one more
// entry, which alone says whether they have started or ended.
type Entry struct {
	Group     [2]string `json:"process_group"`  // its name and description
	Name      string    `json:"profiling_name"` // such as "nccl:all_reduce" or "nccl:send 1->2"
	Number    Integer   `json:"collective_seq_id"`
	OpID      Integer   `json:"op_id"` // counts sends and receives too
	P2PNumber Integer   `json:"p2p_seq_id"`
	P2P       bool      `json:"is_p2p"`

	InputSizes  [][]int64 `json:"input_sizes"`
	InputTypes  []string  `json:"input_dtypes"`
	OutputSizes [][]int64 `json:"output_sizes"`
	OutputTypes []string  `json:"output_dtypes"`

	State   string  `json:"state"`   // scheduled, started or completed; under Gloo always scheduled
	Retired bool    `json:"retired"` // it has ended, or PyTorch has given up on it
	Created Integer `json:"time_created_ns"`
	Ended   Integer `json:"time_discovered_completed_ns"`
	Millis  float64 `json:"duration_ms"` // on the GPU, if the group has timing on

	Frames []Frame `json:"frames"` // the innermost first; only in a saved dump
}

// A Frame is one line of the Python stack that made a call.
type Frame struct {
	Name     string  `json:"name"`
	Filename string  `json:"filename"`
	Line     Integer `json:"line"`
}

// An Integer is a number that JSON may also give as a string, or as null.
type Integer int64

// UnmarshalJSON implements json.Unmarshaler.
func (n *Integer) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	value, err := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	*n = Integer(value)
	return err
}
