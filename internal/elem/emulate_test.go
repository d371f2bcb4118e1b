package elem

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// TestArm64 runs the other tests on the NEON kernels, under emulation.
func TestArm64(t *testing.T) {
	if runtime.GOARCH == "arm64" || runtime.GOOS != "linux" {
		t.Skip("emulation is for Linux on other processors")
	}
	if testing.Short() {
		t.Skip("it builds the package and its imports for arm64")
	}
	qemu := need.Program(t, "qemu-aarch64")
	cmd := exec.CommandContext(t.Context(), need.Program(t, "go"), "test", "-count=1", "-exec", qemu, ".")
	cmd.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0", "GOFLAGS=")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}
