// Command peers compares allsum's CPU collectives and messages with tuned Open MPI,
// MPICH and Gloo. The contenders take turns, so that they share any noise. From the
// repository's root, with cc and micromamba on PATH:
//
//	go run ./bench/peers [-rounds 5] [-only REGEXP] [-chart docs/speed.svg]
//
// It installs the peers from conda-forge under $ALLSUM_TEST_PEERS, or else in the
// user's cache, unless they are there. It prints Markdown tables.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

func main() {
	rounds := flag.Int("rounds", 5, "launches of each contender in each case")
	only := flag.String("only", "", "run only the cases whose titles match this `regexp`")
	chart := flag.String("chart", "", "write an SVG chart to this `file`")
	flag.Parse()
	if err := compare(*rounds, *only, *chart); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func compare(rounds int, only, chart string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	cases := slices.DeleteFunc(allCases(), func(c benchCase) bool { return !wanted.MatchString(c.title) })
	if rounds < 1 || len(cases) == 0 {
		return fmt.Errorf("-rounds %d and -only %q leave nothing to run", rounds, only)
	}
	dir, err := os.MkdirTemp("", "allsum-peers-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t := tools{dir: dir, peers: os.Getenv("ALLSUM_TEST_PEERS")}
	if err := t.prepare(); err != nil {
		return err
	}
	var results []result
	var oneThread, twoThreads []float64 // samples of copyRate
	for _, c := range cases {
		fmt.Fprintln(os.Stderr, c.title)
		oneThread, twoThreads = append(oneThread, copyRate(1)), append(twoThreads, copyRate(2))
		r, err := t.measure(c, rounds)
		if err != nil {
			return err
		}
		results = append(results, r)
	}
	printTables(results)
	fmt.Printf("\nOne thread copies memory at %.1f GB/s, and two at %.1f.\n", median(oneThread), median(twoThreads))
	if chart == "" {
		return nil
	}
	return os.WriteFile(chart, drawChart(results), 0o666)
}

// tools finds the programs in the comparison: those built in dir, and those installed in peers.
type tools struct{ dir, peers string }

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
		if _, err := t.run(nil, step); err != nil {
			return err
		}
	}
	return nil
}

// run returns what a command prints.
func (t *tools) run(env, command []string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a launcher ends its ranks
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	cmd.Env = slices.Concat(os.Environ(), env, []string{"TMPDIR=" + t.dir})
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, &stderr)
	}
	return string(out), nil
}

// measure launches each contender in turn, round after round.
func (t *tools) measure(c benchCase, rounds int) (result, error) {
	contenders := t.contenders(c)
	r := result{benchCase: c, contenders: contenders, times: make([][][]float64, len(contenders))}
	args := []string{c.op}
	for _, size := range c.sizes {
		args = append(args, strconv.Itoa(size))
	}
	for i := range contenders {
		r.times[i] = make([][]float64, len(c.sizes))
	}
	for turn := range rounds * len(contenders) {
		i := (turn + turn/len(contenders)) % len(contenders) // each round starts with another one
		out, err := t.run(contenders[i].env, slices.Concat(contenders[i].command, args))
		if err != nil {
			return r, err
		}
		lines := strings.NewReader(out)
		for s, size := range c.sizes {
			var printed int
			var micros float64
			if _, err := fmt.Fscan(lines, &printed, &micros); err != nil || printed != size {
				return r, fmt.Errorf("%s printed %q", contenders[i].name, out)
			}
			r.times[i][s] = append(r.times[i][s], micros)
		}
	}
	return r, nil
}

// copyRate returns the GB/s at which so many threads together copy 64 MiB each.
// No collective on that much data can move its bytes faster.
func copyRate(threads int) float64 {
	const size, turns = 64 << 20, 8
	var ready, done sync.WaitGroup
	ready.Add(threads)
	rates := make([]float64, threads)
	for i := range rates {
		done.Go(func() {
			dst, src := bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)
			ready.Done()
			ready.Wait()
			began := time.Now()
			for range turns {
				copy(dst, src)
			}
			rates[i] = size * turns / float64(time.Since(began))
		})
	}
	done.Wait()
	return slices.Min(rates) * float64(threads)
}
