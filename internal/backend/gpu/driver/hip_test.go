package driver

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestNewestROCmComesFirst(t *testing.T) {
	opt := t.TempDir()
	for _, name := range []string{"rocm-6.2.4", "rocm-6.10.0", "rocm-5.7"} {
		if err := os.Mkdir(filepath.Join(opt, name), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	env := map[string]string{"ROCM_PATH": opt + "/rocm-6.2.4", "CONDA_PREFIX": "/conda"}
	want := []string{opt + "/rocm-6.2.4/lib", "", opt + "/rocm/lib", opt + "/rocm-6.10.0/lib", opt + "/rocm-5.7/lib", "/conda/lib"}
	if got := rocmDirs(func(name string) string { return env[name] }, opt); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
