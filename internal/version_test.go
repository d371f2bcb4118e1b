package internal

import (
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

func TestOnlyCodeChangesTheChecksum(t *testing.T) {
	sum := func(code, test string) int {
		return checksum(fstest.MapFS{"a/a.go": {Data: []byte(code)}, "a/a_test.go": {Data: []byte(test)}})
	}
	first := sum("package a\nconst n = 1\n", "")
	if sum("// A comment.\r\npackage a\r\n\r\nconst n = 1\r\n", "package a") != first {
		t.Error("a comment, a line end or a test has changed it")
	}
	if sum("package a\nconst n = 2\n", "") == first {
		t.Error("a constant has not changed it")
	}
}

func TestEveryPackageOfTheLibraryIsInTheSourceOrLocal(t *testing.T) {
	// What these do stays within a rank, or comes before the rendezvous.
	local := []string{"awake", "fence", "job/env", "job/discovery", "backend/gpu/dl", "backend/gpu/driver", "backend/gpu/nccl"}
	out, err := exec.Command(need.Program(t, "go"), "list", "-deps", "..", "../gpu").Output()
	if err != nil {
		t.Fatal(err)
	}
	for path := range strings.FieldsSeq(string(out)) {
		dir, ours := strings.CutPrefix(path, "github.com/allsum-go/allsum/internal/")
		if files, _ := fs.Glob(source, dir+"/*.go"); ours && len(files) == 0 && !slices.Contains(local, dir) {
			t.Errorf("add %s to source if ranks must agree on what it does, and otherwise to this test", dir)
		}
	}
}

func BenchmarkChecksum(b *testing.B) {
	for b.Loop() {
		checksum(source)
	}
}
