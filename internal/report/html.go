package report

import (
	_ "embed" // for the page
	"html/template"
	"io"

	"github.com/allsum-go/allsum/internal/ranges"
)

//go:embed page.html
var page string

// WriteHTML writes one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	t, err := template.New("").Funcs(template.FuncMap{"fold": ranges.Fold}).Parse(page)
	if err != nil {
		return err
	}
	return t.Execute(w, r)
}
