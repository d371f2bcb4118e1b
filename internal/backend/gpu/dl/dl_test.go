package dl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/testenv/need"
)

func TestApplyPassesEveryArgumentOnAnAlignedStack(t *testing.T) {
	if err := dl.Supported(); err != nil {
		t.Skip(err)
	}
	source := filepath.Join(t.TempDir(), "f.c")
	library := filepath.Join(t.TempDir(), "f.so")
	err := os.WriteFile(source, []byte(`int f(long a, long b, long c, long d, long e, long f, long g, long h) {
		if ((long)__builtin_frame_address(0) % 16) return 0;
		return -(((((((a*10 + b)*10 + c)*10 + d)*10 + e)*10 + f)*10 + g)*10 + (h >> 40));
	}`), 0o644)
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(need.Program(t, "gcc"), "-shared", "-fPIC", "-o", library, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	lib, err := dl.Open(library)
	if err != nil {
		t.Fatal(err)
	}
	defer lib.Close()
	f := lib.Lookup("f")
	args := &dl.Args{1, 2, 3, 4, 5, 6, 7, 8 << 40}
	if got := int32(f.Apply(args)); got != -12345678 {
		t.Errorf("f = %d, want -12345678", got)
	}
	if allocs := testing.AllocsPerRun(100, func() { f.Apply(args) }); allocs > 0 {
		t.Errorf("Apply allocates %v times", allocs)
	}
}
