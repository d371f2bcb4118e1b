package hook

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/recorder"
)

// line writes a note of the group "0" as calls.py does.
func line(number int, what string, count int, peer string) string {
	return fmt.Sprintf("%d\t%d\t%s\tgloo\t0\t%d\t%s\t\ttorch.int32\t[2, 3]\ttrain.py:7", number, number, what, count, peer)
}

func TestNotesAreReadOnceAndOnlyWhileInTheRing(t *testing.T) {
	ring := make([]byte, (1+noteSlots)*noteBytes)
	written := 0
	write := func(notes int) {
		for range notes {
			written++
			copy(ring[(1+written%noteSlots)*noteBytes:], fmt.Sprintf("%-*s", noteBytes, line(written, "allreduce", written, "")))
		}
		binary.LittleEndian.PutUint64(ring, uint64(written))
	}
	reader := noteReader{file: bytes.NewReader(ring)}
	write(3)
	want := judge.Call{Kind: "all_reduce", Type: "int32", Count: 6, Shape: "2 x 3", Site: "train.py:7"}
	if notes, lost := reader.read(); len(notes) != 3 || notes[2].call != want || lost {
		t.Fatalf("read %+v", notes)
	}
	write(noteSlots + 10)
	if notes, lost := reader.read(); len(notes) != noteSlots || notes[0].number != 14 || !lost {
		t.Errorf("read %d notes, from %d", len(notes), notes[0].number)
	}
}

func TestConstantsEqualThoseInPython(t *testing.T) {
	source, _ := python.ReadFile("python/" + judge.HookPackage + "/connection.py")
	for name, value := range map[string]int{"NOTE_BYTES": noteBytes, "NOTE_SLOTS": noteSlots, "STACK_SIGNAL": stackSignal} {
		if want := fmt.Sprintf("\n%s = %d", name, value); !bytes.Contains(source, []byte(want)) {
			t.Errorf("connection.py lacks %q", want)
		}
	}
}

// snapshotOf gives a record a dump of all_reduces with those numbers, and then notes.
func snapshotOf(r *callLog, upToDate bool, dumped []int, lines ...string) (s Snapshot, numbers []uint64) {
	var d recorder.Dump
	for _, n := range dumped {
		number := recorder.Integer(n)
		d.Entries = append(d.Entries, recorder.Entry{Group: [2]string{"0"}, Name: "gloo:all_reduce", Number: number, OpID: number, Retired: true, Created: 1})
	}
	r.addDump("gloo", &d)
	for _, text := range lines {
		n, _ := parseNote(text, 1)
		r.addNotes([]note{n}, false)
	}
	r.fill(&s, upToDate, 100, time.Unix(1, 0))
	for _, h := range s.History {
		for _, e := range h.Entries {
			numbers = append(numbers, e.Number)
		}
	}
	return s, numbers
}

func recordOf(members ...int) *callLog {
	r := newCallLog()
	r.addCreation(creation{Name: "0", Rank: new(0), Members: members})
	return r
}

func TestNotesFillInWhatTheDumpLacks(t *testing.T) {
	r := recordOf(0, 1)
	_, numbers := snapshotOf(r, true, []int{3, 4}, line(1, "allreduce", 1, ""), line(1, "allreduce", 4, ""), line(1, "allreduce", 5, ""))
	if !slices.Equal(numbers, []uint64{1, 3, 4}) {
		t.Errorf("passed on %v: the last note is not confirmed yet", numbers)
	}
	if s, numbers := snapshotOf(r, false, nil); !slices.Equal(numbers, []uint64{5}) || s.Progress[0].Call.Site != "train.py:7" {
		t.Errorf("after the process has died: %v, %+v", numbers, s.Progress)
	}
}

func TestGloosTransfersDoNotCountAsCollectives(t *testing.T) {
	s, numbers := snapshotOf(recordOf(4, 6), false, []int{1}, line(1, "send posted", 1, "1"), line(1, "send awaited", 1, "1"), line(1, "allreduce", 3, ""))
	if !slices.Equal(numbers, []uint64{1, 2}) || !s.Transfers[0].Awaited || s.Transfers[0].Peer != 6 {
		t.Errorf("passed on %v and %+v", numbers, s.Transfers)
	}
	_, numbers = snapshotOf(recordOf(4, 6), false, []int{1}, line(1, "monitored_barrier", 0, ""), line(1, "allreduce", 4, ""))
	if !slices.Equal(numbers, []uint64{1}) {
		t.Errorf("after a monitored barrier, passed on %v", numbers)
	}
}

func TestAWaitWhoseEndMayBeLostIsForgotten(t *testing.T) {
	r := recordOf(0, 1)
	snapshotOf(r, true, nil, line(1, "recv awaited", 1, "1"))
	r.addNotes(nil, true)
	if s, _ := snapshotOf(r, true, nil); s.AwaitsTransfer() {
		t.Errorf("transfers: %+v", s.Transfers)
	}
}

func TestAGroupThatIsMadeAgainHasAnotherKey(t *testing.T) {
	r := recordOf(0, 1)
	r.addCreation(creation{Name: "0", Created: 100})
	before, _ := r.group("0", "gloo", time.Unix(0, 99))
	after, _ := r.group("0", "gloo", time.Unix(0, 101))
	if before == after {
		t.Errorf("both have the key %q", before)
	}
}

const stacks = `Current thread 0x02 (most recent call first):
  File "/tmp/x/_allsum_hook/connection.py", line 1 in serve

Thread 0x03 [loader] (most recent call first):
  File "/src/caf\xe9.py", line 2 in fill

Thread 0x01 (most recent call first):
  File "/src/train.py", line 3 in load
  File "/src/train.py", line 4 in <module>
`

func TestStacks(t *testing.T) {
	crash := stacks + crashMark + ": Segmentation fault\n\n" + strings.Replace(stacks[strings.Index(stacks, "Thread 0x03"):], "Thread", "Current thread", 1)
	for text, want := range map[string]string{
		stacks: "[[train.py:3 in load train.py:4 in <module>] [café.py:2 in fill]]",
		crash:  "[[café.py:2 in fill] [train.py:3 in load train.py:4 in <module>]]",
	} {
		if got := fmt.Sprint(parseStacks(text)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzNotesAndStacks(f *testing.F) {
	f.Add(line(1, "recv awaited", 1, "-1"), stacks)
	f.Add(line(1, "broadcast", 2, "1"), crashMark)
	f.Fuzz(func(t *testing.T, note, text string) {
		s, _ := snapshotOf(recordOf(0, 1), false, []int{1}, note)
		if slices.ContainsFunc(s.Transfers, func(tr judge.Transfer) bool { return tr.Peer < judge.AnyRank || tr.Peer > 1 }) {
			t.Errorf("transfers: %+v", s.Transfers)
		}
		if slices.ContainsFunc(parseStacks(text), func(thread judge.Thread) bool { return len(thread) == 0 }) {
			t.Error("a thread has no frame")
		}
	})
}
