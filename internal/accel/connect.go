package accel

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/allsum-go/allsum/internal/accel/nccl"
	"github.com/allsum-go/allsum/internal/coll"
)

// loopback is NCCL_SOCKET_IFNAME for a job on one host.
const loopback = "=lo"

// processID tells this process from every other.
var processID = sync.OnceValue(rand.Text)

// A card is how a rank introduces itself before NCCL starts.
type card struct {
	GPU      string // its UUID
	Process  string
	Hostname string
	HostID   string // NCCL_HOSTID, if it has one
	Fixed    bool   // NCCL has started in the process, and takes no new host id
	Version  nccl.Version
}

// Connect makes a communicator for the team.
func (d *Device) Connect(w coll.Watch, team coll.Team) (coll.Backend, error) {
	b := &backend{dev: d, host: team.Host, plan: plan{rank: team.Rank, size: team.Size}, seen: map[uint64]struct{}{}}
	err := d.use(func() (err error) {
		if b.stream, err = d.GPU.NewStream(); err == nil {
			d.addGroups(1)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := b.connect(w, &team); err != nil {
		b.abortGPU()
		return nil, err
	}
	info := d.Lib.Info()
	team.Logger.Debug("NCCL is connected", "gpu", d.GPU.Info().BusID, "library", info.Path, "version", info.Version)
	return b, nil
}

func (d *Device) addGroups(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.groups += n
}

func (b *backend) connect(w coll.Watch, team *coll.Team) error {
	lib := b.dev.Lib
	if err := b.dev.agreeOnSettings(team); err != nil {
		return err
	}
	var id nccl.ID
	var mine []byte
	if team.Rank == 0 {
		b.start(func() (err error) {
			id, err = lib.NewID()
			return err
		})
		if err := b.await(w); err != nil {
			return err
		}
		mine = id[:]
	}
	// This also proves every rank alive just before the step that cannot be interrupted.
	ids, err := team.Exchange(mine)
	if err != nil {
		return err
	}
	copy(id[:], ids[0])
	b.start(func() error {
		comm, err := lib.Init(id, team.Rank, team.Size)
		if err == nil && !b.adopt(comm) {
			comm.Abort()
		}
		return err
	})
	return b.await(w)
}

// agreeOnSettings chooses NCCL's settings, and fails on the ranks that would
// keep it from starting. The others learn that from the verdict.
func (d *Device) agreeOnSettings(team *coll.Team) error {
	settings, fixed := d.Lib.Settings()
	hostname, _ := os.Hostname()
	mine, err := json.Marshal(card{d.GPU.Info().UUID, processID(), hostname, settings.HostID, fixed, d.Lib.Info().Version})
	if err != nil {
		return err
	}
	messages, err := team.Exchange(mine)
	if err != nil {
		return err
	}
	cards := make([]card, len(messages))
	for r, message := range messages {
		if err := json.Unmarshal(message, &cards[r]); err != nil {
			return fmt.Errorf("rank %d's description of its GPU: %w", r, err)
		}
	}
	if usual := usualVersion(cards); cards[team.Rank].Version != usual {
		info := d.Lib.Info()
		return fmt.Errorf("%w: this rank has NCCL %v, from %s, and others have %v; all need the same", coll.ErrConfig, info.Version, info.Path, usual)
	}
	assignHostIDs(cards)
	if err := checkSharing(cards, team.Rank); err != nil {
		return err
	}
	settings.HostID = cards[team.Rank].HostID
	switch {
	case team.Interface != "":
		settings.Interface = team.Interface
	case team.Loopback && settings.Interface == "":
		settings.Interface = loopback
	}
	d.Lib.Fix(settings)

	inForce, _ := d.Lib.Settings()
	if inForce.Interface == loopback && !team.Loopback && team.Interface == "" && slices.Max(team.Hosts) > 0 {
		return fmt.Errorf("%w: NCCL keeps to the loopback interface for the life of this process, and this group spans hosts; set NCCL_SOCKET_IFNAME", coll.ErrConfig)
	}
	if team.Interface != "" && inForce.Interface != team.Interface {
		team.Logger.Warn("NCCL keeps the interface of this process's first group", "asked", team.Interface, "kept", inForce.Interface)
	}
	return nil
}

// usualVersion returns the version that most ranks have, or the lowest rank's among equals.
func usualVersion(cards []card) nccl.Version {
	votes := map[nccl.Version]int{}
	for _, c := range cards {
		votes[c.Version]++
	}
	return slices.MaxFunc(cards, func(a, b card) int { return votes[a.Version] - votes[b.Version] }).Version
}

// assignHostIDs gives a host id to each process that shares a GPU and can take
// one. NCCL refuses two ranks on one GPU of one host, but not if they seem to
// be on different hosts.
func assignHostIDs(cards []card) {
	users := map[string]int{}
	for _, c := range cards {
		users[c.GPU]++
	}
	shares := map[string]bool{}
	for _, c := range cards {
		shares[c.Process] = shares[c.Process] || users[c.GPU] > 1
	}
	for i := range cards {
		if c := &cards[i]; shares[c.Process] && c.HostID == "" && !c.Fixed {
			c.HostID = "allsum-" + c.Process
		}
	}
}

// checkSharing fails if NCCL would see rank on the GPU of a lower rank.
func checkSharing(cards []card, rank int) error {
	me := cards[rank]
	for r, c := range cards[:rank] {
		var why string
		switch {
		case c.GPU != me.GPU:
			continue
		case c.Process == me.Process:
			why = "are in one process; NCCL needs a process for each"
		case c.HostID != me.HostID:
			continue
		case me.HostID != "":
			why = fmt.Sprintf("both have NCCL_HOSTID=%s; unset it, or give each its own", me.HostID)
		case c.Hostname == me.Hostname:
			why = "had started NCCL for earlier groups; give each process its own NCCL_HOSTID"
		default:
			continue
		}
		return fmt.Errorf("%w: ranks %d and %d share a GPU and %s", coll.ErrConfig, r, rank, why)
	}
	return nil
}
