package report

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/redact"
	"github.com/allsum-go/allsum/internal/testenv/reporttest"
)

func parse(data []byte) (*Report, error) {
	file, err := Parse(data)
	if err != nil {
		return nil, err
	}
	return file.Check()
}

func encodeUTF16(order binary.AppendByteOrder, text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

func TestSavedReportOpensWhole(t *testing.T) {
	r := withGPUs(cluster(4, 3))
	r.Summary += " é𝄞"
	text := render(t, r.WriteJSON)
	var indented bytes.Buffer
	if err := json.Indent(&indented, []byte(text), "", "  "); err != nil {
		t.Fatal(err)
	}
	windows := strings.ReplaceAll(indented.String(), "\n", "\r\n")
	for name, data := range map[string][]byte{
		"as written": []byte(text), "a BOM and CRLF": []byte("\ufeff" + windows), "a key from the future": []byte(`{"new": [1],` + text[1:]),
		"UTF-16LE": encodeUTF16(binary.LittleEndian, "\ufeff"+windows), "UTF-16BE": encodeUTF16(binary.BigEndian, "\ufeff"+windows),
	} {
		got, err := parse(data)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for form, write := range r.Forms() {
			if render(t, got.Forms()[form]) != render(t, write) {
				t.Errorf("%s: the %s differs", name, form)
			}
		}
	}
}

func TestBadReportIsQuoted(t *testing.T) {
	const head = `{"schema": 1, "status": "passed", "stages": []`
	for text, want := range map[string]string{
		" \r\n":                        "it is empty",
		"PASS  all \x1b[0m":            `it begins with "PASS  all \x1b[0m"`,
		"{\x00}\x00":                   `invalid character '\x00' looking for beginning of object key string`, // UTF-16 without a BOM
		`{"status": {}}`:               `no "schema"`,
		`{"schema": 0}`:                `no "schema"`,
		`{"schema": "1"}`:              `"schema" has the wrong type`,
		`{"schema": 1, "status": {}}`:  `"status" has the wrong type`,
		`{"version": 3}`:               `no "schema", so it is no report of allsum: "{\"version\": 3}"`,
		`{"schema": 2, "status": {}}`:  "schema 2, and this allsum reads up to 1",
		`{"schema": 1, "jobs": []}`:    "not from allsum check, bench, run or explain",
		`{"schema": 1, "stages": []}`:  `its "status" is ""`,
		head + `, "hosts": [{"na`:      `cut short, after "`,
		head + "}\n" + head + "}":      `line 2: there is more after the report: "{\"schema`,
		head + ",\n\n'links': []}":     `line 3: invalid character '\'' looking for beginning of object key string, at "'links': []}"`,
		head + `, "world_size": "4"}`:  `"world_size" has the wrong type, in `,
		head + `, "ended": "tuesday"}`: `"tuesday"`,
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestLargeFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r.json")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 2*MaxBytes+1)); err != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Open(path)
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errTooLarge) || taken > 1<<20 {
		t.Errorf("got %v, after taking %d bytes", err, taken)
	}
}

func TestLimitCountsBytesOfUTF8(t *testing.T) {
	const head = `{"schema": 1, "status": "passed", "stages": []}`
	atLimit := append([]byte(head), bytes.Repeat([]byte(" "), MaxBytes-len(head))...)
	if _, err := read(io.MultiReader(strings.NewReader("\ufeff"), bytes.NewReader(atLimit))); err != nil {
		t.Errorf("at the limit, got %v", err)
	}
	if _, err := read(io.MultiReader(bytes.NewReader(atLimit), rand.Reader)); !errors.Is(err, errTooLarge) {
		t.Errorf("for an endless stream, got %v", err)
	}
}

func FuzzSaved(f *testing.F) {
	small := cluster(4, 1)
	for i := range small.Hosts {
		small.Hosts[i].Facts.GPUs = nil
	}
	for _, r := range []*Report{small, unescaped()} {
		var b bytes.Buffer
		if err := r.WriteJSON(&b); err != nil {
			f.Fatal(err)
		}
		f.Add(b.Bytes())
	}
	f.Add([]byte(`{"schema":1,"status":"failed","stages":[{}],"seconds":1e308,"hosts":[{},{"facts":{"interfaces":[{"addresses":[""]}],"routes":[{}],"gpus":[{}]}}],
		"findings":[{"ranks":[-1]}],"links":[{"gbit_per_s":1.7e308},{"gbit_per_s":-1,"gpus":[-1,9]},{"over":"x","gbit_per_s":5e-324,"gpus":[1]},{"over":"y"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parse(data)
		if err != nil {
			return
		}
		for _, d := range []interface {
			Forms() Forms
			WriteText(io.Writer) error
		}{r, r.Redact(redact.New()), Compare(r, small), Compare(small, r)} {
			reporttest.Renders(t, d.Forms(), d.WriteText)
		}
		if c := Compare(r, r); c.Status() != Passed {
			t.Errorf("worse than itself: %v", c.changes)
		}
	})
}
