package contract

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A Module is the source of a Go module, without its tests.
type Module struct {
	packages map[string]listedPackage // its own, by their directory within it
	files    *token.FileSet
	compiled types.Importer
}

// listedPackage is what go list says of a package.
type listedPackage struct {
	Name, Dir, ImportPath, Export string
	GoFiles                       []string
	DepOnly                       bool
}

// Load compiles the module whose root is dir.
func Load(dir string) (*Module, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.Command("go", "list", "-buildvcs=false", "-deps", "-export", "-json=Name,Dir,ImportPath,Export,GoFiles,DepOnly", "./...")
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w\n%s", err, &stderr)
	}
	m := &Module{packages: map[string]listedPackage{}, files: token.NewFileSet()}
	exports := map[string]string{}
	list := json.NewDecoder(bytes.NewReader(out))
	for list.More() {
		var p listedPackage
		if err := list.Decode(&p); err != nil {
			return nil, err
		}
		exports[p.ImportPath] = p.Export
		if !p.DepOnly {
			m.packages[strings.TrimPrefix(strings.TrimPrefix(p.Dir, dir), "/")] = p
		}
	}
	m.compiled = importer.ForCompiler(m.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return m, nil
}

func (m *Module) parse(p listedPackage) ([]*ast.File, error) {
	var files []*ast.File
	for _, name := range p.GoFiles {
		f, err := parser.ParseFile(m.files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// declarations returns all that a package declares, exported or not.
func (m *Module) declarations(p listedPackage) (*types.Package, error) {
	files, err := m.parse(p)
	if err != nil {
		return nil, err
	}
	return (&types.Config{Importer: m.compiled, IgnoreFuncBodies: true}).Check(p.ImportPath, m.files, files, nil)
}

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
