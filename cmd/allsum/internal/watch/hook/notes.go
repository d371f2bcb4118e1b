package hook

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// The ring of notes, as connection.py writes it.
const (
	noteBytes = 256
	noteSlots = 16384
)

// A note is what the hook says of one call that Python code has made.
type note struct {
	at             time.Time
	method         string // of ProcessGroup
	state          string // of a send or a receive: posted, awaited, ended or failed
	backend, group string
	// number is a transfer's Number. For a collective it is the backend's own count,
	// which under Gloo includes sends and receives.
	number     uint64
	collective uint64 // its number in the group; the callLog works it out
	peer       string // or the root; within the group
	detail     string // the operator, or the tag
	call       judge.Call
}

// A noteReader reads each note of a ring once.
type noteReader struct {
	file io.ReaderAt
	last uint64
}

// read returns the notes that are new, and reports whether any were lost before them.
func (r *noteReader) read() (notes []note, lost bool) {
	var slot [noteBytes]byte
	if _, err := r.file.ReadAt(slot[:8], 0); err != nil {
		return nil, false
	}
	last := binary.LittleEndian.Uint64(slot[:8])
	first := max(r.last, max(last, noteSlots)-noteSlots) + 1
	for number := first; number <= last && number >= first; number++ {
		if _, err := r.file.ReadAt(slot[:], int64(1+number%noteSlots)*noteBytes); err != nil {
			break
		}
		if n, ok := parseNote(string(slot[:]), number); ok {
			notes = append(notes, n)
		}
	}
	lost = last > r.last && uint64(len(notes)) < last-r.last
	r.last = max(r.last, last) // two threads may write their numbers out of order
	return notes, lost
}

// parseNote reads a slot. It reports false if that does not hold the whole note with that number.
func parseNote(slot string, want uint64) (n note, ok bool) {
	fields := strings.SplitN(strings.TrimRight(slot, " "), "\t", 11)
	if len(fields) != 11 || fields[0] != strconv.FormatUint(want, 10) {
		return note{}, false
	}
	nanoseconds, timeErr := strconv.ParseInt(fields[1], 10, 64)
	number, numberErr := strconv.ParseUint(fields[5], 10, 64)
	n = note{at: time.Unix(0, nanoseconds), backend: fields[3], group: fields[4], number: number, peer: fields[6], detail: fields[7]}
	n.method, n.state, _ = strings.Cut(fields[2], " ")
	n.call = judge.Call{Kind: recorder.Kind(n.method), Site: fields[10]}

	var sizes []int64
	if json.Unmarshal([]byte(fields[9]), &sizes) == nil {
		count, shape := recorder.Shape(sizes)
		n.call.Shape = shape
		if count > 0 {
			n.call.Type = strings.TrimPrefix(fields[8], "torch.")
		}
		if n.hasEqualSizes() {
			n.call.Count = count
		}
	}
	if n.call.Kind == "reduce_scatter" && n.backend == "gloo" {
		n.call.Kind = "" // Gloo does it by other collectives, and its record names those
	}
	return n, timeErr == nil && numberErr == nil
}

// hasEqualSizes reports whether the other ranks must give a tensor of the same size.
func (n *note) hasEqualSizes() bool {
	takesUnevenList := n.method == "reduce_scatter" || n.method == "allgather" && n.backend == "nccl"
	return n.state != "" || recorder.EqualSizes(n.call.Kind) && !takesUnevenList
}
