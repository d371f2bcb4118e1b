package bench

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report/page"
)

// A time counts as slower only if it has grown both by this factor and by this many microseconds.
const (
	slowerFactor = 1.25
	slowerMicros = 1.0
)

// Compare tells what changed from one run to a later one. It is an error if they
// timed different things.
func Compare(before, after *Report) (*report.Comparison, error) {
	was, is := len(before.Setup.Devices), len(after.Setup.Devices)
	switch {
	case before.Plan.Program != after.Plan.Program:
		return nil, fmt.Errorf("one timed %q, and the other %q", before.Plan.Program, after.Plan.Program)
	case was != is && was > 0 && is > 0:
		return nil, fmt.Errorf("one had %s, and the other %d", report.Count(was, "rank"), is)
	}
	c := &report.Comparison{Older: before.source(), Newer: after.source()}
	why := strings.TrimSuffix(after.summary()+": "+after.Ending.Message(), ": ")
	c.AsksLess = before.Ending.TooSlow && before.Plan.isTooSlow(after.Ending.BusBW)
	c.Verdicts(why)
	if before.Status() == report.Failed && before.Ending.FailedChecks == 0 && after.Ending.FailedChecks > 0 {
		c.Add(report.Worse, "data", "%s", why)
	}
	if before.Ending.Fault == nil && after.Ending.Fault == nil { // a run that broke off does not record its transports
		c.Transports(before.Ending.Transports, after.Ending.Transports)
	}
	shared := compareSizes(c, before.curves(), after.curves())
	if shared == 0 && before.Status() == report.Passed && after.Status() == report.Passed {
		return nil, errors.New("they have no size, type and operator in common")
	}
	if was > 0 && is > 0 {
		c.Differs("backend", before.Setup.backend(), after.Setup.backend())
		c.Differs("buffers", before.Setup.Buffers, after.Setup.Buffers)
		c.Differs("device", before.Setup.Devices[0].Model, after.Setup.Devices[0].Model)
		c.Differs("graph launches", strconv.Itoa(before.Plan.Graphs), strconv.Itoa(after.Plan.Graphs))
		c.Differs("registered buffers", strconv.FormatBool(before.Plan.Register), strconv.FormatBool(after.Plan.Register))
		c.Hosts(before.hosts(), after.hosts())
	}
	return c, nil
}

func (r *Report) source() report.Source {
	return report.Source{Status: r.Status(), Summary: r.summary(), Ended: r.Ended.UTC()}
}

// compareSizes adds the times that changed to c, and returns how many rows both runs have.
func compareSizes(c *report.Comparison, before, after []curve) (shared int) {
	type key struct {
		variant
		size int
	}
	old := map[key]Row{}
	for _, curve := range before {
		for _, row := range curve.Rows {
			old[key{curve.variant, row.Size}] = row
		}
	}
	for _, curve := range after {
		for _, row := range curve.Rows {
			was, ok := old[key{curve.variant, row.Size}]
			if !ok {
				continue
			}
			shared++
			direction := report.Worse
			if slower(was, row) {
				direction = report.Better
			} else if !slower(row, was) {
				continue
			}
			from, to := was.OutOfPlace, row.OutOfPlace
			c.Add(direction, "time", "%s of %v: %s us, was %s; %s GB/s, was %s", row.SizeName(), curve.variant,
				page.Number(to.Micros), page.Number(from.Micros), page.Number(to.BusBW), page.Number(from.BusBW))
		}
	}
	if missing := len(old) - shared; missing > 0 {
		c.Add(report.Changed, "sizes", "%d of %d did not run again", missing, len(old))
	}
	return shared
}

// slower reports whether a row is slower than another in every way that both were timed: out of
// place and in place, by the mean and by the median. A single stall changes only one of those.
func slower(row, than Row) bool {
	beyondNoise := func(a, b float64) bool { return a > slowerFactor*b && a > b+slowerMicros }
	for i, m := range row.Measures() {
		other := than.Measures()[i]
		if !beyondNoise(m.Micros, other.Micros) {
			return false
		}
		if m.Samples != nil && other.Samples != nil && !beyondNoise(m.P50, other.P50) {
			return false
		}
	}
	return true
}
