package terminal

import (
	"fmt"
	"io"
	"time"
)

// StartFrame clears a terminal, or elsewhere leaves a blank line, and writes the time.
func StartFrame(w io.Writer) {
	before := "\n"
	if columns(w) > 0 {
		before = "\x1b[H\x1b[2J"
	}
	fmt.Fprintf(w, "%s[%s]\n", before, time.Now().Format(time.TimeOnly))
}
