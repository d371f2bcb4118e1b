package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
)

const linkErrors = "link.errors"

// physicalCounters are those that point at a host's own port or cable. Discards
// and retransmissions also grow on a healthy host, from congestion or a bad peer.
var physicalCounters = []string{
	"rx_crc_errors", "rx_errors", "tx_errors", "carrier_down_count",
	"symbol_error", "link_downed", "link_error_recovery", "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors",
}

// Counters names the hosts whose error counters have grown since their facts were
// collected. after has the present counters of each host, or nil. One host alone
// is not judged: it has sent nothing over a cable.
func Counters(hosts []report.Host, after []hostinfo.Counters) []report.Finding {
	if len(hosts) < 2 {
		return nil
	}
	now := map[*hostinfo.Host]hostinfo.Counters{}
	for i, h := range hosts[:min(len(hosts), len(after))] {
		now[h.Facts] = after[i]
	}
	return rule{
		id: linkErrors, summary: "a link counted errors",
		fix: "watch `ethtool -S` or `perfquery` on that port; reseat or replace its cable and transceivers",
	}.check(hosts, func(h *hostinfo.Host) string {
		var grown []string
		for _, device := range slices.Sorted(maps.Keys(h.Counters)) {
			old, present := h.Counters[device], now[h][device]
			growth := func(name string) uint64 { return max(present[name], old[name]) - old[name] } // it may have been reset
			for _, name := range physicalCounters {
				n := growth(name)
				// rx_errors is a sum. It includes CRC errors, which are reported by themselves,
				// and frames that were too long, which are the sender's fault.
				if name == "rx_errors" && n <= growth("rx_crc_errors")+growth("rx_length_errors") {
					continue
				}
				if n > 0 {
					grown = append(grown, fmt.Sprintf("%s of %s grew from %d to %d", name, device, old[name], present[name]))
				}
			}
		}
		return textIf(len(grown) > 0, "%s during the check", firstFew(grown, ", "))
	})
}
