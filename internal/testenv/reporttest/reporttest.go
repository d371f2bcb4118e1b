// Package reporttest checks reports with the programs that read them: Chromium,
// promtool and an XML parser.
package reporttest

import (
	"encoding/xml"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// Foreign is text that would be markup, or would control a terminal, if it were not escaped.
const Foreign = "</title></text><i>]]>\"\\\x1b[2J\u202e\xff\nforged"

// Renders writes every form of a report, and checks that none has control
// characters and that the XML is well formed. It returns them by file extension, and
// the text form under "text".
func Renders(t *testing.T, forms map[string]func(io.Writer) error, text func(io.Writer) error) map[string]string {
	t.Helper()
	forms["text"] = text
	all := map[string]string{}
	for form, write := range forms {
		var b strings.Builder
		if err := write(&b); err != nil {
			t.Fatalf("%s: %v", form, err)
		}
		all[form] = b.String()
		if strings.ContainsAny(all[form], "\x1b\r") {
			t.Errorf("%s has a control character: %q", form, all[form])
		}
	}
	wellFormed(t, all[".xml"])
	return all
}

// StaysText checks that each form of a report that holds Foreign shows it harmlessly.
func StaysText(t *testing.T, forms map[string]func(io.Writer) error, text func(io.Writer) error) {
	t.Helper()
	markup := map[string][]string{
		"text": {"\u202e"}, ".html": {"<i>", "\u202e"}, ".xml": {"<i>", "]]>", "\u202e"}, ".prom": {`]]>"`},
	}
	for form, got := range Renders(t, forms, text) {
		for _, bad := range append(markup[form], "\nforged") {
			harmless := form == ".html" && bad[0] == '\n' // to HTML, the end of a line is a space
			if strings.Contains(got, bad) && !harmless || !strings.Contains(got, "forged") {
				t.Errorf("%s has %q, or lost the text:\n%s", form, bad, got)
			}
		}
	}
}

func wellFormed(t *testing.T, text string) {
	t.Helper()
	d := xml.NewDecoder(strings.NewReader(text))
	for {
		_, err := d.Token()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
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
