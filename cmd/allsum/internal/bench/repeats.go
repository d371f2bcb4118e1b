package bench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
	"github.com/allsum-go/allsum/internal/lists"
)

// A variant is what rows of one curve have in common.
type variant struct {
	Type, Op string
	Root     int
}

func (v variant) String() string {
	name := v.Type
	if v.Op != "none" && v.Op != "" {
		name += ", " + v.Op
	}
	if v.Root >= 0 {
		name += fmt.Sprint(", root ", v.Root)
	}
	return name
}

// A curve has one row for each size, in ascending order. For a size that ran more than once, Rows has
// the fastest run out of place and the fastest in place, each with the most wrong elements of any run.
type curve struct {
	variant
	Rows  []Row
	Worst []Row // the slowest runs of the same sizes
}

func (r *Report) curves() []curve {
	variants, groups := lists.GroupBy(r.Rows, func(row Row) variant { return variant{row.Type, row.Op, row.Root} })
	all := make([]curve, len(variants))
	for i, group := range groups {
		slices.SortStableFunc(group, func(a, b Row) int { return cmp.Compare(a.Size, b.Size) })
		_, bySize := lists.GroupBy(group, func(row Row) int { return row.Size })
		all[i].variant = variants[i]
		for _, runs := range bySize {
			best, worst := extremes(runs)
			all[i].Rows = append(all[i].Rows, best)
			all[i].Worst = append(all[i].Worst, worst)
		}
	}
	return all
}

// extremes returns the fastest and the slowest of the runs of one size.
func extremes(runs []Row) (best, worst Row) {
	best, worst = runs[0], runs[0]
	for _, run := range runs[1:] {
		for i, m := range run.Measures() {
			*best.Measures()[i] = faster(*best.Measures()[i], *m)
			if m.Micros > worst.Measures()[i].Micros {
				*worst.Measures()[i] = *m
			}
		}
	}
	return best, worst
}

// faster returns the faster of two measures, with the most wrong elements of either.
func faster(a, b Measure) Measure {
	if b.Micros < a.Micros {
		a, b = b, a
	}
	if b.wrong() > a.wrong() {
		a.Wrong = b.Wrong
	}
	return a
}

// keepExtremes drops all runs of each size but the fastest and the slowest.
func (r *Report) keepExtremes() {
	curves := r.curves()
	r.Rows = nil
	for _, c := range curves {
		r.Rows = slices.Concat(r.Rows, c.Rows, c.Worst)
	}
}

// worstRun describes the run that took the most times as long as the fastest of its size. It returns "" if no size ran twice.
func (r *Report) worstRun() (text string) {
	worstFactor := 1.0
	for _, c := range r.curves() {
		for i, row := range c.Rows {
			for j, best := range row.Measures() {
				worst := c.Worst[i].Measures()[j]
				if best.Micros > 0 && worst.Micros > worstFactor*best.Micros {
					worstFactor = worst.Micros / best.Micros
					text = fmt.Sprintf("the slowest run, at size %s, took %s us: %.1f times as long as the fastest", row.SizeName(), page.Number(worst.Micros), worstFactor)
				}
			}
		}
	}
	return text
}
