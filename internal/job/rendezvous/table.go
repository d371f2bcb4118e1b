package rendezvous

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
)

// The table is the cards of a job that has formed, by rank. Every host reads it,
// so it is the one entry whose cost to the store grows faster than the job, and
// it is packed: about 7 bytes for a rank, and a host's particulars once.
//
// It is a list of varints: the version, the size, and for each rank its host, its
// cores, its local rank, its pid less the last rank's, and its port. A host or a
// set of cores is the number of an earlier one, or the next number and its bytes.

func packTable(cards []RankInfo) []byte {
	b := appendInts(nil, version, len(cards))
	hosts, cores, pid := map[string]int{}, map[string]int{}, 0
	for _, c := range cards {
		b = appendShared(b, hosts, packHost(c.HostInfo))
		b = appendShared(b, cores, c.Cores)
		b = appendInts(b, c.LocalRank, c.PID-pid, int(int16(c.Port)))
		pid = c.PID
	}
	return b
}

func packHost(c *HostInfo) []byte {
	bit := map[bool]int{true: 1}
	b := appendBytes(appendInts(nil, int(c.Host), bit[c.Shm], bit[c.GPU], len(c.Addrs)), []byte(c.Name))
	for _, addr := range c.Addrs {
		b = appendBytes(b, addr.AsSlice())
	}
	return b
}

func appendInts(b []byte, ints ...int) []byte {
	for _, n := range ints {
		b = binary.AppendVarint(b, int64(n))
	}
	return b
}

func appendBytes(b, data []byte) []byte { return append(appendInts(b, len(data)), data...) }

func appendShared(b []byte, earlier map[string]int, data []byte) []byte {
	if n, ok := earlier[string(data)]; ok {
		return appendInts(b, n)
	}
	n := len(earlier)
	earlier[string(data)] = n
	return appendBytes(appendInts(b, n), data)
}

var errTable = errors.New("its table makes no sense")

// unpackTable returns cards that share their homes, where those follow each other.
func unpackTable(data []byte) ([]RankInfo, error) {
	r := &unpacker{rest: data}
	if v := r.int(0, math.MaxInt); v != version && !r.failed {
		return nil, fmt.Errorf("it speaks protocol version %d, and this allsum %d", v, version)
	}
	cards := make([]RankInfo, r.int(1, min(MaxSize, len(data))))
	var hosts []HostInfo
	var cores [][]byte
	var home *HostInfo
	var homeOf [2]int // its host and cores
	for rank, pid := 0, 0; rank < len(cards) && !r.failed; rank++ {
		host := r.int(0, len(hosts))
		if host == len(hosts) {
			hosts = append(hosts, r.host())
		}
		set := r.int(0, len(cores))
		if set == len(cores) {
			cores = append(cores, r.bytes())
		}
		if home == nil || homeOf != [2]int{host, set} {
			home, homeOf = new(hosts[host]), [2]int{host, set}
			home.Cores = cores[set]
		}
		c := &cards[rank]
		c.HostInfo, c.LocalRank = home, r.int(math.MinInt, math.MaxInt)
		pid += r.int(math.MinInt, math.MaxInt)
		c.PID, c.Port = pid, uint16(r.int(math.MinInt16, math.MaxInt16))
	}
	if r.failed || len(r.rest) > 0 {
		return nil, errTable
	}
	return cards, nil
}

// An unpacker reads a table. Once it has failed, it returns the least values allowed.
type unpacker struct {
	rest   []byte
	failed bool
}

func (r *unpacker) int(least, most int) int {
	n, size := binary.Varint(r.rest)
	if r.failed = r.failed || size <= 0 || int(n) < least || int(n) > most; r.failed {
		return least
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *unpacker) bytes() []byte {
	n := r.int(0, math.MaxInt)
	if r.failed = r.failed || n > len(r.rest); r.failed || n == 0 {
		return nil
	}
	data := r.rest[:n:n]
	r.rest = r.rest[n:]
	return data
}

func (r *unpacker) host() HostInfo {
	h := &unpacker{rest: r.bytes()}
	c := HostInfo{Host: uint64(h.int(math.MinInt, math.MaxInt)), Shm: h.int(0, 1) == 1, GPU: h.int(0, 1) == 1}
	addrs := h.int(0, len(h.rest))
	c.Name = string(h.bytes())
	for range addrs {
		addr, ok := netip.AddrFromSlice(h.bytes())
		if h.failed = h.failed || !ok; h.failed {
			break
		}
		c.Addrs = append(c.Addrs, addr)
	}
	r.failed = r.failed || h.failed
	return c
}
