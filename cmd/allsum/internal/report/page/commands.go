package page

import (
	"html"
	"html/template"
	"regexp"
	"strings"
)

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
