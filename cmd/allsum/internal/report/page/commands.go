package page

import (
	"html"
	"html/template"
	"regexp"
	"strings"
)

// typed matches what a reader is to type: a command in backquotes, or a setting.
var typed = regexp.MustCompile("`[^`]+`|(?:\\b(?:sbatch|srun|export) )?(?:--[a-z][a-z-]*|\\b[A-Z][A-Z0-9_]+)=[^ `]*[^ `.,;)]")

// code escapes a text, and sets apart what is to be typed, so that one click selects it.
func code(text string) template.HTML {
	var b strings.Builder
	end := 0
	for _, at := range typed.FindAllStringIndex(text, -1) {
		b.WriteString(html.EscapeString(text[end:at[0]]) + "<kbd>" + html.EscapeString(strings.Trim(text[at[0]:at[1]], "`")) + "</kbd>")
		end = at[1]
	}
	return template.HTML(b.String() + html.EscapeString(text[end:]))
}
