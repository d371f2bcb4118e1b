package rendezvous

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

// cluster returns the rank infos of hosts with 8 ranks each. Each rank is bound to one core.
func cluster(size int) []RankInfo {
	infos := make([]RankInfo, size)
	for rank := range infos {
		host := rank / 8
		infos[rank] = RankInfo{
			LocalRank: rank % 8, PID: 4000000 - 977*host + rank%8, Port: uint16(32768 + 7919*rank%28000),
			HostInfo: &HostInfo{
				Name: fmt.Sprint("node", host), Host: uint64(host+1) * 0x9e3779b97f4a7c15, Shm: host%2 == 0, GPU: host%3 == 0, Cores: []byte{1 << (rank % 8)},
				Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, byte(host >> 8), byte(host)}), netip.MustParseAddr(fmt.Sprintf("fd00::%x", host))},
			},
		}
	}
	return infos
}

func TestLargestTableIsSmallAndWhole(t *testing.T) {
	infos := cluster(MaxSize)
	table := packTable(infos)
	if got, err := unpackTable(table); err != nil || !reflect.DeepEqual(got, infos) {
		t.Errorf("the rank infos differ after unpacking (%v)", err)
	}
	if each := len(table) / MaxSize; each > 16 {
		t.Errorf("a rank takes %d bytes", each)
	}
}

func TestTableOfAnotherVersion(t *testing.T) {
	if _, err := unpackTable(appendInts(nil, 99)); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("unpackTable = %v", err)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(packTable(cluster(9)))
	f.Add(appendInts(nil, tableVersion, 1<<40))
	f.Add(appendInts(nil, tableVersion, 1, 0, 1<<40))
	f.Fuzz(func(t *testing.T, table []byte) {
		infos, err := unpackTable(table)
		if err != nil {
			return
		}
		if again, err := unpackTable(packTable(infos)); err != nil || !reflect.DeepEqual(again, infos) || len(infos) == 0 || len(infos) > len(table) {
			t.Errorf("%v becomes %v (%v)", infos, again, err)
		}
	})
}
