package main

import (
	"context"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// tag is the version of the snapshot from which everything is installed.
const tag = "v0.1.0-rc.1"

// isolatedGit keeps git from the user's settings, and from the network.
var isolatedGit = []string{
	"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=",
}

func command(t *testing.T, dir string, env []string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute) // decides only how long a broken test takes
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), isolatedGit, env)
	return cmd
}

// output runs a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func runIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	return output(t, command(t, dir, nil, args...))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

// publicDir returns a directory that other users can enter.
func publicDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	must(t, os.Chmod(dir, 0o755))
	return dir
}

// snapshot returns a new repository with the working tree as its one, tagged,
// commit. The checkout itself may be dirty, shallow or no repository at all.
func snapshot(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out installing")
	}
	need.Program(t, "git")
	dir, tree := t.TempDir(), os.DirFS("../..")
	must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch ignored := path == ".git" || path == "build"; {
		case err != nil:
			return err
		case entry.IsDir() && ignored:
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(dir, path), 0o755)
		case ignored || !entry.Type().IsRegular():
			return nil
		}
		data, err := fs.ReadFile(tree, path)
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, path), data, 0o644)
	}))
	runIn(t, dir, "sh", "-ec", "git init -q; git add -A; git commit -qm snapshot; git tag "+tag)
	// Building and testing leave out some modules. All that follows is offline.
	if out, err := command(t, dir, nil, "go", "mod", "download").CombinedOutput(); err != nil {
		need.Missing(t, "the modules that `go mod download` fetches: %s", out)
	}
	return dir
}

// asUser returns a command for a user who is not root, and has no home, no Go and no GPU.
func asUser(t *testing.T, args ...string) *exec.Cmd {
	cmd := command(t, "/", nil, args...)
	cmd.Env = []string{"PATH=/nonexistent", "HOME=/nonexistent", "CUDA_VISIBLE_DEVICES="}
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// works checks an installed command's version, and that it passes allsum check.
func works(t *testing.T, program string, static bool) {
	t.Helper()
	line := output(t, asUser(t, program, "--version"))
	contains(t, line, "allsum "+tag+" (")
	if strings.Contains(line, "CPU only") != (static || runtime.GOOS != "linux") {
		t.Errorf("static is %v, and the version is %s", static, line)
	}
	passed(t, output(t, asUser(t, program, "check", "--json", "--backend=cpu", "--nproc-per-node=2", "--tensor-elements=1000")))
}

func passed(t *testing.T, report string) {
	t.Helper()
	var r struct {
		Status     string
		WorldSize  int `json:"world_size"`
		Transports []string
	}
	must(t, json.Unmarshal([]byte(report), &r))
	if r.Status != "passed" || r.WorldSize != 2 || runtime.GOOS == "linux" && fmt.Sprint(r.Transports) != "[shm]" {
		t.Errorf("got %s", report)
	}
}

// inspect returns a Linux program's machine, and whether it needs no loader.
func inspect(t *testing.T, program string) (machine elf.Machine, static bool) {
	t.Helper()
	f, err := elf.Open(program)
	must(t, err)
	defer f.Close()
	return f.Machine, !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
