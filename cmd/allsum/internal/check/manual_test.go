package check

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/job/fault"
)

// idsIn returns the ids of findings in a file, given its path from the repository's
// root and a pattern for a line, in which ID stands for the id.
func idsIn(t *testing.T, path, line string) (ids []string) {
	t.Helper()
	text, err := os.ReadFile("../../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	pattern := regexp.MustCompile("(?m)^" + strings.Replace(line, "ID", `([a-z]+\.[a-z-]+)`, 1) + "$")
	for _, match := range pattern.FindAllSubmatch(text, -1) {
		ids = append(ids, string(match[1]))
	}
	if len(ids) == 0 {
		t.Fatalf("%s has no ids", path)
	}
	return ids
}

// Another test makes sure that the record of public names has every id in the source.
func TestManualListsEveryFinding(t *testing.T) {
	declared := idsIn(t, "cmd/allsum/testdata/contract.txt", "finding ID")
	listed := idsIn(t, "docs/troubleshooting.md", "\\| `ID` \\| [^|]+ \\| .+ \\|")
	for _, id := range declared {
		if !slices.Contains(listed, id) {
			t.Errorf("docs/troubleshooting.md lacks %s", id)
		}
	}
	for _, id := range listed {
		if !slices.Contains(declared, id) {
			t.Errorf("docs/troubleshooting.md has %s, which is no finding", id)
		}
	}
}

func TestEveryFaultHasAHeadlineAndAFix(t *testing.T) {
	for _, id := range idsIn(t, "internal/job/fault/fault.go", `.* = "ID"(?: *//.*)?`) {
		if texts := faultTexts[fault.Reason(id)]; texts.fix == "" || texts.headline == "" {
			t.Errorf("the verdict %s lacks a fix or a headline", id)
		}
	}
}
