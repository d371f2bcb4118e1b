// Package wheeltest builds the Python wheel from this tree, and installs it outside it.
package wheeltest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

var installed struct {
	sync.Once
	dir string
	err error
}

// Dir returns the directory for PYTHONPATH, which serves every Python. It has the command
// as bin/allsum. TestMain must call Remove in the end.
func Dir(t testing.TB) string {
	t.Helper()
	python := need.Peer(t, "torch", "python")
	need.Program(t, "cc")
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux")
	}
	tools := need.SourceFile(t, "tools")
	installed.Do(func() { installed.err = install(python, tools) })
	if installed.err != nil {
		t.Fatal(installed.err)
	}
	return filepath.Join(installed.dir, "site-packages")
}

func install(python, tools string) (err error) {
	if installed.dir, err = os.MkdirTemp("", "allsum-wheel-"); err != nil {
		return err
	}
	name, err := output("go", "run", "-C", tools, "./wheel", installed.dir)
	if err != nil {
		return err
	}
	_, err = output(python, "-m", "pip", "install", "--no-index", "--disable-pip-version-check",
		"--target", filepath.Join(installed.dir, "site-packages"), filepath.Join(installed.dir, name))
	return err
}

func output(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(bytes.TrimSpace(out)), nil
}

// Remove deletes what Dir has made.
func Remove() { _ = os.RemoveAll(installed.dir) } // harmless without a name
