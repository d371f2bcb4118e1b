package build

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// machines has Linux's name for each of Go's architectures.
var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// ErrNoCompiler says that the wheel's library cannot be built.
var ErrNoCompiler = errors.New("it needs a C compiler")

// compiler finds the C compiler for a target. Unless a variable names one, it prefers
// conda-forge's, which can link against an older glibc than this host's.
func compiler(t Target) (string, error) {
	machine := machines[t.Arch]
	native := t.OS == runtime.GOOS && t.Arch == runtime.GOARCH
	variable := "CC_FOR_linux_" + t.Arch
	names := []string{machine + "-conda-linux-gnu-gcc", machine + "-linux-gnu-gcc"}
	if native {
		variable = "CC"
		names = append(names, "cc", "gcc", "clang")
	}
	if given := strings.Fields(os.Getenv(variable)); len(given) > 0 {
		if _, err := exec.LookPath(given[0]); err != nil {
			return "", fmt.Errorf("%w, and %s names none: %w", ErrNoCompiler, variable, err)
		}
		return os.Getenv(variable), nil
	}
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			return name, nil
		}
	}
	return "", fmt.Errorf("%w: set %s, or put one of %s on PATH", ErrNoCompiler, variable, strings.Join(names, ", "))
}

// library compiles the Python extension into a directory, and returns its path.
func (s Source) library(t Target, dir string) (string, error) {
	cc, err := compiler(t)
	if err != nil {
		return "", err
	}
	// The file's name is part of its content, so it is the same for every target.
	path := filepath.Join(dir, t.String()+"-library", "_core.abi3.so")
	env := []string{"CGO_ENABLED=1", "CC=" + cc, "CGO_CFLAGS=-O2", "CGO_CPPFLAGS=-DNDEBUG", "CGO_LDFLAGS=-O2"}
	_, err = s.goCommand(t, env, "build", "-trimpath", "-tags=wheel", "-buildmode=c-shared", "-ldflags=-s -w", "-o", path, "./python/core")
	return path, err
}

// platformTag returns the wheel's tag, by the newest glibc that one of its programs needs.
func platformTag(t Target, programs ...string) (string, error) {
	const oldest = 17 // the first manylinux for arm64
	needed := 0
	for _, program := range programs {
		f, err := elf.Open(program)
		if err != nil {
			return "", err
		}
		defer f.Close()
		libraries, _ := f.DynamicVersionNeeds() // a program may need no versions
		for _, library := range libraries {
			for _, version := range library.Needs {
				var minor int
				if _, err := fmt.Sscanf(version.Dep, "GLIBC_2.%d", &minor); err == nil {
					needed = max(needed, minor, oldest)
				} else if version.Dep == "GLIBC_ABI_DT_RELR" {
					needed = max(needed, 36)
				}
			}
		}
	}
	if needed == 0 { // the C library is not glibc
		return "linux_" + machines[t.Arch], nil
	}
	return fmt.Sprintf("manylinux_2_%d_%s", needed, machines[t.Arch]), nil
}
