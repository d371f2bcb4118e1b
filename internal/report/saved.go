package report

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxBytes is the size of the largest saved report that is read.
const MaxBytes = 512 << 20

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
	if info, err := file.Stat(); err == nil && info.Size() > MaxBytes {
		return Saved{}, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	switch {
	case err != nil:
		return Saved{}, withoutPath(err)
	case len(data) > MaxBytes:
		return Saved{}, errTooLarge
	}
	return Parse(data)
}

// Parse takes a report in UTF-8 or UTF-16, with or without a byte order mark.
func Parse(data []byte) (Saved, error) {
	s := Saved{data: toUTF8(data)}
	switch text := bytes.TrimSpace(s.data); {
	case len(text) == 0:
		return Saved{}, errors.New("it is empty")
	case text[0] != '{':
		return Saved{}, fmt.Errorf("it begins with %s, and is not the JSON that --json or --out FILE.json gives", excerpt(text))
	}
	// A newer schema may give any other key a new type.
	var version struct {
		Schema *int `json:"schema"`
	}
	if err := s.Decode(&version); err != nil {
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
	if err := s.Decode(&head); err != nil {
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

// Decode fills a report. An error says where the JSON is wrong, and quotes it.
func (s Saved) Decode(report any) error {
	err := json.Unmarshal(s.data, report)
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

// toUTF8 undoes what Windows does to a file. JSON begins with ASCII, so a zero
// byte there tells UTF-16 without a mark.
func toUTF8(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		wide := data
		for data = make([]byte, 0, len(wide)/2); len(wide) >= 2; wide = wide[2:] {
			c := rune(order.Uint16(wide))
			if utf16.IsSurrogate(c) && len(wide) >= 4 {
				wide = wide[2:]
				c = utf16.DecodeRune(c, rune(order.Uint16(wide)))
			}
			data = utf8.AppendRune(data, c)
		}
	}
	return bytes.TrimPrefix(data, []byte("\ufeff"))
}
