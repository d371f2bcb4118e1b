package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	sizeHeads = "8 B | 4 KiB | 64 KiB | 1 MiB | 4 MiB | 64 MiB |"
	noFigure  = "–"
)

// digits writes three significant digits, or a whole number.
func digits(x float64) string {
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(x)))), 64)
}

func ratio(x float64, ok bool) string {
	if !ok {
		return noFigure
	}
	return digits(x)
}

// printTables writes, for each state that has figures, one table of ratios and one of times.
func printTables(results []*result) {
	for in := range states {
		measured := slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return !r.hasCells(in) })
		if len(measured) == 0 {
			fmt.Printf("%v: too few batches.\n\n", in)
			continue
		}
		fmt.Printf("| %v: times faster | Mean | In each run | %s\n|---|%s\n", in, sizeHeads, strings.Repeat("--:|", len(usualSizes)+2))
		for _, r := range measured {
			var byRun []string
			for run := range r.runs {
				byRun = append(byRun, ratio(r.speedup(run, in)))
			}
			ratios := r.row(in, func(c cell) string { return ratio(c.speedup(), true) })
			fmt.Printf("| %s | **%s** | %s | %s |\n", r.title, ratio(r.speedup(allRuns, in)), strings.Join(byRun, ", "), ratios)
		}
		fmt.Printf("\n| %v: µs of allsum / best peer | %s\n|---|%s\n", in, sizeHeads, strings.Repeat("--:|", len(usualSizes)))
		for _, r := range measured {
			times := r.row(in, func(c cell) string { return fmt.Sprintf("%s / %s %c", digits(c.ours), digits(c.theirs), c.peer[0]) })
			fmt.Printf("| %s | %s |\n", r.title, times)
		}
		fmt.Println()
	}
}

func (r *result) hasCells(in state) bool {
	return slices.ContainsFunc(r.sizes, func(size int) bool {
		_, ok := r.cell(allRuns, in, size)
		return ok
	})
}

// row writes a column for each usual size. An unusual size goes in the last one.
func (r *result) row(in state, write func(cell) string) string {
	columns := make([]string, len(usualSizes))
	for _, size := range r.sizes {
		column := slices.Index(usualSizes, size)
		if column < 0 {
			column = len(usualSizes) - 1
		}
		columns[column] = noFigure
		if c, ok := r.cell(allRuns, in, size); ok {
			columns[column] = write(c)
		}
	}
	return strings.Join(columns, " | ")
}
