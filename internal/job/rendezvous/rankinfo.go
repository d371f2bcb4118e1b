package rendezvous

import (
	"fmt"
	"net/netip"
)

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
	Version    int
	Rank, Size int
	Failure    string `json:",omitempty"` // why this rank cannot be part of the job
	RankInfo
}
