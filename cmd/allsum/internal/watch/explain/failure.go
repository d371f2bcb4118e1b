package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/causes"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
)

// A failure is an error of which the logs do not say whose it is.
type failure struct {
	*judge.Error
	host string // if that is known
}

// isCause reports whether the error says more than that another rank was late or has ended.
func (f failure) isCause() bool {
	kind := kindOf(f.Error)
	return kind != causes.Timeout && kind != causes.PeerLost
}

func kindOf(err *judge.Error) causes.Kind {
	cause, _ := causes.Of(err.Text)
	return cause.Kind
}

// findingIDs has the finding for each kind of error.
var findingIDs = map[causes.Kind]string{
	causes.Own: judge.Crashed, causes.PeerLost: judge.Crashed, causes.Timeout: judge.StuckRank,
	causes.Mismatch: judge.Mismatch, causes.Network: judge.Network,
}

func (f failure) finding() report.Finding {
	cause, _ := causes.Of(f.Text)
	finding := report.Finding{
		ID: findingIDs[cause.Kind], Severity: report.Error,
		Summary: cmp.Or(cause.Meaning, f.headline()), Message: f.Text,
		Fix: cmp.Or(cause.Advice(), "remove the cause that the error gives; for SIGKILL, look for the OOM killer with `dmesg -T`"),
	}
	if f.host != "" {
		finding.Hosts = []string{f.host}
		finding.Summary += ", on " + f.host
	}
	if site := f.Stack.Site(); site != "" {
		finding.Message += "\nat " + site
	}
	if !f.isCause() {
		finding.Summary += notShown
		finding.Fix = nextTime
	}
	return finding
}

func (f failure) headline() string {
	line, _, _ := strings.Cut(f.Text, "\n")
	return fmt.Sprintf("%.200s", line)
}
