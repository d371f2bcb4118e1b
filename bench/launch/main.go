// Command launch times jobs from launch to exit under allsum run, Open MPI's
// mpirun and torchrun. The launchers take turns, so that they share any noise.
// From the repository's root:
//
//	go run ./bench/launch [-ranks 8] [-rounds 9]
//
// One table is for the smallest real job, written for each launcher's own
// library. The other is for the launchers alone. mpirun and torchrun are looked
// for under $ALLSUM_TEST_PEERS if it is set, or else on PATH.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

func main() {
	ranks := flag.Int("ranks", 8, "ranks in the job")
	rounds := flag.Int("rounds", 9, "timed runs of each launcher, after one to warm up")
	flag.Parse()
	if err := compare(*ranks, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "launch:", err)
		os.Exit(1)
	}
}

// An entry is one way to run a job, and how long it took.
type entry struct {
	name    string
	command []string
	times   []time.Duration
}

func compare(ranks, rounds int) error {
	if ranks < 1 || rounds < 1 {
		return errors.New("-ranks and -rounds must be at least 1")
	}
	dir, err := os.MkdirTemp("", "allsum-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	in := func(name string) string { return filepath.Join(dir, name) }
	const jobs = "./bench/launch/jobs/"
	err = errors.Join(
		run(dir, "go", "build", "-o", dir, "./cmd/allsum", jobs+"nothing", jobs+"sum"),
		run(dir, peer("ompi", "mpicc"), "-O2", "-o", in("sum-mpi"), jobs+"sum.c"),
	)
	if err != nil {
		return err
	}

	n := strconv.Itoa(ranks)
	allsum := []string{in("allsum"), "run", "--standalone", "--nproc-per-node", n}
	mpirun := []string{peer("ompi", "mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", n}
	// Without these, Open MPI spends most of its start in a search for networks.
	mpirun = append(mpirun, "--mca", "pml", "ob1", "--mca", "btl", "sm,self", "--mca", "mpi_yield_when_idle", "1")
	torchrun := []string{peer("torch", "torchrun"), "--standalone", "--nproc-per-node", n}
	newEntry := func(name string, launcher []string, program ...string) *entry {
		return &entry{name: name, command: slices.Concat(launcher, program)}
	}
	return errors.Join(
		timeInTurns(dir, rounds, "join, sum one number, leave",
			newEntry("allsum run, Go", allsum, in("sum")),
			newEntry("mpirun, C", mpirun, in("sum-mpi")),
			newEntry("torchrun, Python", torchrun, jobs+"sum.py")),
		timeInTurns(dir, rounds, "an empty Go program",
			newEntry("allsum run", allsum, in("nothing")),
			newEntry("mpirun", mpirun, in("nothing")),
			newEntry("torchrun", torchrun, "--no-python", in("nothing"))),
	)
}

// timeInTurns runs each entry once in every round, and prints a table. The first
// round is not timed.
func timeInTurns(dir string, rounds int, title string, entries ...*entry) error {
	for round := range rounds + 1 {
		for i := range entries {
			e := entries[(round+i)%len(entries)]
			began := time.Now()
			if err := run(dir, e.command...); err != nil {
				return err
			}
			if round > 0 {
				e.times = append(e.times, time.Since(began))
			}
		}
	}
	ms := func(e *entry, quantile float64) float64 {
		return slices.Sorted(slices.Values(e.times))[int(quantile*float64(len(e.times)-1))].Seconds() * 1000
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "%s\tmedian ms\tleast\tmost\tmedian / allsum's\n", title)
	for _, e := range entries {
		fmt.Fprintf(table, "  %s\t%.1f\t%.1f\t%.1f\t%.1f\n", e.name, ms(e, 0.5), ms(e, 0), ms(e, 1), ms(e, 0.5)/ms(entries[0], 0.5))
	}
	return table.Flush()
}

func run(tmp string, command ...string) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp, "OMPI_CC=cc")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command[0], err, out)
	}
	return nil
}

func peer(env, name string) string {
	if root := os.Getenv("ALLSUM_TEST_PEERS"); root != "" {
		return filepath.Join(root, env, "bin", name)
	}
	return name
}
