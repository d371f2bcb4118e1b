package check

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// The ids are read from the source, so that a new one cannot be overlooked.
func TestManualListsEveryFinding(t *testing.T) {
	find := func(pattern string, paths ...string) []string {
		ids := map[string]bool{}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
				ids[string(match[1])] = true
			}
		}
		return slices.Sorted(maps.Keys(ids))
	}
	sources, _ := filepath.Glob("rules/*.go")
	sources = slices.DeleteFunc(sources, func(path string) bool { return strings.HasSuffix(path, "_test.go") })
	declared := find(`(?m)= "([a-z]+\.[a-z-]+)"$`, append(sources, "findings.go", "../../../../internal/job/fault/fault.go", "../report/report.go")...)
	listed := find("(?m)^\\| `([a-z]+\\.[a-z-]+)` \\| [^|]+ \\| .+ \\|$", "../../../../docs/troubleshooting.md")
	for _, id := range slices.AppendSeq(slices.Clone(declared), maps.Keys(fixes)) {
		if !slices.Contains(listed, id) {
			t.Errorf("docs/troubleshooting.md lacks %s", id)
		}
	}
	for _, id := range find(`(?m)= "([a-z]+\.[a-z-]+)"$`, "../../../../internal/job/fault/fault.go") {
		if fixes[id] == "" || headlines[fault.Reason(id)] == "" {
			t.Errorf("the verdict %s lacks a fix or a headline", id)
		}
	}
	for _, id := range listed {
		if !slices.Contains(declared, id) {
			t.Errorf("docs/troubleshooting.md has %s, which is no finding", id)
		}
	}
}
