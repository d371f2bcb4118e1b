package main

import (
	"errors"
	"flag"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/internal/testenv/contract"
)

var update = flag.Bool("update", false, "rewrite "+recordFile)

const (
	recordFile    = "testdata/contract.txt"
	updateCommand = "go test ./cmd/allsum -run Contract -update"
)

func presentContract(t *testing.T) contract.Record {
	t.Helper()
	m, err := contract.Load("../..")
	if err != nil {
		t.Fatal(err)
	}
	r := contract.Record{}
	re := regexp.MustCompile
	r.AddCommands(newRootCommand())
	for short, full := range cli.Abbreviations {
		r["abbreviation --"+short] = "--" + full
	}
	if err := errors.Join(
		r.AddAPI(m),
		r.AddJSON(m, "bench", "cmd/allsum/internal/bench", "saved"),
		r.AddJSON(m, "check", "cmd/allsum/internal/report", "Report"),
		r.AddJSON(m, "comparison", "cmd/allsum/internal/report", "savedComparison"),
		r.AddJSON(m, "doctor", "cmd/allsum", "diagnosis"),
		r.AddJSON(m, "job", "cmd/allsum/internal/report", "Job"),
		r.AddJSON(m, "status", "cmd/allsum/internal/status", "View"),
		r.AddJSON(m, "version", "cmd/allsum", "versionJSON"),
		r.AddLiterals(m, "finding", re(`^(cmd/allsum/internal/(check|report)(/rules)?|cmd/allsum/internal/watch/judge|internal/job/fault)$`), re(`^([a-z]+\.[a-z-]+)$`)),
		r.AddLiterals(m, "finding", re(`^cmd/allsum/internal/launch$`), re(`^(job\.[a-z-]+)$`)),
		r.AddLiterals(m, "variable", re(`^($|cmd/|gpu|store|internal/)`), re(`^(ALLSUM_\w+)=?$`)),
		r.AddLiterals(m, "variable", re(`^(cmd/allsum(/internal/(bench|cli|launch))?|internal/job/env)$`), re(`^(RANK|[A-Z]+(_[A-Z0-9]+)+)=?$`)),
	); err != nil {
		t.Fatal(err)
	}
	addPython(t, r)
	// These are for tests, or pass between allsum's own processes, or name a file.
	private := re(`^variable ALLSUM_(TEST_.*|LAUNCHED_BY)$|^finding .*\.(html|json|xml|txt|log|conf|so|py)$`)
	maps.DeleteFunc(r, func(name, _ string) bool { return private.MatchString(name) })
	return r
}

// addPython adds the wheel's public classes, their attributes, and the variables that it reads.
func addPython(t *testing.T, r contract.Record) {
	for _, kind := range []struct{ prefix, file, pattern string }{
		{"python allsum.", "__init__.py", `__all__ = \["(\w+)"\]`},
		{"python allsum.CollectiveError.", "_error.py", `self\.([a-z]\w*):`},
		{"variable ", "_replace.py", `"(ALLSUM_\w+)"`},
	} {
		text, err := os.ReadFile("../../python/allsum/" + kind.file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(kind.pattern).FindAllSubmatch(text, -1) {
			r[kind.prefix+string(match[1])] = ""
		}
	}
}

func TestContract(t *testing.T) {
	present := presentContract(t)
	if *update {
		if err := os.WriteFile(recordFile, []byte(present.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(recordFile)
	if err != nil {
		t.Fatal(err)
	}
	breaks, additions := contract.Compare(contract.Parse(string(text)), present)
	const advice = "run this in the repository's root, and commit cmd/allsum/" + recordFile + ":\n\n    " + updateCommand
	if len(breaks) > 0 {
		t.Errorf("BREAK: programs and scripts that use these will stop working.\n\n%s\n\nUndo it. Or, if it is meant, %s", strings.Join(breaks, "\n"), advice)
	}
	if len(additions) > 0 {
		t.Errorf("ADDITION: these break nobody, and are not yet recorded.\n\n%s\n\nTo record them, %s", strings.Join(additions, "\n"), advice)
	}
}
