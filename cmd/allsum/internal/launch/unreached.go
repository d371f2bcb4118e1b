package launch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/lists"
)

// An dialStatus is how a node's last try to reach the master went.
type dialStatus struct {
	Trouble string // empty: it has
}

const noAnswer = "does not answer: the host is down, or a firewall drops packets"

// unreached says who is at fault if some of a launcher's hosts, of which the master is
// the first, have not reached it. A node alone cannot tell. It returns nil if none has trouble.
func unreached(hosts []string, approaches map[int]dialStatus, port int) *Failure {
	var stuck []string
	var trouble string
	for _, node := range slices.Sorted(maps.Keys(approaches)) {
		if a := approaches[node]; a.Trouble != "" && node > 0 {
			stuck, trouble = append(stuck, hosts[node]), a.Trouble
		}
	}
	if stuck == nil {
		return nil
	}
	f := failf(NoJoin, "", "%s did not reach the master %s: %s", lists.Names(stuck), hosts[0], trouble)
	switch {
	case len(stuck) < len(hosts)-1:
		f.Hosts = stuck
	case len(stuck) > 1:
		f.Hosts = hosts[:1]
	default:
		f.Hosts = hosts
	}
	if strings.Contains(trouble, noAnswer) {
		f.Reason = fault.Dropped
	}
	f.Advice = fmt.Sprintf("on %s, allow TCP to port %d of %s, or choose a port that is open with --master-port", lists.Names(f.Hosts), port, hosts[0])
	return f
}
