// Package terminal shows progress and colour where a person is watching, and
// neither anywhere else.
package terminal

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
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

const eraseLine = "\r\x1b[K"

// A Progress is one line that rewrites itself, with the seconds since it began.
// Unless it is on a terminal, it shows nothing. It is safe for concurrent use.
type Progress struct {
	w     io.Writer
	began time.Time

	mu      sync.Mutex
	tick    *time.Timer // nil when there is nothing more to show
	text    string
	drawn   bool
	midLine bool // a Write left its line unfinished
}

// NewProgress returns a Progress on w, which shows nothing before the first Set.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w, began: time.Now()}
	if columns(w) > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.tick = time.AfterFunc(time.Second, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.draw()
		})
	}
	return p
}

// Set replaces the line's text.
func (p *Progress) Set(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = text
	p.draw()
}

// Write writes b above the line.
func (p *Progress) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	n, err := p.w.Write(b)
	if n > 0 {
		p.midLine = b[n-1] != '\n'
	}
	p.draw()
	return n, err
}

// Stop removes the line for good. Write still works.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	if p.tick != nil {
		p.tick.Stop()
		p.tick = nil
	}
}

// draw leaves the cursor in the first column, so that what another process
// prints takes the line's place.
func (p *Progress) draw() {
	if p.tick == nil {
		return
	}
	elapsed := time.Since(p.began)
	p.tick.Reset(time.Second - elapsed%time.Second)
	if p.text == "" || p.midLine {
		return
	}
	line := []rune(fmt.Sprintf("%3d s  %s", elapsed/time.Second, report.Plain(p.text)))
	line = line[:min(len(line), max(columns(p.w)-1, 0))] // a line that wraps cannot be erased
	_, err := io.WriteString(p.w, eraseLine+string(line)+"\r")
	p.drawn = err == nil
}

func (p *Progress) erase() {
	if p.drawn {
		_, _ = io.WriteString(p.w, eraseLine) // the next write meets the same error
		p.drawn = false
	}
}
