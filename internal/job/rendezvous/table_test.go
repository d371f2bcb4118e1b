package rendezvous

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

// cluster returns the cards of hosts with 8 ranks each, bound to a core apiece.
func cluster(size int) []RankInfo {
	cards := make([]RankInfo, size)
	for rank := range cards {
		host := rank / 8
		cards[rank] = RankInfo{
			LocalRank: rank % 8, PID: 4000000 - 977*host + rank%8, Port: uint16(32768 + 7919*rank%28000),
			HostInfo: &HostInfo{
				Name: fmt.Sprint("node", host), Host: uint64(host+1) * 0x9e3779b97f4a7c15, Shm: host%2 == 0, GPU: host%3 == 0, Cores: []byte{1 << (rank % 8)},
				Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, byte(host >> 8), byte(host)}), netip.MustParseAddr(fmt.Sprintf("fd00::%x", host))},
			},
		}
	}
	return cards
}

func TestLargestTableIsSmallAndWhole(t *testing.T) {
	cards := cluster(MaxSize)
	table := packTable(cards)
	if got, err := unpackTable(table); err != nil || !reflect.DeepEqual(got, cards) {
		t.Errorf("the cards differ after unpacking (%v)", err)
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
	f.Add(appendInts(nil, version, 1<<40))
	f.Add(appendInts(nil, version, 1, 0, 1<<40))
	f.Fuzz(func(t *testing.T, table []byte) {
		cards, err := unpackTable(table)
		if err != nil {
			return
		}
		if again, err := unpackTable(packTable(cards)); err != nil || !reflect.DeepEqual(again, cards) || len(cards) == 0 || len(cards) > len(table) {
			t.Errorf("%v becomes %v (%v)", cards, again, err)
		}
	})
}
