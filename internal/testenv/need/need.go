// Package need lets a test ask for what a machine with only Go may lack.
//
// A test that does not get it is skipped, and says what is missing. With
// ALLSUM_TEST_REQUIRE=all, as in CI, it fails instead. A missing GPU fails
// only with ALLSUM_TEST_REQUIRE=gpu.
package need

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing ends the test because the machine lacks what the message describes.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	skipOrFail(t, "all", fmt.Sprintf(format, args...))
}

// MissingGPU ends the test because there is no usable GPU, for the reason given.
func MissingGPU(t testing.TB, reason error) {
	t.Helper()
	skipOrFail(t, "gpu", fmt.Sprintf("a GPU: %v", reason))
}

// GPURequired reports whether this is a run on hardware, where a test double must not replace the GPU.
func GPURequired() bool { return os.Getenv("ALLSUM_TEST_REQUIRE") == "gpu" }

// skipOrFail fails the test if ALLSUM_TEST_REQUIRE has this level, and skips it otherwise.
func skipOrFail(t testing.TB, level, what string) {
	t.Helper()
	if os.Getenv("ALLSUM_TEST_REQUIRE") == level {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Program returns the path of a program on PATH, or in the sbin directories
// that an ordinary user's PATH leaves out.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, "the program %s", name)
	return ""
}

// Peer returns the path of a program in one of the conda environments that
// .ci/run installs under $ALLSUM_TEST_PEERS, such as Peer(t, "torch", "python").
// These are slow to start, so -short skips the test.
func Peer(t testing.TB, env, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out %s", name)
	}
	program := "bin/" + name
	return filepath.Join(Prefix(t, env, program), program)
}

// Prefix returns the directory of one of the conda environments of [Peer]. The
// environment must contain the file.
func Prefix(t testing.TB, env, file string) string {
	t.Helper()
	root := os.Getenv("ALLSUM_TEST_PEERS")
	if _, err := os.Stat(filepath.Join(root, env, file)); root == "" || err != nil {
		Missing(t, "%s/%s under $ALLSUM_TEST_PEERS (.ci/run installs it)", env, file)
	}
	return filepath.Join(root, env)
}

// SourceFile returns the absolute path of a file in this module's source, given
// its path from the module's root.
func SourceFile(t testing.TB, name string) string {
	t.Helper()
	goMod, err := exec.Command(Program(t, "go"), "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("go env GOMOD: %v", err)
	}
	return filepath.Join(filepath.Dir(string(goMod)), name)
}
