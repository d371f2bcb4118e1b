package fence

import (
	"bytes"
	"fmt"
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// testedGo is the minor version of the latest Go with which the files in
// undocumented were tested. Raise it together with their build constraints.
const testedGo = 26

// undocumented lists the files of the module that rely on what Go does not promise.
var undocumented = []string{
	"internal/backend/cpu/shm/futexwait_linux.go",
	"internal/backend/gpu/dl/apply_amd64.go",
	"internal/backend/gpu/dl/apply_amd64.s",
	"internal/fence/release_amd64.go",
}

func TestUndocumentedGoIsBuiltOnlyWhereItWasTested(t *testing.T) {
	for _, c := range []struct {
		name, arch string
		minor      int
		tags, want []string
	}{
		{"the tested Go", "amd64", testedGo, nil, undocumented},
		{"the next Go", "amd64", testedGo + 1, nil, nil},
		{"the next Go on arm64", "arm64", testedGo + 1, nil, nil},
		{"purego", "amd64", testedGo, []string{"purego"}, nil},
		{"purego on arm64", "arm64", testedGo, []string{"purego"}, nil},
	} {
		ctx := build.Context{GOOS: "linux", GOARCH: c.arch, Compiler: "gc", BuildTags: c.tags}
		for minor := 1; minor <= c.minor; minor++ {
			ctx.ReleaseTags = append(ctx.ReleaseTags, fmt.Sprint("go1.", minor))
		}
		got, err := selectedUndocumented(&ctx)
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s selects %q (%v), want %q", c.name, got, err, c.want)
		}
	}
}

// selectedUndocumented returns the files that a build selects, and that are in
// undocumented or have a go:linkname.
func selectedUndocumented(ctx *build.Context) (files []string, err error) {
	const root = "../.."
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			if name := entry.Name(); name == "testdata" || name == "build" || strings.HasPrefix(name, ".") {
				return fs.SkipDir
			}
			return nil
		}
		selected, err := ctx.MatchFile(filepath.Split(filepath.Join(root, path)))
		if !selected {
			return err
		}
		source, err := os.ReadFile(filepath.Join(root, path))
		if slices.Contains(undocumented, path) || bytes.Contains(source, []byte("\n//go:linkname ")) {
			files = append(files, path)
		}
		return err
	})
	return files, err
}
