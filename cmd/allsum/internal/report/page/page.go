// Package page writes the HTML that all reports share: the layout, and charts in SVG.
// A page is one file, which has no script and loads nothing.
package page

import (
	"bytes"
	_ "embed" // for the frame
	"html/template"
	"io"
	"math"
	"strconv"
	"time"
	"unicode"

	"github.com/allsum-go/allsum/internal/lists"
)

var (
	//go:embed frame.html
	frame string
	//go:embed style.css
	style template.CSS
)

// A Page is a verdict, and a body that a template makes from data.
type Page[T any] struct {
	Command string // such as "check"
	Verdict string // PASS, FAIL or SKIP
	Summary string
	Scope   string
	Ended   time.Time
	Notes   []string // for the footer

	Template string // can call number, fold and code
	Data     T
}

// Write writes the page.
func (p Page[T]) Write(w io.Writer) error {
	t, err := template.New("frame").Funcs(template.FuncMap{
		"style": func() template.CSS { return style }, "number": Number, "fold": lists.Fold, "code": code,
	}).Parse(frame)
	if err == nil {
		_, err = t.New("body").Parse(p.Template)
	}
	if err == nil {
		err = t.Execute(visibleWriter{w}, p)
	}
	return err
}

// A visibleWriter passes text through visible. Each write must be whole runes, as those
// of a template are.
type visibleWriter struct{ w io.Writer }

func (v visibleWriter) Write(text []byte) (int, error) {
	_, err := v.w.Write(bytes.Map(visible, text))
	return len(text), err
}

// visible replaces control characters. With those, text from other hosts could hide
// itself, or reverse the direction of the text around it.
func visible(r rune) rune {
	if r == '\n' || unicode.IsGraphic(r) {
		return r
	}
	return unicode.ReplacementChar
}

// Number writes three significant digits, or all digits before the decimal point.
func Number(x float64) string {
	if size := math.Abs(x); size > 0 && size < 100 {
		decimals := 2 - int(math.Floor(math.Log10(size)))
		return strconv.FormatFloat(x, 'f', min(decimals, 5), 64)
	}
	return strconv.FormatFloat(x, 'f', 0, 64)
}
