package build

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Target is one build of the command.
type Target struct {
	OS, Arch string
	Static   bool // without GPU support, which needs glibc's loader
}

var targets = []Target{
	{"linux", "amd64", false}, {"linux", "amd64", true},
	{"linux", "arm64", false}, {"linux", "arm64", true},
	{"darwin", "arm64", false},
}

func (t Target) String() string {
	if t.Static {
		return t.OS + "-" + t.Arch + "-static"
	}
	return t.OS + "-" + t.Arch
}

// Choose returns the targets in a list of names, or all for an empty one.
func Choose(list string) ([]Target, error) {
	if list == "" {
		return targets, nil
	}
	var chosen []Target
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(targets, func(t Target) bool { return t.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of the targets %v", name, targets)
		}
		chosen = append(chosen, targets[i])
	}
	return chosen, nil
}

// Command compiles the command into a directory, and returns its path.
func (s Source) Command(t Target, dir string) (string, error) {
	path := filepath.Join(dir, t.String())
	tags := ""
	if t.Static {
		tags = "nogpu"
	}
	ldflags := "-s -w -X main.releaseVersion=" + s.Version + " -X main.releaseCommit=" + s.Commit
	_, err := s.goCommand(t, nil, "build", "-trimpath", "-tags="+tags, "-ldflags="+ldflags, "-o", path, "./cmd/allsum")
	return path, err
}

// goCommand runs go with none of the builder's own settings that change a binary.
// A variable that is empty would give way to go env -w, so each has a value.
func (s Source) goCommand(t Target, env []string, args ...string) (string, error) {
	return s.Output(append([]string{
		"GOOS=" + t.OS, "GOARCH=" + t.Arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false",
	}, env...), "go", args...)
}

// Licences returns allsum's, and those of the modules that are linked into it.
// That of golang.org/x/sys is also the standard library's.
func (s Source) Licences() (string, error) {
	list, err := s.goCommand(targets[0], nil, "list", "-deps", "-f", "{{with .Module}}{{if .Main}} {{end}}{{.Path}}\t{{.Dir}}{{end}}", "./cmd/allsum")
	if err != nil {
		return "", err
	}
	var b strings.Builder
	for _, line := range slices.Compact(slices.Sorted(strings.Lines(list))) { // the space puts allsum first
		path, dir, _ := strings.Cut(strings.TrimSpace(line), "\t")
		names, _ := fs.Glob(os.DirFS(dir), "LICENSE*")
		if len(names) == 0 {
			return "", fmt.Errorf("%s has no LICENSE", path)
		}
		text, err := os.ReadFile(filepath.Join(dir, names[0]))
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&b, "== %s ==\n\n%s\n", path, text)
	}
	return b.String(), nil
}
