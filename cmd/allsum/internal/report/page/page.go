// Package page writes the HTML that all reports share: the layout, and charts in SVG.
// A page is one file, which has no script and loads nothing.
package page

import (
	"bytes"
	_ "embed" // for the frame
	"html"
	"html/template"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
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

	Template string // a constant, which can call number, fold and code
	Data     T
}

// Write writes the page.
func (p Page[T]) Write(w io.Writer) error {
	t := template.New("frame").Funcs(template.FuncMap{
		"style": func() template.CSS { return style }, "number": Number, "fold": lists.Fold, "code": code,
	})
	template.Must(t.Parse(frame))
	template.Must(t.New("body").Parse(p.Template))
	return t.Execute(visibleWriter{w}, p)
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

// commandPattern matches what a reader is to type: a command in backquotes, or a setting.
var commandPattern = regexp.MustCompile("`[^`]+`|(?:\\b(?:sbatch|srun|export) )?(?:--[a-z][a-z-]*|\\b[A-Z][A-Z0-9_]+)=[^ `]*[^ `.,;)]")

// code escapes a text, and marks up each command or setting in it, so that one click selects it.
func code(text string) template.HTML {
	var b strings.Builder
	end := 0
	for _, at := range commandPattern.FindAllStringIndex(text, -1) {
		command := strings.Trim(text[at[0]:at[1]], "`")
		b.WriteString(html.EscapeString(text[end:at[0]]) + "<kbd>" + html.EscapeString(command) + "</kbd>")
		end = at[1]
	}
	return template.HTML(b.String() + html.EscapeString(text[end:]))
}
