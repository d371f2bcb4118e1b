package selflaunch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch"
)

type count struct{ N int }

// heard returns the news and the log that come of pieces of stdout, from ranks 0 and 1 in turn.
func heard(pieces ...string) (news, logged string) {
	var stderr strings.Builder
	r := &reader[count]{log: &Log{Stderr: &stderr, Repeats: true}, unfinished: map[int][]byte{}}
	r.take = func(rank int, c count) { news += fmt.Sprintf("%d:%d ", rank, c.N) }
	for i, piece := range pieces {
		r.read(launch.Output{Rank: i % 2, Stream: launch.Stdout, Text: []byte(piece)})
	}
	return news, stderr.String()
}

func TestNewsSurvivesOtherOutput(t *testing.T) {
	news, logged := heard("hello\n{\"N\":", "{\"N\":2}\n{\"level\":\"info\"}\n", "1}\nnull\n", "{]\n")
	if news != "1:2 0:1 " || logged != "hello\n{\"level\":\"info\"}\nnull\n{]\n" {
		t.Errorf("the news is %q, and the log %q", news, logged)
	}
}

// FuzzReader checks that news is heard after any lines, and wherever it is cut.
func FuzzReader(f *testing.F) {
	f.Add("[1] [rank 0] a seq=1\n{\"N\":1}\n{", uint8(3))
	f.Fuzz(func(t *testing.T, before string, cut uint8) {
		const line = "{\"N\":7}\n"
		at := int(cut) % len(line)
		if news, _ := heard(before+"\n"+line[:at], before, line[at:]); !strings.HasSuffix(news, "0:7 ") {
			t.Errorf("the news is %q", news)
		}
	})
}
