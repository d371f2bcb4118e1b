package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
)

// The limits of a saved report, in bytes.
const (
	MaxBytes   = 128 << 20 // as UTF-8
	maxDecoded = 192 << 20
	maxText    = 4 << 20 // of one string or number

	// MemoryGoal is what a reader should hold the garbage collector to. Any file
	// can be opened, or refused, within it.
	MemoryGoal = MaxBytes + maxDecoded + 32<<20
)

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", MaxBytes>>20)

// A Saved is the JSON of a report in a schema that this version knows.
type Saved struct {
	Bench bool // allsum bench wrote it, and not allsum check
	data  []byte
}

// Open reads a saved report from a file, or for "-" from stdin. Errors do not name it.
func Open(path string) (Saved, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return Saved{}, withoutPath(err)
		}
		defer file.Close()
	}
	size := int64(4 << 20) // for a pipe
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	return read(file, size)
}

// Parse takes a report in UTF-8 or UTF-16, with or without a byte order mark.
func Parse(data []byte) (Saved, error) { return read(bytes.NewReader(data), int64(len(data))) }

func read(file io.Reader, size int64) (Saved, error) {
	data, err := readText(file, size)
	if err != nil {
		return Saved{}, withoutPath(err)
	}
	s := Saved{data: data}
	switch text := bytes.TrimSpace(s.data); {
	case len(text) == 0:
		return Saved{}, errors.New("it is empty")
	case text[0] != '{':
		return Saved{}, fmt.Errorf("it begins with %s, and is not the JSON that --json or --out FILE.json gives", excerpt(text))
	case !json.Valid(text):
		return Saved{}, s.explain(json.Unmarshal(s.data, new(struct{})))
	}
	// A newer schema may give any other key a new type.
	var version struct {
		Schema *int `json:"schema"`
	}
	if err := Decode(s, &version); err != nil {
		return Saved{}, err
	}
	switch schema := version.Schema; {
	case schema == nil || *schema < 1:
		return Saved{}, fmt.Errorf(`it has no "schema", so it is no report of allsum: %s`, excerpt(s.data))
	case *schema > Schema:
		return Saved{}, fmt.Errorf("it has schema %d, and this allsum reads up to %d: use a newer one", *schema, Schema)
	}
	var head struct {
		Status     Status     `json:"status"`
		Stages     []struct{} `json:"stages"`
		Collective *string    `json:"collective"`
	}
	if err := Decode(s, &head); err != nil {
		return Saved{}, err
	}
	switch s.Bench = head.Collective != nil; {
	case !s.Bench && head.Stages == nil:
		return Saved{}, errors.New(`it has neither "stages" nor "collective", so it is not from allsum check or allsum bench`)
	case head.Status != Passed && head.Status != Failed && (head.Status != Skipped || !s.Bench):
		return Saved{}, fmt.Errorf(`its "status" is %s; want "passed" or "failed"`, excerpt([]byte(head.Status)))
	}
	return s, nil
}

// Decode fills a struct whose fields all have keys, unless that would take too much memory.
func Decode[T any](s Saved, report *T) error {
	weight := weigh(s.data, reflect.TypeFor[T]())
	switch {
	case weight.longest > maxText:
		return fmt.Errorf("it has a value of %d bytes, and the limit is %d MiB", weight.longest, maxText>>20)
	case weight.bytes > maxDecoded:
		return fmt.Errorf("its values would take %d MiB of memory, and the limit is %d MiB", weight.bytes>>20+1, maxDecoded>>20)
	}
	weight.makeRoom(reflect.ValueOf(report).Elem())
	return s.explain(json.Unmarshal(s.data, report))
}

// explain says where the JSON is wrong, and quotes it.
func (s Saved) explain(err error) error {
	line := func(offset int64) int { return 1 + bytes.Count(s.data[:offset], []byte("\n")) }
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(bad.Offset-1, 0)
		switch {
		case bad.Error() == "unexpected end of JSON input":
			return fmt.Errorf("it is cut short, after %q", s.data[max(at-excerptBytes, 0):])
		case json.Valid(s.data[:at]):
			return fmt.Errorf("line %d: there is more after the report: %s", line(at), excerpt(s.data[at:]))
		}
		return fmt.Errorf("line %d: %w, at %s", line(at), err, excerpt(s.data[at:]))
	}
	if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		at := min(bad.Offset, int64(len(s.data)))
		return fmt.Errorf("line %d: %q has the wrong type, in %q", line(at), bad.Field, s.data[max(at-excerptBytes, 0):at])
	}
	if err != nil { // as from an address
		return fmt.Errorf("a value is wrong: %.200s", Plain(err.Error()))
	}
	return nil
}

const excerptBytes = 40

func excerpt(text []byte) string {
	if len(text) > excerptBytes {
		return fmt.Sprintf("%q...", text[:excerptBytes])
	}
	return fmt.Sprintf("%q", text)
}
