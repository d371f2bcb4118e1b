package contract

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "../../.."

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(checkout, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	pages, err := fs.Glob(os.DirFS(checkout), "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	link := regexp.MustCompile(`\]\(([^):\s]+)\)`)
	heading := regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation := regexp.MustCompile(`[^\w -]`) // an anchor leaves it out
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
					found = found || anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
				}
			}
			if !found {
				t.Errorf("%s has a link to %s, which is not there", name, match[1])
			}
		}
	}
}
