package launch

import (
	"cmp"
	"fmt"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/hostfile"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// A dialStatus is how a node's last try to reach the master went. It is zero if
// that try succeeded.
type dialStatus struct {
	Error  string
	Reason fault.Reason // fault.Dropped if an address did not answer at all, or else empty
}

// unreached says who is at fault if some of a launcher's hosts have not reached the
// master, which is the first of them. One node cannot tell that by itself. It returns
// nil if no node has a dial error.
func unreached(hosts []hostfile.Host, dials []dialStatus, port int) *Failure {
	var stuck []string
	var last dialStatus
	for node := 1; node < len(hosts); node++ {
		if dials[node].Error != "" {
			stuck = append(stuck, hosts[node].Name)
			last = dials[node]
		}
	}
	if stuck == nil {
		return nil
	}
	master := hosts[0].Name
	f := failf(NoJoin, "", "%s did not reach the master %s: %s", lists.Names(stuck), master, last.Error)
	switch {
	case len(stuck) < len(hosts)-1: // others have reached it
		f.Hosts = stuck
	case len(stuck) > 1: // none of several has
		f.Hosts = []string{master}
	default: // of two hosts, it can be either
		f.Hosts = []string{master, stuck[0]}
	}
	f.Reason = cmp.Or(last.Reason, f.Reason)
	f.Fix = fmt.Sprintf("on %s, allow TCP to port %d of %s, or choose a port that is open with --master-port", lists.Names(f.Hosts), port, master)
	return f
}
