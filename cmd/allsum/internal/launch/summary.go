package launch

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/allsum-go/allsum/internal/lists"
)

// Summary explains a failed job to a person, without a final newline. It is
// empty for a job that succeeded.
func (o Outcome) Summary() string {
	f := o.Failure
	if f == nil {
		return ""
	}
	var b strings.Builder
	b.WriteString("the job failed")
	switch {
	case o.Restarts == 1:
		b.WriteString(" after 1 restart")
	case o.Restarts > 1:
		fmt.Fprintf(&b, " after %d restarts", o.Restarts)
	}
	fmt.Fprintf(&b, ": %s\n", f.Message)
	if f.Advice != "" {
		fmt.Fprintf(&b, "  %s\n", f.Advice)
	}
	if f.Exit.Signal == syscall.SIGKILL {
		fmt.Fprintf(&b, "  SIGKILL often means out of memory: see dmesg on %s\n", f.Exit.Host)
	}
	if f.Exit.Message != "" {
		fmt.Fprintf(&b, "  it reported: %s\n", f.Exit.Message)
	}
	if len(f.Exit.Stderr) > 0 {
		b.WriteString("  its last lines on stderr:\n")
		for _, line := range f.Exit.Stderr {
			fmt.Fprintf(&b, "    %s\n", line)
		}
	}
	var failed, stopped []int
	for _, e := range o.Ranks {
		switch {
		case f.Kind == RankFailed && e.Rank == f.Exit.Rank:
		case e.Stopped:
			stopped = append(stopped, e.Rank)
		case e.Code != 0:
			failed = append(failed, e.Rank)
		}
	}
	if len(failed) > 0 {
		fmt.Fprintf(&b, "  also failed: %s\n", lists.Ranks(failed))
	}
	if len(stopped) > 0 {
		fmt.Fprintf(&b, "  stopped by this launcher: %s\n", lists.Ranks(stopped))
	}
	return strings.TrimSuffix(b.String(), "\n")
}
