package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A target is one build of the command.
type target struct {
	os, arch string
	static   bool // without GPU support, which needs glibc's loader
}

var targets = []target{
	{"linux", "amd64", false}, {"linux", "amd64", true},
	{"linux", "arm64", false}, {"linux", "arm64", true},
	{"darwin", "arm64", false},
}

func (t target) String() string {
	if t.static {
		return t.os + "-" + t.arch + "-static"
	}
	return t.os + "-" + t.arch
}

func (t target) formats() []string {
	if t.os == "linux" && !t.static {
		return []string{"tar.gz", "deb", "rpm"}
	}
	return []string{"tar.gz"}
}

// choose returns the targets in a list of names, or all for an empty one.
func choose(list string) ([]target, error) {
	if list == "" {
		return targets, nil
	}
	var chosen []target
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(targets, func(t target) bool { return t.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of the targets %v", name, targets)
		}
		chosen = append(chosen, targets[i])
	}
	return chosen, nil
}

// build compiles the command into a directory, and returns its path.
func (s source) build(t target, dir string) (string, error) {
	path := filepath.Join(dir, t.String())
	tags := ""
	if t.static {
		tags = "nogpu"
	}
	ldflags := "-s -w -X main.releaseVersion=" + s.version + " -X main.releaseCommit=" + s.commit
	_, err := s.goCommand(t, "build", "-trimpath", "-tags="+tags, "-ldflags="+ldflags, "-o", path, "./cmd/allsum")
	return path, err
}

// goCommand runs go with none of the builder's own settings that change a binary.
// A variable that is empty would give way to go env -w, so each has a value.
func (s source) goCommand(t target, args ...string) (string, error) {
	return s.output([]string{
		"GOOS=" + t.os, "GOARCH=" + t.arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false",
	}, "go", args...)
}
