package contract

import (
	"go/build"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "../.."

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// layer returns the name by which the architecture page knows a directory.
func layer(dir string) string {
	if dir == "." {
		return "allsum"
	}
	if inner, ok := strings.CutPrefix(dir, "internal/"); ok {
		dir, _, _ = strings.Cut(inner, "/")
	}
	return dir
}

func TestImportsPointDownTheManualsList(t *testing.T) {
	layers, _, _ := strings.Cut(page(t, "docs/architecture.md"), "## Joining")
	table, forTests, _ := strings.Cut(layers, "For tests only")
	depth := map[string]int{}
	for i, row := range regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(table, -1) {
		for name := range strings.SplitSeq(row[1], "`, `") {
			depth[name] = i + 1
		}
	}
	err := fs.WalkDir(os.DirFS(checkout), ".", func(dir string, entry fs.DirEntry, err error) error {
		switch name := path.Base(dir); {
		case err != nil || !entry.IsDir():
			return err
		case dir != "." && name[0] == '.', strings.Contains(" bench build examples tools ", " "+dir+" "), name == "testdata",
			strings.Contains(forTests, "`"+name+"`"):
			return fs.SkipDir
		}
		pkg, _ := build.ImportDir(filepath.Join(checkout, dir), 0) // one without source imports nothing
		for _, imported := range pkg.Imports {
			rest, ours := strings.CutPrefix(imported, "github.com/allsum-go/allsum")
			if from, to := layer(dir), layer(path.Join(".", rest)); ours && (depth[from] == 0 || from != to && depth[to] <= depth[from]) {
				t.Errorf("%s, in row %d, imports %s, in row %d", dir, depth[from], to, depth[to])
			}
		}
		return nil
	})
	if err != nil || depth["allsum"] == 0 {
		t.Fatalf("rows %v: %v", depth, err)
	}
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	pages, err := fs.Glob(os.DirFS(checkout), "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	link, heading, dropped := regexp.MustCompile(`\]\(([^):\s]+)\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	code := regexp.MustCompile("(?s)```.*?```")
	for _, name := range append(pages, "README.md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(page(t, name), ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			_, err := os.Stat(filepath.Join(checkout, target))
			found := err == nil && anchor == ""
			if err == nil && anchor != "" {
				for _, h := range heading.FindAllStringSubmatch(page(t, target), -1) {
					found = found || anchor == strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
				}
			}
			if !found {
				t.Errorf("%s has a link to %s, which is not there", name, match[1])
			}
		}
	}
}
