// Command peers compares allsum's CPU collectives and messages with tuned Open MPI,
// MPICH and Gloo. The contenders take turns every few milliseconds, so that they share any
// noise, and are compared only within one state of the cores. From the repository's root,
// with cc and micromamba on PATH:
//
//	go run ./bench/peers [-runs 2] [-launches 3] [-wait 2m] [-only REGEXP] [-sizes LIST] [-chart docs/speed.svg]
//	go run ./bench/peers -instructions [-only REGEXP]
//
// It installs the peers from conda-forge under $ALLSUM_TEST_PEERS, or else in the
// user's cache, unless they are there. It prints Markdown tables.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	runs     = flag.Int("runs", 2, "runs of the whole table, which show how far it can be trusted")
	launches = flag.Int("launches", 3, "launches of each contender, for each case, state and run")
	wait     = flag.Duration("wait", 2*time.Minute, "how long each run waits for a state of the cores that it still lacks")
	only     = flag.String("only", "", "run only the cases whose titles match this `regexp`")
	sizes    = flag.String("sizes", "", "run only the sizes in this `list` of bytes, such as 8,4096")
	chart    = flag.String("chart", "", "write an SVG chart to this `file`")
	count    = flag.Bool("instructions", false, "count the instructions of short calls with valgrind, and time nothing")
)

func main() {
	flag.Parse()
	if err := compare(); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

// isUnwanted reports whether -sizes leaves out a size.
func isUnwanted(size int) bool {
	return *sizes != "" && !slices.Contains(strings.Split(*sizes, ","), strconv.Itoa(size))
}

// wantedCases returns the cases that the flags ask for, with the sizes that they ask for.
func wantedCases() ([]benchCase, error) {
	titles, err := regexp.Compile(*only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	var cases []benchCase
	for _, c := range allCases() {
		c.sizes = slices.DeleteFunc(slices.Clone(c.sizes), isUnwanted)
		if titles.MatchString(c.title) && len(c.sizes) > 0 {
			cases = append(cases, c)
		}
	}
	if *runs < 1 || *launches < 1 || len(cases) == 0 {
		return nil, fmt.Errorf("-runs %d, -launches %d, -only %q and -sizes %q leave nothing to run", *runs, *launches, *only, *sizes)
	}
	return cases, nil
}

func compare() error {
	cases, err := wantedCases()
	if err != nil {
		return err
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
	if *count {
		return t.printInstructions(cases)
	}
	var results []*result
	for _, c := range cases {
		results = append(results, &result{
			benchCase: c, contenders: t.contenders(c), runs: *runs, launches: *launches,
			micros: map[series][]float64{}, launched: map[series]int{},
		})
	}
	var oneThread, twoThreads []float64 // samples of copyRate
	for run := range *runs {
		fmt.Fprintf(os.Stderr, "run %d of %d\n", run+1, *runs)
		oneThread = append(oneThread, copyRate(1))
		twoThreads = append(twoThreads, copyRate(2))
		if err := t.measure(results, run, *wait); err != nil {
			return err
		}
	}
	printTables(results)
	fmt.Printf("One thread copies memory at %.1f GB/s, and two at %.1f.\n", median(oneThread), median(twoThreads))
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, drawChart(results), 0o666)
}
