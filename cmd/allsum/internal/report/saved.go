package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Saved is the JSON of a report in a schema that this version knows.
type Saved struct {
	Kind Kind
	data []byte
}

// A Kind says what a saved report is about.
type Kind int

// The kinds of report.
const (
	OfCheck Kind = iota
	OfBench
	OfJob // from allsum run or allsum explain
)

// Open reads a saved report from a file, or for "-" from stdin. Errors do not name the file.
func Open(path string) (Saved, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return Saved{}, withoutPath(err)
		}
		defer file.Close()
	}
	// In UTF-16, a report takes up to twice its bytes.
	if info, err := file.Stat(); err == nil && info.Size() > 2*MaxBytes {
		return Saved{}, errTooLarge
	}
	return read(file)
}

// Parse is like Open, for the content of a file.
func Parse(data []byte) (Saved, error) { return read(bytes.NewReader(data)) }

// read takes UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell writes.
func read(file io.Reader) (Saved, error) {
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, MaxBytes+1))
	if err != nil {
		return Saved{}, withoutPath(err)
	}
	if len(data) > MaxBytes {
		return Saved{}, errTooLarge
	}
	if err := checkCount("objects and list items", countValues(data), maxValues); err != nil {
		return Saved{}, err
	}
	if bytes.Count(data, []byte("{")) > 1<<16+len(data)/minObjectBytes {
		return Saved{}, errors.New("it consists of objects that are nearly empty, so it is no report of allsum")
	}
	s := Saved{data: data}
	s.Kind, err = s.readHeader()
	return s, err
}

// readHeader makes sure that the text is a report that this version can read, and
// tells its kind.
func (s Saved) readHeader() (kind Kind, err error) {
	switch text := bytes.TrimSpace(s.data); {
	case len(text) == 0:
		return 0, errors.New("it is empty")
	case text[0] != '{':
		return 0, fmt.Errorf("it begins with %s, and is not the JSON that --json or --out FILE.json gives", excerpt(text))
	}
	var header struct {
		Schema     *int       `json:"schema"`
		Status     Status     `json:"status"`
		Stages     []struct{} `json:"stages"`
		Collective *string    `json:"collective"`
		Command    *string    `json:"command"`
	}
	// Unmarshal goes on after a value of the wrong type. The schema is judged before
	// such an error, because a newer one may give any other key a new type.
	err = json.Unmarshal(s.data, &header)
	_, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case header.Collective != nil:
		kind = OfBench
	case header.Command != nil:
		kind = OfJob
	}
	knownStatus := header.Status == Passed || header.Status == Failed || kind != OfCheck && header.Status == Skipped
	switch schema := header.Schema; {
	case malformed:
		return 0, s.explain(err)
	case schema == nil, *schema < 1 && err == nil:
		return 0, fmt.Errorf(`it has no "schema", so it is no report of allsum: %s`, excerpt(s.data))
	case *schema > Schema:
		return 0, fmt.Errorf("it has schema %d, and this allsum reads up to %d: use a newer one", *schema, Schema)
	case err != nil:
		return 0, s.explain(err)
	case kind == OfCheck && header.Stages == nil:
		return 0, errors.New(`it has no "stages", "collective" or "command", so it is not from allsum check, bench, run or explain`)
	case !knownStatus:
		return 0, fmt.Errorf(`its "status" is %s; want "passed" or "failed"`, excerpt([]byte(header.Status)))
	}
	return kind, nil
}

// Decode fills a struct from the JSON. An error says where the JSON is wrong.
func Decode[T any](s Saved, report *T) error { return s.explain(json.Unmarshal(s.data, report)) }

// Check decodes the report of a check.
func (s Saved) Check() (*Report, error) {
	r := new(Report)
	if err := Decode(s, r); err != nil {
		return nil, err
	}
	return r, r.checkLimits()
}

// Job decodes the report of a user's job.
func (s Saved) Job() (*Job, error) {
	j := new(Job)
	if err := Decode(s, j); err != nil {
		return nil, err
	}
	return j, j.checkLimits()
}

// explain says where the JSON is wrong, and quotes it.
func (s Saved) explain(err error) error {
	line := func(offset int64) int { return 1 + bytes.Count(s.data[:offset], []byte("\n")) }
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		at := max(bad.Offset-1, 0)
		switch {
		case bad.Error() == "unexpected end of JSON input": // package json has no value for it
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
	if err != nil { // such as that of a malformed address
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

// MaxBytes is the most that a saved report may have, as UTF-8.
const MaxBytes = 128 << 20

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", MaxBytes>>20)

// maxValues bounds the objects and list items of a saved report, and so the memory that it
// takes to decode: an item of two bytes can become a struct of hundreds. A check of the largest
// job has about 1 million. A bench's times of single iterations do not count: each takes 8 bytes.
const maxValues = 6_000_000

// minObjectBytes is far less than the mean size of the objects in any real report.
const minObjectBytes = 8

// countValues returns at least the number of values in valid JSON that are objects or list
// items. Every value follows a comma or an opening bracket, so it counts those, less the keys
// of other values. Only a key has a letter directly before `":`, so no string can lower the count.
func countValues(text []byte) (n int) {
	afterKey := false
	inTimes := false
	for i, c := range text {
		switch {
		case inTimes:
			inTimes = c != ']'
		case c == '[' && bytes.HasSuffix(text[:i], []byte(`times_us":`)):
			inTimes = true
		case c == '{' && afterKey:
			n += 2 // the object itself, and its first value
		case c == ',' || c == '[' || c == '{':
			n++
		case c == ':' && i >= 2 && text[i-1] == '"' && 'a' <= text[i-2] && text[i-2] <= 'z':
			n--
		}
		afterKey = c == ':' || afterKey && c <= ' '
	}
	return n
}

// The forms of a report repeat a name, an id or a group of links for each host. These
// limits, which no real check comes near, keep the output in proportion to the saved report.
const (
	maxHosts        = 1 << 16
	maxFindings     = 1 << 16
	maxMessageLines = 1 << 16
	maxItems        = 64 // stages, transports, things not tested
	maxLinkKinds    = 64
	maxNameBytes    = 512 // of a host
	maxLabelBytes   = 64  // of an id, a severity, a transport or a network

	maxNotTestedBytes = 2048 // of one thing that was not tested; it may name a host
)

// checkLimits returns an error for the first limit that a saved report exceeds.
func (r *Report) checkLimits() error {
	err := cmp.Or(
		checkCount("hosts", len(r.Hosts), maxHosts),
		checkFindings(r.Findings),
		checkCount("GPUs", len(r.GPUHealth), maxHosts),
		checkCount("stages", len(r.Stages), maxItems),
		checkCount("transports", len(r.Transports), maxItems),
		checkCount("things not tested", len(r.NotTested), maxItems),
		checkLength("word", maxLabelBytes, r.Transports...),
		checkLength("text", maxNotTestedBytes, r.NotTested...),
	)
	if r.BurnIn != nil {
		err = cmp.Or(err, checkCount("times of bad links", len(r.BurnIn.BadLinksAt), MaxSpans))
	}
	if err != nil {
		return err
	}
	names := map[string]bool{}
	for _, h := range r.Hosts {
		if names[h.Name] {
			return fmt.Errorf("two hosts are named %s", excerpt([]byte(h.Name)))
		}
		names[h.Name] = true
		err = cmp.Or(err, checkLength("name", maxNameBytes, h.Name))
	}
	kinds := map[linkKind]bool{}
	for i := 0; i < len(r.Links) && err == nil; i++ {
		kinds[kindOf(r.Links[i])] = true
		err = cmp.Or(checkLength("word", maxLabelBytes, r.Links[i].Over, r.Links[i].Network), checkCount("kinds of link or more", len(kinds), maxLinkKinds))
	}
	return err
}

// checkLimits returns an error for the first limit that a saved report exceeds.
func (j *Job) checkLimits() error {
	err := cmp.Or(
		checkLength("word", maxLabelBytes, j.Command),
		checkFindings(j.Findings),
		checkCount("attempts", len(j.Attempts), MaxAttempts),
		checkCount("activities", len(j.Activities), maxHosts),
		checkCount("things not seen", len(j.NotSeen), maxHosts),
	)
	for _, a := range j.Activities {
		err = cmp.Or(err, checkLength("name", maxNameBytes, a.Hosts...))
	}
	return err
}

func checkFindings(findings []Finding) error {
	err := checkCount("findings", len(findings), maxFindings)
	for _, f := range findings {
		err = cmp.Or(err,
			checkCount("lines in a message", strings.Count(f.Message, "\n"), maxMessageLines),
			checkLength("word", maxLabelBytes, f.ID, string(f.Severity)),
			checkLength("name", maxNameBytes, f.Hosts...),
			checkCount("times in a finding", len(f.At), MaxSpans),
			checkCount("culprits in a finding", max(len(f.Hosts), len(f.Ranks)), maxHosts))
	}
	return err
}

func checkCount(what string, n, limit int) error {
	if n > limit {
		return fmt.Errorf("it has %d %s, and the limit is %d", n, what, limit)
	}
	return nil
}

func checkLength(what string, limit int, texts ...string) error {
	for _, text := range texts {
		if len(text) > limit {
			return fmt.Errorf("the %s %s is longer than the limit of %d bytes", what, excerpt([]byte(text)), limit)
		}
	}
	return nil
}
