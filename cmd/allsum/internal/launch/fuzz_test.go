package launch

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/allsum-go/allsum/internal/wire"
)

// FuzzAssignment checks that any bytes from the user reach the agent unchanged.
func FuzzAssignment(f *testing.F) {
	f.Add("a \xff\"\\\n\ufffd")
	f.Fuzz(func(t *testing.T, s string) {
		job := Job{Program: s, Args: []string{s, ""}, Env: []string{s}, Role: s, Logs: Logs{Dir: s, Prefix: s}, Layout: Layout{ID: s}}
		sent := assignment{Job: job, Host: s, Dir: s}
		line, err := wire.EncodeLine(sent.quoted())
		if err != nil {
			t.Fatal(err)
		}
		received, err := wire.DecodeLine[assignment](line)
		if diff := cmp.Diff(sent, received.unquoted()); err != nil || diff != "" {
			t.Errorf("error %v; -sent +received:\n%s", err, diff)
		}
	})
}

// FuzzOutputReader checks that output is shown whole, and the same wherever reads cut it.
func FuzzOutputReader(f *testing.F) {
	f.Add([]byte("a\r\n10%\r99%\n\n\xffb"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		const prefix = "[0]:"
		shown := func(prefix string, step int) (all []byte) {
			reader := &outputReader{prefix: prefix, show: func(text []byte) {
				all = append(all, text...)
				if !endsLine(text) {
					t.Errorf("%q is no whole line", text)
				}
			}}
			for piece := range slices.Chunk(append(bytes.Clone(data), '\n'), step) {
				reader.process(piece)
			}
			if lines := reader.tail.lines(); len(lines) > shownLines || !utf8.ValidString(strings.Join(lines, "")) {
				t.Errorf("the last lines are %q", lines)
			}
			return all
		}
		if plain := shown("", int(step)+1); string(plain) != string(data)+"\n" {
			t.Errorf("shown as %q", plain)
		}
		if cut, whole := shown(prefix, int(step)+1), shown(prefix, len(data)+1); !bytes.Equal(cut, whole) {
			t.Errorf("shown as %q, and in one piece as %q", cut, whole)
		}
	})
}

func FuzzErrorFile(f *testing.F) {
	f.Add([]byte(`{"message": {"message": "ValueError: bad"}}`))
	f.Add([]byte(`{"message": "a` + strings.Repeat("é", maxErrorMessage) + `"}`))
	path := filepath.Join(f.TempDir(), "error.json")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if text := readErrorFile(path); len(text) > maxErrorMessage || !utf8.ValidString(text) {
			t.Errorf("got %q", text)
		}
	})
}

func FuzzParseStreams(f *testing.F) {
	f.Add("3")
	f.Add("0:1, 1:2")
	f.Fuzz(func(t *testing.T, text string) {
		s, _ := ParseStreams(text)
		for rank, stream := range s.PerRank {
			s.All |= stream
			if rank < 0 {
				t.Errorf("accepted rank %d", rank)
			}
		}
		if s.All&^(Stdout|Stderr) != 0 {
			t.Errorf("accepted %+v", s)
		}
	})
}
