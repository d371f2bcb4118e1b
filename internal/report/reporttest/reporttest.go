// Package reporttest judges the forms of reports with the programs that read them.
package reporttest

import (
	"encoding/xml"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/need"
)

// Foreign is text that would be markup, or would steer a terminal, if it were not escaped.
const Foreign = "</title></text><i>]]>\"\\\x1b[2J\u202e\xff\nforged"

// StaysText checks that each form of a report that holds Foreign shows it harmlessly.
func StaysText(t *testing.T, forms map[string]func(io.Writer) error, text func(io.Writer) error) {
	t.Helper()
	forms["text"] = text
	for form, forbidden := range map[string][]string{
		"text":  {"\x1b", "\u202e", "\nforged"},
		".json": {"\x1b", "\nforged"},
		".html": {"<i>", "\x1b", "\u202e"},
		".xml":  {"<i>", "]]>", "\x1b", "\u202e"},
		".prom": {"\nforged", `]]>"`, "\x1b"},
	} {
		if forms[form] == nil {
			continue
		}
		var b strings.Builder
		if err := forms[form](&b); err != nil {
			t.Fatal(err)
		}
		got := b.String()
		for _, bad := range forbidden {
			if strings.Contains(got, bad) || !strings.Contains(got, "forged") {
				t.Errorf("%s has %q, or lost the text:\n%s", form, bad, got)
			}
		}
		if form == ".xml" {
			WellFormed(t, got)
		}
	}
}

// WellFormed checks that a text is XML.
func WellFormed(t *testing.T, text string) {
	t.Helper()
	for d := xml.NewDecoder(strings.NewReader(text)); ; {
		if _, err := d.Token(); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
	}
}

// Promtool checks gauges with Prometheus' own parser and linter.
func Promtool(t *testing.T, gauges string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), need.Program(t, "promtool"), "check", "metrics")
	cmd.Stdin = strings.NewReader(gauges)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v: %s\n%s", err, out, gauges)
	}
}
