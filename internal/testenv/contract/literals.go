package contract

import (
	"go/ast"
	"go/token"
	"regexp"
	"strconv"
)

// AddLiterals searches the string literals of the packages whose directory matches
// dirs. For each literal that matches pattern, it adds the name "KIND GROUP", where
// GROUP is the first group of the match.
func (r Record) AddLiterals(m *Module, kind string, dirs, pattern *regexp.Regexp) error {
	for dir, p := range m.packages {
		if !dirs.MatchString(dir) {
			continue
		}
		files, err := m.parse(p)
		if err != nil {
			return err
		}
		for _, file := range files {
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value) // it has compiled
					if match := pattern.FindStringSubmatch(text); match != nil {
						r[kind+" "+match[1]] = ""
					}
				}
			}
		}
	}
	return nil
}
