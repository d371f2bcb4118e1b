package rendezvous

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
)

// The table holds the RankInfo of every rank of a job that has formed. Every host
// reads it, so it is the one value whose cost to the store grows faster than the job.
// It is therefore packed: about 7 bytes for each rank, and each host's details once.
//
// It is a list of varints: the version, the job's size, and for each rank its host,
// its set of cores, its local rank, its pid minus the previous rank's, and its port.
// Hosts and sets of cores are numbered in order of appearance. The first appearance
// is the number followed by the bytes, and each later one is the number alone.

// tableVersion is that of this format. allsum status also reads the tables of other builds.
const tableVersion = 4

func packTable(infos []RankInfo) []byte {
	b := appendInts(nil, tableVersion, len(infos))
	hosts, coreSets := map[string]int{}, map[string]int{}
	pid := 0
	for _, info := range infos {
		b = appendNumbered(b, hosts, packHost(info.HostInfo))
		b = appendNumbered(b, coreSets, info.Cores)
		b = appendInts(b, info.LocalRank, info.PID-pid, int(int16(info.Port)))
		pid = info.PID
	}
	return b
}

func packHost(h *HostInfo) []byte {
	bit := map[bool]int{true: 1}
	b := appendInts(nil, int(h.Host), bit[h.Shm], bit[h.GPU], len(h.Addrs))
	b = appendBytes(b, []byte(h.Name))
	for _, addr := range h.Addrs {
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

// appendNumbered appends the number of data, and data itself if that is new.
func appendNumbered(b []byte, numbers map[string]int, data []byte) []byte {
	if n, ok := numbers[string(data)]; ok {
		return appendInts(b, n)
	}
	n := len(numbers)
	numbers[string(data)] = n
	return appendBytes(appendInts(b, n), data)
}

var errTable = errors.New("its table of ranks is malformed")

// unpackTable undoes packTable. Consecutive ranks with equal HostInfo point to one copy.
func unpackTable(data []byte) ([]RankInfo, error) {
	r := &unpacker{rest: data}
	if v := r.int(0, math.MaxInt); v != tableVersion && !r.failed {
		return nil, fmt.Errorf("its table of ranks has version %d, and this allsum reads %d", v, tableVersion)
	}
	infos := make([]RankInfo, r.int(1, min(MaxSize, len(data))))
	var (
		hosts    []HostInfo
		coreSets [][]byte
		// Those of the previous rank:
		hostInfo *HostInfo
		numbers  [2]int // of its host and its set of cores
		pid      int
	)
	for rank := 0; rank < len(infos) && !r.failed; rank++ {
		host := r.int(0, len(hosts))
		if host == len(hosts) {
			hosts = append(hosts, r.host())
		}
		coreSet := r.int(0, len(coreSets))
		if coreSet == len(coreSets) {
			coreSets = append(coreSets, r.bytes())
		}
		if hostInfo == nil || numbers != [2]int{host, coreSet} {
			numbers = [2]int{host, coreSet}
			hostInfo = new(hosts[host])
			hostInfo.Cores = coreSets[coreSet]
		}
		localRank := r.int(math.MinInt, math.MaxInt)
		pid += r.int(math.MinInt, math.MaxInt)
		port := uint16(r.int(math.MinInt16, math.MaxInt16))
		infos[rank] = RankInfo{HostInfo: hostInfo, PID: pid, LocalRank: localRank, Port: port}
	}
	if r.failed || len(r.rest) > 0 {
		return nil, errTable
	}
	return infos, nil
}

// An unpacker reads varints. Once it has failed, it returns the least values allowed.
type unpacker struct {
	rest   []byte
	failed bool
}

func (r *unpacker) int(least, most int) int {
	n, size := binary.Varint(r.rest)
	if r.failed || size <= 0 || int(n) < least || int(n) > most {
		r.failed = true
		return least
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *unpacker) bytes() []byte {
	n := r.int(0, math.MaxInt)
	r.failed = r.failed || n > len(r.rest)
	if r.failed || n == 0 {
		return nil
	}
	data := r.rest[:n:n]
	r.rest = r.rest[n:]
	return data
}

func (r *unpacker) host() HostInfo {
	fields := &unpacker{rest: r.bytes()}
	var h HostInfo
	h.Host = uint64(fields.int(math.MinInt, math.MaxInt))
	h.Shm = fields.int(0, 1) == 1
	h.GPU = fields.int(0, 1) == 1
	addrs := fields.int(0, len(fields.rest))
	h.Name = string(fields.bytes())
	for range addrs {
		addr, ok := netip.AddrFromSlice(fields.bytes())
		if !ok {
			fields.failed = true
			break
		}
		h.Addrs = append(h.Addrs, addr)
	}
	r.failed = r.failed || fields.failed
	return h
}

// A RankInfo is what a rank tells the others about itself. Each rank keeps that of
// every rank.
type RankInfo struct {
	*HostInfo
	PID, LocalRank int
	Port           uint16 // where the rank listens for its peers
}

// A HostInfo is the part of a RankInfo that is usually the same for all ranks of a
// host. In a job that has formed such ranks point to one copy, so it must not be changed.
type HostInfo struct {
	Name  string       // the host's name, for messages only
	Host  uint64       // equal for ranks on one host
	Shm   bool         `json:",omitempty"` // the rank will use shared memory
	GPU   bool         `json:",omitempty"`
	Cores []byte       // a bit for each core on which the rank may run
	Addrs []netip.Addr `json:",omitempty"`
}

func (r *RankInfo) String() string { return fmt.Sprintf("pid %d on %s", r.PID, r.Name) }

// A JoinRequest is a rank's info, with the fields that only the coordinator needs.
type JoinRequest struct {
	ID         string // random; the reply's key contains it
	Version    int    // internal.ProtocolVersion; up to 4 in the first releases
	Release    string `json:",omitempty"`
	Rank, Size int
	Failure    string `json:",omitempty"` // why this rank cannot be part of the job
	RankInfo
}
