package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// tools finds the programs in the comparison: those built in dir, and those installed in peers.
type tools struct {
	dir, peers string
	wrapper    []string // if not empty, a command that runs each rank
}

func (t *tools) built(name string) string     { return filepath.Join(t.dir, name) }
func (t *tools) peer(env, name string) string { return filepath.Join(t.peers, env, "bin", name) }

var packages = map[string][]string{
	"ompi": {"openmpi=5.0.11"}, "mpich": {"mpich=5.0.2"}, "torch": {"pytorch-cpu=2.13.0", "python=3.12"},
}

// prepare installs and builds the programs.
func (t *tools) prepare() error {
	if t.peers == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return err
		}
		t.peers = filepath.Join(cache, "allsum", "peers")
	}
	steps := [][]string{{"go", "build", "-o", t.dir, "./cmd/allsum", "./bench/peers/rank"}}
	for env, specs := range packages {
		prefix := filepath.Join(t.peers, env)
		if _, err := os.Stat(filepath.Join(prefix, "bin")); err != nil {
			create := []string{"micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "--override-channels"}
			steps = append(steps, append(create, specs...))
		}
		if env != "torch" {
			steps = append(steps, []string{
				"cc", "-O2", "-o", t.built(env), "bench/peers/others/mpi.c",
				"-I" + prefix + "/include", "-L" + prefix + "/lib", "-Wl,-rpath," + prefix + "/lib", "-lmpi",
			})
		}
	}
	for _, step := range steps {
		if out, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(step, " "), err, out)
		}
	}
	return nil
}
