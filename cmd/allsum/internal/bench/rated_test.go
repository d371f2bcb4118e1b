package bench

import (
	"strings"
	"testing"
)

func TestShareOfRated(t *testing.T) {
	for name, c := range map[string]struct {
		transport    string
		rated, busBW float64
		size         int
		ends         string
	}{
		"good":             {"nccl/ib", 400, 360, 8 << 30, "90% of the 400 GB/s that the NICs are rated for"},
		"low":              {"nccl/ib", 400, 120, 8 << 30, "`allsum check --links` names a slow host or link"},
		"a short call":     {"nccl/ib", 400, 120, 32 << 20, "larger sizes would come closer"},
		"the limit of TCP": {"tcp", 50, 2.5, 1 << 30, "5% of the 50.0 GB/s that the NICs are rated for"},
	} {
		r := Report{Rows: []Row{{Size: c.size, InPlace: Measure{BusBW: c.busBW}}}}
		r.Ending.Totals = Totals{RatedBusBW: c.rated, Transports: []string{c.transport}}
		if got := r.shareOfRated(); !strings.HasSuffix(got, c.ends) {
			t.Errorf("%s: got %q, want it to end in %q", name, got, c.ends)
		}
	}
}

func TestAllToAllSharesItsHostsNICs(t *testing.T) {
	// Each of a host's 8 ranks sends half of its buffer to the other host.
	if got, want := find("alltoall").busPerHostByte(16, 8), (15.0/16)/(8*0.5); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
