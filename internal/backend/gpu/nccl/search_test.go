package nccl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSearchDirs(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for path, content := range map[string]string{
		"venv/bin/python3": "", "venv/lib/python3.12/site-packages/x": "",
		"usr/bin/python3": "", "usr/local/lib/python3.11/dist-packages/x": "",
		"home/.local/lib/python3.11/site-packages/x": "",
		"conda/lib/python3.13/site-packages/x":       "",
		"pyenv/shims/python":                         "", "pyenv/version": "3.10.1\n",
		"pyenv/versions/3.10.1/lib/python3.10/site-packages/x": "",
		"pyenv/versions/3.9.2/lib/python3.9/site-packages/x":   "",
		"links/bin/x": "",
	} {
		path = filepath.Join(root, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(root+"/usr/bin/python3", root+"/links/bin/python3"); err != nil {
		t.Fatal(err)
	}

	const wheel = "-packages/nvidia/nccl/lib"
	for _, test := range []struct {
		env  map[string]string // ~ stands for the root
		want []string          // those under the root, and the loader's path
	}{
		{nil, []string{""}},
		{
			map[string]string{"NCCL_HOME": "~/nccl", "CUDA_HOME": "~/cuda", "CONDA_PREFIX": "~/conda"},
			[]string{"~/nccl/lib", "", "~/cuda/lib64", "~/conda/lib", "~/conda/lib/python3.13/site" + wheel},
		},
		{
			map[string]string{"VIRTUAL_ENV": "~/venv", "PATH": "~/venv/bin:~/usr/bin", "PYTHONPATH": "~/my-packages"},
			[]string{"", "~/my" + wheel, "~/venv/lib/python3.12/site" + wheel},
		},
		{
			map[string]string{"PATH": "~/conda/bin:~/links/bin", "HOME": "~/home"},
			[]string{"", "~/usr/local/lib/python3.11/dist" + wheel, "~/home/.local/lib/python3.11/site" + wheel},
		},
		{map[string]string{"PATH": "~/pyenv/shims"}, []string{"", "~/pyenv/versions/3.10.1/lib/python3.10/site" + wheel}},
		{map[string]string{"PATH": "~/pyenv/shims", "PYENV_VERSION": "3.9.2"}, []string{"", "~/pyenv/versions/3.9.2/lib/python3.9/site" + wheel}},
	} {
		var got []string
		for _, dir := range searchDirs(func(name string) string { return strings.ReplaceAll(test.env[name], "~", root) }, false) {
			if dir == "" || strings.HasPrefix(dir, root) {
				got = append(got, strings.Replace(dir, root, "~", 1))
			}
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("with %v (-want +got):\n%s", test.env, diff)
		}
	}
}
