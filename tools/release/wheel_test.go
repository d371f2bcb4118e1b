package main

import (
	"archive/zip"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/tools/internal/build"
)

// useOldGlibc puts conda-forge's compilers on PATH, with their glibc 2.17.
func useOldGlibc(t *testing.T) {
	bin := filepath.Dir(need.Peer(t, "cc", "aarch64-conda-linux-gnu-gcc"))
	t.Setenv("PATH", os.Getenv("PATH")+":"+bin)
	t.Setenv("CC", "")
}

// virtualEnvironment returns the bin directory of a new one, which has no PyTorch.
func virtualEnvironment(t *testing.T) string {
	dir := publicDir(t)
	runIn(t, dir, need.Peer(t, "torch-oldest", "python"), "-m", "venv", ".")
	return dir + "/bin"
}

func pip(t *testing.T, bin string, args ...string) {
	t.Helper()
	env := []string{"PIP_NO_INDEX=1", "PIP_NO_CACHE_DIR=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "GOPROXY=off"}
	output(t, command(t, bin, env, append([]string{bin + "/pip"}, args...)...))
}

// worksWithoutPyTorch checks the command, and that Python can load the library.
func worksWithoutPyTorch(t *testing.T, bin string) {
	t.Helper()
	works(t, bin+"/allsum", false)
	const script = `import importlib.metadata, allsum._core
print(importlib.metadata.version("allsum"), allsum._core.invoke("constants", 0, b""))`
	contains(t, runIn(t, bin, bin+"/python", "-c", script), "0.1.0rc1 ", "bfloat16")
}

func (b releaseDir) wheels(t *testing.T) {
	for machine, want := range map[string]elf.Machine{"x86_64": elf.EM_X86_64, "aarch64": elf.EM_AARCH64} {
		path := filepath.Join(string(b), "allsum-0.1.0rc1-cp310-abi3-manylinux_2_17_"+machine+".whl")
		archive, err := zip.OpenReader(path)
		must(t, err)
		defer archive.Close()
		dir := t.TempDir()
		must(t, os.CopyFS(dir, archive))
		library, err := elf.Open(dir + "/allsum/_core.abi3.so")
		must(t, err)
		defer library.Close()
		needed, err := library.ImportedLibraries()
		must(t, err)
		if library.Machine != want || strings.Contains(strings.Join(needed, " "), "torch") {
			t.Errorf("%s is for %v, and needs %q", path, library.Machine, needed)
		}
		if (machine == "x86_64") != (runtime.GOARCH == "amd64") {
			continue
		}
		bin := virtualEnvironment(t)
		pip(t, bin, "install", path)
		worksWithoutPyTorch(t, bin)
		// As torchrun does, it takes the environment's Python, which is not on PATH.
		must(t, os.WriteFile(dir+"/prefix.py", []byte("import sys; print(sys.prefix)"), 0o644))
		contains(t, runIn(t, dir, bin+"/allsum", "run", "prefix.py"), filepath.Dir(bin))
		pip(t, bin, "uninstall", "--yes", "allsum")
		if left := runIn(t, bin, "find", "..", "-iname", "*allsum*", "-type", "f"); left != "" {
			t.Errorf("removing it left:\n%s", left)
		}
	}
}

func TestPipInstallsFromSource(t *testing.T) {
	repository := snapshot(t)
	useOldGlibc(t)
	bin := virtualEnvironment(t)
	for _, source := range []string{repository, "git+file://" + repository} {
		pip(t, bin, "install", "--force-reinstall", source)
		worksWithoutPyTorch(t, bin)
	}
}

func TestReleaseWithoutACompilerLacksOnlyTheWheel(t *testing.T) {
	t.Setenv("CC", "no-such-compiler")
	t.Setenv("CGO_ENABLED", "0")
	b := buildRelease(t, snapshot(t), "./release", "-only", native)
	if names, _ := os.ReadDir(string(b)); len(names) != 4 {
		t.Errorf("got %v", names)
	}
}

func TestPythonVersions(t *testing.T) {
	for version, want := range map[string]string{
		"v1.2.3":                               "1.2.3",
		"v1.2.3-rc.1":                          "1.2.3rc1",
		"v1.2.3-beta2+Local":                   "1.2.3b2+local",
		"v1.2.3-nightly.4":                     "1.2.3.dev0+nightly.4",
		"v0.0.0+20260102030405.gabcdef1.dirty": "0.0.0+20260102030405.gabcdef1.dirty",
	} {
		if got := build.PythonVersion(version); got != want {
			t.Errorf("%s became %s, want %s", version, got, want)
		}
	}
}
