package nccl

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestParseConf(t *testing.T) {
	long := strings.Repeat("x", maxConfField)
	for text, want := range map[string]map[string]string{
		"A=1\nB=2":               {"A": "1", "B": "2"},
		"A=\nA=2\n":              {"A": ""},
		"#A=1\n\nA\n=1\nA==eth0": {"A": "=eth0"},
		" A = \"1\" # one\r\n":   {" A ": " \"1\" # one\r"},
		"A\x00=1\nB=2\x003":      {"B": "2"},
		long + "y=" + long + "z": {long: long},
	} {
		got := map[string]string{}
		parseConf(got, text)
		if !maps.Equal(got, want) {
			t.Errorf("%q sets %q, want %q", text, got, want)
		}
	}
}

func TestReadConfPrefersTheUsersFile(t *testing.T) {
	root := fstest.MapFS{
		"etc/nccl.conf":     {Data: []byte("A=system\nB=system")},
		"home/u/.nccl.conf": {Data: []byte("A=home")},
		"opt/job.conf":      {Data: []byte("B=job")},
	}
	for _, test := range []struct{ home, conf, wantA, wantB string }{
		{"", "", "system", "system"},
		{"/home/u", "", "home", "system"},
		{"/home/u", "/opt/job.conf", "system", "job"},
		{"/home/u", "/opt/absent.conf", "system", "system"},
	} {
		env := map[string]string{"HOME": test.home, "NCCL_CONF_FILE": test.conf}
		got, truncated := ReadConf(root, "nccl", func(name string) string { return env[name] })
		if got["A"] != test.wantA || got["B"] != test.wantB || truncated != nil {
			t.Errorf("with %v: got %v, and %q truncated", env, got, truncated)
		}
	}
}

func TestRCCLHasFilesOfItsOwn(t *testing.T) {
	root := fstest.MapFS{"etc/nccl.conf": {Data: []byte("A=1")}, "etc/rccl.conf": {Data: []byte("B=1")}, "u/.rccl.conf": {Data: []byte("C=1")}}
	got, _ := ReadConf(root, "rccl", func(name string) string { return map[string]string{"HOME": "/u"}[name] })
	if !maps.Equal(got, map[string]string{"B": "1", "C": "1"}) {
		t.Errorf("got %v", got)
	}
}

func TestReadConfDropsALineAtTheSizeLimit(t *testing.T) {
	const head = "A=1\n"
	text := head + strings.Repeat("\n", MaxConfSize-len(head)-len("B=12")) + "B=1234\n"
	got, truncated := ReadConf(fstest.MapFS{"etc/nccl.conf": {Data: []byte(text)}}, "nccl", func(string) string { return "" })
	if !maps.Equal(got, map[string]string{"A": "1"}) || !slices.Equal(truncated, []string{"/etc/nccl.conf"}) {
		t.Errorf("got %v, and %q truncated", got, truncated)
	}
	if text, whole := readLines(os.DirFS("/"), "dev/zero"); text != "" || whole {
		t.Errorf("an endless line gave %d bytes, and whole = %v", len(text), whole)
	}
}

func TestUserSettingsPreferTheEnvironment(t *testing.T) {
	dir := t.TempDir()
	text := "#NCCL_TEST_A=no\nNCCL_TEST_AB=no\nNCCL_TEST_A==eth0\nNCCL_TEST_B=file\nNCCL_TEST_D=file\n"
	if err := os.WriteFile(filepath.Join(dir, "conf"), []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	t.Setenv("NCCL_CONF_FILE", filepath.Join("..", filepath.Base(dir), "conf"))
	t.Setenv("NCCL_TEST_B", "environment")
	t.Setenv("NCCL_TEST_D", "")
	user := UserSettings("nccl")
	for name, want := range map[string]string{"NCCL_TEST_A": "=eth0", "NCCL_TEST_B": "environment", "NCCL_TEST_C": "", "NCCL_TEST_D": ""} {
		if got := user(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

// Whatever a file holds, it sets only what an environment can hold, and replaces nothing.
func FuzzParseConf(f *testing.F) {
	for _, seed := range []string{"A=1\nA=2\n#B=3\nC==\x00\r\n=", "SET=again"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		vars := map[string]string{"SET": "first"}
		parseConf(vars, text)
		for name, value := range vars {
			badName := name == "" || name[0] == '#' || strings.ContainsAny(name, "=\n\x00")
			if badName || strings.ContainsAny(value, "\n\x00") || max(len(name), len(value)) > maxConfField {
				t.Errorf("%q is set to %q", name, value)
			}
		}
		if vars["SET"] != "first" {
			t.Errorf("a value was replaced by %q", vars["SET"])
		}
	})
}
