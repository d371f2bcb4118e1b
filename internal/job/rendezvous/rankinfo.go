package rendezvous

import (
	"fmt"
	"net/netip"
)

// A RankInfo is what a rank tells the others about itself. Each rank keeps all of them.
type RankInfo struct {
	*HostInfo
	PID, LocalRank int
	Port           uint16
}

// A HostInfo is the part of a card that ranks of a host mostly have in common. Those
// of a job that has formed share it, so it must not be changed.
type HostInfo struct {
	Name  string       // of the host, for messages only
	Host  uint64       // equal for ranks on one host
	Shm   bool         `json:",omitempty"` // the rank will use shared memory
	GPU   bool         `json:",omitempty"`
	Cores []byte       // one bit for each on which it may run
	Addrs []netip.Addr `json:",omitempty"`
}

func (c *RankInfo) String() string { return fmt.Sprintf("pid %d on %s", c.PID, c.Name) }

// A JoinRequest is a card as it is filed, with what only the roll call needs.
type JoinRequest struct {
	ID         string
	Version    int
	Rank, Size int
	Trouble    string `json:",omitempty"` // why it cannot be part of the job
	RankInfo
}
