//go:build linux

// Command scale measures what joining and a verdict cost as a job grows:
//
//	go run ./bench/scale [-ranks 200,500,1000,2048] [-processes 8] [-rounds 3]
//
// The ranks are goroutines that call allsum.Join, with a token, spread over a few
// processes. All that they say to the store and to each other goes over real
// sockets, on loopback; the barrier that ends Join uses shared memory. The store
// has this process to itself. The job then idles, and at last one rank aborts.
// Each figure is the median of the rounds.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

func main() {
	sizes := flag.String("ranks", "200,500,1000,2048", "sizes of the jobs")
	processes := flag.Int("processes", 8, "processes among which the ranks are divided; each rank takes some 25 descriptors")
	rounds := flag.Int("rounds", 3, "jobs of each size")
	flag.Parse()
	var err error
	if os.Getenv(workerVariable) != "" {
		err = work()
	} else {
		err = sweep(strings.Split(*sizes, ","), *processes, *rounds)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

// A figure is one measurement of a job.
type figure struct {
	name  string
	value float64
}

func sweep(sizes []string, processes, rounds int) error {
	rows := []string{"ranks"}
	for _, text := range sizes {
		size, err := strconv.Atoi(text)
		if err != nil || size < 2 || processes < 1 || rounds < 1 {
			return fmt.Errorf("cannot run %d rounds of %q ranks in %d processes", rounds, text, processes)
		}
		jobs := make([][]figure, rounds)
		for i := range jobs {
			if jobs[i], err = measure(size, min(processes, size)); err != nil {
				return err
			}
		}
		rows[0] += "\t" + text
		for i, f := range jobs[0] {
			if len(rows) == i+1 {
				rows = append(rows, f.name)
			}
			var values []float64
			for _, job := range jobs {
				values = append(values, job[i].value)
			}
			slices.Sort(values)
			rows[i+1] += fmt.Sprintf("\t%.2f", values[rounds/2])
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	return table.Flush()
}
