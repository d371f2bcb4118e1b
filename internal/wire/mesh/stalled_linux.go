package mesh

import (
	"time"

	"golang.org/x/sys/unix"
)

// maxRoundTrip is how long a packet may be on its way before it counts as lost.
const maxRoundTrip = 500 * time.Millisecond

// unacknowledgedFor returns the time from the first to the last of a connection's tries that
// have failed in a row. TCP doubles its wait after each, so the waits so far add up to
// the next one less the first.
func unacknowledgedFor(fd int) time.Duration {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	wait := time.Duration(info.Rto) * time.Microsecond
	tries := info.Retransmits
	lastMaySucceed := time.Duration(info.Last_data_sent)*time.Millisecond < maxRoundTrip
	if tries == 0 { // TCP sends probes instead if this host's own firewall stops the data
		tries = info.Probes
		wait <<= tries
		lastMaySucceed = true
	}
	first := wait >> tries
	if lastMaySucceed {
		wait /= 2
	}
	return min(max(wait-first, 0), time.Duration(info.Last_ack_recv)*time.Millisecond)
}
