package launch

import (
	"bytes"
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestOverlongControlMessageIsNamed(t *testing.T) {
	const gibibyte = "\xfc\x40\x00\x00\x00" // as gob writes a length
	_, err := newControlReader[event](io.MultiReader(strings.NewReader(gibibyte), zeros{})).next()
	if err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("got %v", err)
	}
}

// FuzzControl checks that a stream of any bytes comes to an end.
func FuzzControl(f *testing.F) {
	var orders, reports bytes.Buffer
	for _, err := range []error{
		gob.NewEncoder(&orders).Encode(request{Assign: &assignment{Job: Job{Args: []string{"a"}}.withDefaults()}}),
		gob.NewEncoder(&reports).Encode(event{Output: &Output{Text: []byte("a\n")}, Outcome: &Outcome{Failure: rankFailed(Exit{Code: 1})}}),
	} {
		if err != nil {
			f.Fatal(err)
		}
	}
	f.Add(orders.Bytes())
	f.Add(reports.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		if n := max(count[request](data), count[event](data)); n > len(data) {
			t.Errorf("%d messages came of %d bytes", n, len(data))
		}
	})
}

func count[M request | event](data []byte) (n int) {
	for c := newControlReader[M](bytes.NewReader(data)); n <= len(data); n++ {
		if _, err := c.next(); err != nil {
			break
		}
	}
	return n
}

// FuzzPump checks that output is shown whole, and the same wherever reads cut it.
func FuzzPump(f *testing.F) {
	f.Add([]byte("a\r\n10%\r99%\n\n\xffb"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		const prefix = "[0]:"
		shown := func(prefix string, step int) (all []byte) {
			p := &outputReader{prefix: prefix, show: func(text []byte) {
				if all = append(all, text...); !endsLine(text) {
					t.Errorf("%q is no whole line", text)
				}
			}}
			for rest := append(bytes.Clone(data), '\n'); len(rest) > 0; rest = rest[min(step, len(rest)):] {
				p.take(rest[:min(step, len(rest))])
			}
			if lines := p.tail.lines(); len(lines) > tailLines || !utf8.ValidString(strings.Join(lines, "")) {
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
			if s.All |= stream; rank < 0 {
				t.Errorf("accepted rank %d", rank)
			}
		}
		if s.All&^(Stdout|Stderr) != 0 {
			t.Errorf("accepted %+v", s)
		}
	})
}
