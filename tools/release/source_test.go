package main

import (
	"regexp"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/tools/internal/build"
)

func TestVersions(t *testing.T) {
	need.Program(t, "git")
	t.Setenv("SOURCE_DATE_EPOCH", "")
	dir := t.TempDir()
	const commit = "git add -A; GIT_COMMITTER_DATE=2026-01-02T03:04:05Z git commit -qm change"
	for _, step := range []struct{ script, given, want string }{
		{":", "", `v0\.0\.0\+unknown`},
		{":", "v2.0.0", `v2\.0\.0`},
		{"git init -q; echo 1 >a; " + commit, "", `v0\.0\.0\+20260102030405\.g\w{7}`},
		{"git tag v1.2.3; git tag other", "", `v1\.2\.3`},
		{"echo 2 >b", "", `v1\.2\.3\+20260102030405\.g\w{7}\.dirty`},
		{commit, "", `v1\.2\.3\+20260102030405\.g\w{7}`},
	} {
		runIn(t, dir, "sh", "-ec", step.script)
		if s, err := build.Describe(dir, step.given); err != nil || !regexp.MustCompile("^"+step.want+"$").MatchString(s.Version) {
			t.Errorf("after %q: got %q and %v, want %s", step.script, s.Version, err, step.want)
		}
	}
	for _, bad := range []string{"1.2.3", "v1.2", "v1.2.3 final"} {
		if _, err := build.Describe(dir, bad); err == nil {
			t.Errorf("the version %q is accepted", bad)
		}
	}
	t.Setenv("SOURCE_DATE_EPOCH", "86400")
	if s, err := build.Describe(dir, ""); err != nil || s.Time.Unix() != 86400 {
		t.Errorf("got %v, %v", s.Time, err)
	}
	if _, err := build.Choose("linux-amd64,plan9-386"); err == nil {
		t.Error("an unknown target is accepted")
	}
}
