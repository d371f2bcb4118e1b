package bench

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

// A Table is nccl-tests' text form of a Report, in three parts, so that rows can
// be shown as they come.
type Table struct {
	*Report
	Percentiles bool // adds p50, p99 and the slowest rank
	Timestamps  bool
}

// Head returns all that comes before the rows.
func (t Table) Head() string {
	var b strings.Builder
	p, s := &t.Plan, &t.Setup
	title := fmt.Sprintf("allsum bench: backend %s, %s buffers, started by %s", s.backend(), s.Buffers, s.StartedBy)
	fmt.Fprintf(&b, "# %s\n", report.Plain(title))
	fmt.Fprintf(&b, "# Collective test starting: %s_perf\n", p.Program)
	step := fmt.Sprintf("%d(bytes)", p.StepBytes)
	if p.StepFactor > 1 {
		step = fmt.Sprintf("%d(factor)", p.StepFactor)
	}
	fmt.Fprintf(&b, "# nThread %d nGpus %d minBytes %d maxBytes %d step: %s warmup iters: %d iters: %d agg iters: %d validation: %d graph: %d unalign: %d\n",
		p.Threads, p.GPUs, p.MinBytes, p.MaxBytes, step, p.Warmups, p.Iters, p.AggIters, p.Checks, p.Graphs, p.Unalign)
	b.WriteString("#\n# Using devices\n")
	for _, d := range s.Devices {
		fmt.Fprintf(&b, "#  Rank %2d Group %2d Pid %6d on %10s device %2d [%s] %s\n",
			d.Rank, d.Group, d.PID, report.Plain(d.Host), d.Index, report.Plain(d.Bus), report.Plain(d.Model))
	}
	if s.MaxBytes < p.MaxBytes {
		fmt.Fprintf(&b, "#\n# Reducing maxBytes to %d due to memory limitation\n", s.MaxBytes)
	}

	var names, units string // of the columns that were asked for
	if p.PerIter {
		names = "    i_min    i_max    i_p99    i_cv%"
		units = "     (us)     (us)     (us)      (%)"
	}
	if t.Percentiles {
		names += "      p50      p99  slowest"
		units += "     (us)     (us)   (rank)"
	}
	fmt.Fprintf(&b, "#\n#%74s%*s%31s%10s\n", "out-of-place", len(names), "", "in-place", "")
	names = strings.Repeat("     time   algbw   busbw  #wrong"+names, 2) + " "
	units = strings.Repeat("     (us)  (GB/s)  (GB/s)        "+units, 2) + " "
	if t.Timestamps {
		names += fmt.Sprintf("%20s", "timestamp")
	}
	fmt.Fprintf(&b, "#%11s  %12s  %8s  %6s  %6s%s\n", "size", "count", "type", "redop", "root", names)
	fmt.Fprintf(&b, "#%11s  %12s%26s%s\n", "(B)", "(elements)", "", units)
	return b.String()
}

// Row returns one line, for results that came at the given time.
func (t Table) Row(r *Row, at time.Time) string {
	line := fmt.Sprintf("%12d  %12d  %8s  %6s  %6d", r.Size, r.Count, report.Plain(r.Type), report.Plain(r.Op), r.Root)
	for _, m := range r.Measures() {
		line += column(m.Micros, 7) + column(m.AlgBW, 6) + column(m.BusBW, 6)
		if m.Wrong == nil {
			line += "    N/A"
		} else {
			line += fmt.Sprintf("  %6.6g", float64(*m.Wrong))
		}
		if m.Samples != nil && t.Plan.PerIter {
			line += column(m.Min, 7) + column(m.Max, 7) + column(m.P99, 7) + column(m.variation(), 7)
		}
		if m.Samples != nil && t.Percentiles {
			line += column(m.P50, 7) + column(m.P99, 7) + fmt.Sprintf("  %7d", m.SlowestRank)
		}
	}
	if t.Timestamps {
		line += "  " + at.Format(time.DateTime)
	}
	return line + "\n"
}

// column writes a number with as many decimals, up to two, as fit a width.
func column(value float64, width int) string {
	for decimals := 2; decimals >= 0; decimals-- {
		if text := strconv.FormatFloat(value, 'f', decimals, 64); len(text) <= width {
			return fmt.Sprintf("  %*s", width, text)
		}
	}
	return fmt.Sprintf("  %*.*e", width, width-6, value)
}

// Foot returns all that comes after the rows of a run that got to its end.
func (t Table) Foot() string {
	var b strings.Builder
	e := &t.Ending
	if e.Skipped != "" {
		fmt.Fprintf(&b, "# Skipped: %s\n", report.Plain(e.Skipped))
	}
	if e.Stopped {
		fmt.Fprintf(&b, "# Stopped by a signal after %.0f s; %s\n", t.seconds(), cmp.Or(t.worstRun(), "no size ran twice"))
	}
	if len(e.Transports) > 0 {
		fmt.Fprintf(&b, "# Transports           : %s\n", report.Plain(strings.Join(e.Transports, ", ")))
	}
	if share := t.shareOfRated(); share != "" {
		fmt.Fprintf(&b, "# Rated speed          : %s\n", share)
	}
	verdict := map[bool]string{false: "OK", true: "FAILED"}
	fast := ""
	if t.Plan.MinBW >= 0 {
		fast = verdict[e.TooSlow]
	}
	fmt.Fprintf(&b, "# Out of bounds values : %d %s\n", e.FailedChecks, verdict[e.FailedChecks > 0])
	fmt.Fprintf(&b, "# Avg bus bandwidth    : %.6g %s\n", e.BusBW, fast)
	fmt.Fprintf(&b, "#\n# Collective test concluded: %s_perf\n#\n\n", t.Plan.Program)
	return b.String()
}
