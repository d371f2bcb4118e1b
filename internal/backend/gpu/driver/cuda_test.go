package driver

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

// buildDriver returns a directory with a driver of one GPU, whose functions all give one result.
func buildDriver(t *testing.T, result string) string {
	needed, _ := new(api).symbols()
	source := "int cuDeviceGetCount(int *n) { *n = 1; return " + result + "; }\n"
	for _, s := range needed {
		if s.cuda != "cuDeviceGetCount" {
			source += "int " + s.cuda + "(void) { return " + result + "; }\n"
		}
	}
	dir := t.TempDir()
	cc := exec.Command(need.Program(t, "gcc"), "-shared", "-fPIC", "-o", filepath.Join(dir, "libcuda.so.1"), "-xc", "-")
	cc.Stdin, cc.Stderr = strings.NewReader(source), os.Stderr
	if err := cc.Run(); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestStubIsSkippedAndRemembered(t *testing.T) {
	if err := dl.Supported(); err != nil {
		t.Skip(err)
	}
	defer func(dirs []string) { cudaDirs = dirs }(cudaDirs)
	cudaDirs = []string{buildDriver(t, "34"), buildDriver(t, "0")}
	d, err := CUDA()
	if err != nil {
		t.Fatal(err)
	}
	if filepath.Dir(d.Stub()) != cudaDirs[0] || filepath.Dir(d.File()) != cudaDirs[1] {
		t.Errorf("skipped %q for %q", d.Stub(), d.File())
	}
}
