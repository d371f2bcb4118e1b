package selflaunch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
)

type count struct{ N int }

// feed returns the events and the log that pieces of stdout yield, from ranks 0 and 1 in turn.
func feed(pieces ...string) (events, logged string) {
	var stderr strings.Builder
	r := &reader[count]{log: &Log{Stderr: &stderr, ShowRepeats: true}, unfinished: map[int][]byte{}}
	r.handle = func(rank int, c count) { events += fmt.Sprintf("%d:%d ", rank, c.N) }
	for i, piece := range pieces {
		r.read(launch.Output{Rank: i % 2, Stream: launch.Stdout, Text: []byte(piece)})
	}
	return events, stderr.String()
}

func TestEventsSurviveOtherOutput(t *testing.T) {
	events, logged := feed("hello\n{\"N\":", "{\"N\":2}\n{\"level\":\"info\"}\n", "1}\nnull\n", "{]\n")
	if events != "1:2 0:1 " || logged != "hello\n{\"level\":\"info\"}\nnull\n{]\n" {
		t.Errorf("the events are %q, and the log %q", events, logged)
	}
}

// FuzzReader checks that an event arrives after any other lines, and wherever it is cut.
func FuzzReader(f *testing.F) {
	f.Add("[1] [rank 0] a seq=1\n{\"N\":1}\n{", uint8(3))
	f.Fuzz(func(t *testing.T, before string, cut uint8) {
		const line = "{\"N\":7}\n"
		at := int(cut) % len(line)
		if events, _ := feed(before+"\n"+line[:at], before, line[at:]); !strings.HasSuffix(events, "0:7 ") {
			t.Errorf("the events are %q", events)
		}
	})
}
