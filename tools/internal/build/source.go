// Package build compiles allsum for a release, and makes its wheel. It needs only the
// standard library, so that pip has no more to download than allsum itself needs.
package build

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Source is the tree that is released.
type Source struct {
	Dir, Version string
	Commit       string    // empty outside a repository
	Time         time.Time // of every file in the release
}

var semanticVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?(\+[0-9A-Za-z.]+)?$`)

// Describe finds the version of the tree in dir. Unless one is given, it is the commit's
// tag, or else one that sorts after the last tag, as v1.2.3+20260102030405.gabcdef1
// does. Uncommitted changes add ".dirty".
func Describe(dir, version string) (Source, error) {
	s := Source{Dir: dir, Version: "v0.0.0+unknown", Time: time.Now()}
	// Unpacked source may lie within some other repository.
	if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
		if err := s.readGit(); err != nil {
			return s, err
		}
	}
	if text := os.Getenv("SOURCE_DATE_EPOCH"); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return s, fmt.Errorf("SOURCE_DATE_EPOCH=%q: want seconds since 1970", text)
		}
		s.Time = time.Unix(int64(seconds), 0)
	}
	s.Version = cmp.Or(version, s.Version)
	s.Time = s.Time.UTC().Truncate(time.Second)
	if !semanticVersion.MatchString(s.Version) {
		return s, fmt.Errorf("the version is %q: want one like v1.2.3 or v1.2.3-rc.1", s.Version)
	}
	return s, nil
}

func (s *Source) readGit() error {
	git := func(args ...string) (string, error) {
		out, err := s.Output(nil, "git", args...)
		return strings.TrimSpace(out), err
	}
	head, err := git("log", "-1", "--no-show-signature", "--format=%H %ct")
	if err != nil {
		return err
	}
	var seconds int64
	if _, err := fmt.Sscan(head, &s.Commit, &seconds); err != nil {
		return fmt.Errorf("git log printed %q: %w", head, err)
	}
	s.Time = time.Unix(seconds, 0).UTC()
	changes, err := git("status", "--porcelain")
	if err != nil {
		return err
	}
	// These fail where there is no such tag, as in a shallow clone.
	exact, _ := git("describe", "--tags", "--match=v[0-9]*", "--exact-match")
	last, _ := git("describe", "--tags", "--match=v[0-9]*", "--abbrev=0")
	s.Version = exact
	if exact == "" || changes != "" {
		s.Version = fmt.Sprintf("%s+%s.g%.7s", cmp.Or(last, "v0.0.0"), s.Time.Format("20060102150405"), s.Commit)
	}
	if changes != "" {
		s.Version += ".dirty"
	}
	return nil
}

// Output runs a program in the tree, with further variables.
func (s Source) Output(env []string, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir = s.Dir
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}
