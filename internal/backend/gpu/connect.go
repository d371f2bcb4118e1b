package gpu

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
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
	Library  string
	Version  nccl.Version
	OnlyNCCL bool
}

// Connect returns the team's backend: one that shares memory if all ranks are on
// one GPU and can, and otherwise one with a communicator.
func (d *Device) Connect(w coll.Watchdog, team coll.GroupInfo) (coll.Backend, error) {
	if team.ShareNCCLID != nil {
		return d.connectTorch(w, &team)
	}
	cards, err := d.introduce(&team)
	if err != nil {
		return nil, err
	}
	if mayShare(&team, cards) {
		if s, err := d.connectShared(w, &team, cards); err != nil {
			return nil, err
		} else if s != nil {
			return s, nil
		}
	}
	b := new(backend)
	if err := b.connect(w, d, &team, cards, nil); err != nil {
		return nil, err
	}
	return b, nil
}

func (d *Device) addGroups(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.groups += n
}

// connect makes a communicator for the team, which works on a given stream or,
// for nil, a new one.
func (b *backend) connect(w coll.Watchdog, d *Device, team *coll.GroupInfo, cards []card, s *driver.Stream) error {
	if err := d.checkForNCCL(team, cards); err != nil {
		return err
	}
	return b.open(w, d, team, s, func(mine []byte) ([]byte, error) {
		// This also proves every rank alive just before the step that cannot be interrupted.
		ids, err := team.AllGather(mine)
		if err != nil {
			return nil, err
		}
		return ids[0], nil
	})
}

// open starts NCCL. Publish takes the id from rank 0, and nil from the others, and
// returns it to all.
func (b *backend) open(w coll.Watchdog, d *Device, team *coll.GroupInfo, s *driver.Stream, publish func([]byte) ([]byte, error)) error {
	b.host, b.plan = team.Host, plan{rank: team.Rank, size: team.Size}
	if err := b.begin(d, s); err != nil {
		return err
	}
	if err := b.init(w, publish); err != nil {
		b.abortGPU()
		return err
	}
	info := d.Lib.Info()
	team.Logger.Debug("NCCL is connected", "gpu", d.GPU.Info().BusID, "library", info.Path, "version", info.Version)
	return nil
}

func (b *backend) init(w coll.Watchdog, publish func([]byte) ([]byte, error)) error {
	lib, rank, size := b.dev.Lib, b.plan.rank, b.plan.size
	var id nccl.ID
	var mine []byte
	if rank == 0 {
		b.start(func() (err error) {
			id, err = lib.NewID()
			return err
		})
		if err := b.await(w); err != nil {
			return err
		}
		mine = id[:]
	}
	published, err := publish(mine)
	if err != nil {
		return err
	}
	if copy(id[:], published); len(published) != len(id) {
		return fmt.Errorf("what rank 0 published as NCCL's id has %d bytes, not %d", len(published), len(id))
	}
	b.start(func() error {
		comm, err := lib.Init(id, rank, size)
		if err == nil && !b.adopt(comm) {
			comm.Abort()
		}
		return err
	})
	return b.await(w)
}

// exchange gives every rank each rank's value.
func exchange[T card | sample](team *coll.GroupInfo, mine T) ([]T, error) {
	text, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	messages, err := team.AllGather(text)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(messages))
	for r, message := range messages {
		if err := json.Unmarshal(message, &all[r]); err != nil {
			return nil, fmt.Errorf("rank %d's description of its GPU: %w", r, err)
		}
	}
	return all, nil
}

// introduce exchanges cards, and chooses NCCL's settings. It does that for a team
// that needs no NCCL too, since a group split from it may.
func (d *Device) introduce(team *coll.GroupInfo) ([]card, error) {
	settings, fixed := d.Lib.Settings()
	hostname, _ := os.Hostname()
	info := d.Lib.Info()
	cards, err := exchange(team, card{d.GPU.Info().UUID, processID(), hostname, settings.HostID, fixed, info.Name, info.Version, d.OnlyNCCL})
	if err != nil {
		return nil, err
	}
	assignHostIDs(cards)
	settings.HostID = cards[team.Rank].HostID
	switch {
	case team.Interface != "":
		settings.Interface = team.Interface
	case team.Loopback && settings.Interface == "":
		settings.Interface = loopback
	}
	d.Lib.Fix(settings)
	return cards, nil
}

// checkForNCCL fails on the ranks that would keep NCCL from starting. The others
// learn that from the verdict.
func (d *Device) checkForNCCL(team *coll.GroupInfo, cards []card) error {
	if mine, usual := cards[team.Rank].library(), usualLibrary(cards); mine != usual {
		return fmt.Errorf("%w: this rank has %s, from %s, and others have %s; all need the same", coll.ErrConfig, mine, d.Lib.Info().Path, usual)
	}
	if err := checkSharing(cards, team.Rank); err != nil {
		return err
	}
	inForce, _ := d.Lib.Settings()
	if inForce.Interface == loopback && !team.Loopback && team.Interface == "" && slices.Max(team.Hosts) > 0 {
		return fmt.Errorf("%w: NCCL keeps to the loopback interface for the life of this process, and this group spans hosts; set NCCL_SOCKET_IFNAME", coll.ErrConfig)
	}
	if team.Interface != "" && inForce.Interface != team.Interface {
		team.Logger.Warn("NCCL keeps the interface of this process's first group", "asked", team.Interface, "kept", inForce.Interface)
	}
	return nil
}

func (c card) library() string { return strings.ToUpper(c.Library) + " " + c.Version.String() }

// usualLibrary returns the one that most ranks have, or the lowest rank's among equals.
func usualLibrary(cards []card) string {
	votes := map[string]int{}
	for _, c := range cards {
		votes[c.library()]++
	}
	return slices.MaxFunc(cards, func(a, b card) int { return votes[a.library()] - votes[b.library()] }).library()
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
