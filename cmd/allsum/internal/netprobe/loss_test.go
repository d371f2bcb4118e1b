package netprobe

import "testing"

func TestOnlySegmentsThatDidNotArriveAreLost(t *testing.T) {
	const handshake, written = 100, 1000
	for name, c := range map[string]struct{ sent, unsent, duplicates, lost int }{
		"none sent again":       {sent: 1000},
		"some sent again":       {sent: 1010, lost: 10},
		"some arrived twice":    {sent: 1010, duplicates: 7, lost: 3},
		"some are yet to leave": {sent: 990, unsent: 20, lost: 10},
	} {
		last := tcpInfo{sent: handshake + c.sent*segmentBytes, unsent: c.unsent * segmentBytes, duplicates: c.duplicates}
		if s := lossesBetween(tcpInfo{sent: handshake}, last, written); s.Sent != c.sent || s.Lost != c.lost {
			t.Errorf("%s: got %+v", name, s)
		}
	}
}
