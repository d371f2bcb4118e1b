// Package terminal shows progress and colour where a person is watching, and
// neither anywhere else.
package terminal

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

// columns returns the width of w, or 0 unless it is a terminal that takes escapes.
func columns(w io.Writer) int {
	file, ok := w.(*os.File)
	// Open MPI gives its ranks a terminal even if its own output goes to a file.
	if !ok || os.Getenv("TERM") == "dumb" || os.Getenv("OMPI_COMM_WORLD_RANK") != "" {
		return 0
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0
	}
	return cmp.Or(int(size.Col), 80)
}

var (
	marks  = regexp.MustCompile(`(?m)^(PASS|FAIL|error|warning|worse|ok|better)\b`)
	styles = map[string]string{"PASS": "1;32", "FAIL": "1;31", "error": "31", "warning": "33", "worse": "31", "ok": "32", "better": "32"}
)

// Print writes a report's text. On a terminal, unless NO_COLOR is set, it colours
// the words such as PASS and FAIL with which lines begin.
func Print(w io.Writer, text string) error {
	if columns(w) > 0 && os.Getenv("NO_COLOR") == "" {
		text = marks.ReplaceAllStringFunc(text, func(mark string) string { return "\x1b[" + styles[mark] + "m" + mark + "\x1b[0m" })
	}
	_, err := io.WriteString(w, text)
	return err
}

// StartFrame clears a terminal, or elsewhere leaves a blank line, and writes the time.
func StartFrame(w io.Writer) {
	before := "\n"
	if columns(w) > 0 {
		before = "\x1b[H\x1b[2J"
	}
	fmt.Fprintf(w, "%s[%s]\n", before, time.Now().Format(time.TimeOnly))
}
