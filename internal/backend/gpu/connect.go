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

// A rankInfo is how a rank introduces itself before NCCL starts.
type rankInfo struct {
	GPU             string // its UUID
	Process         string
	Hostname        string
	HostID          string // NCCL_HOSTID, if it has one
	SettingsApplied bool   // NCCL has started in the process, and takes no new host id
	Library         string
	Version         nccl.Version
	OnlyNCCL        bool
}

// Connect returns the team's backend: one that shares memory if all ranks are on
// one GPU and can, and otherwise one with a communicator.
func (d *Device) Connect(w coll.Watchdog, group coll.GroupInfo) (coll.Backend, error) {
	if group.ShareNCCLID != nil {
		return d.connectTorch(w, &group)
	}
	ranks, err := d.exchangeRankInfo(&group)
	if err != nil {
		return nil, err
	}
	if mayUseIPC(&group, ranks) {
		if s, err := d.connectIPC(w, &group, ranks); err != nil {
			return nil, err
		} else if s != nil {
			return s, nil
		}
	}
	b := new(ncclBackend)
	if err := b.connect(w, d, &group, ranks, nil); err != nil {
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
func (b *ncclBackend) connect(w coll.Watchdog, d *Device, group *coll.GroupInfo, ranks []rankInfo, s *driver.Stream) error {
	if err := d.checkForNCCL(group, ranks); err != nil {
		return err
	}
	return b.open(w, d, group, s, func(mine []byte) ([]byte, error) {
		// This also proves every rank alive just before the step that cannot be interrupted.
		ids, err := group.AllGather(mine)
		if err != nil {
			return nil, err
		}
		return ids[0], nil
	})
}

// open starts NCCL. Publish takes the id from rank 0, and nil from the others, and
// returns it to all.
func (b *ncclBackend) open(w coll.Watchdog, d *Device, group *coll.GroupInfo, s *driver.Stream, publish func([]byte) ([]byte, error)) error {
	b.host, b.plan = group.Host, plan{rank: group.Rank, size: group.Size}
	if err := b.attach(d, s); err != nil {
		return err
	}
	if err := b.initComm(w, publish); err != nil {
		b.abortGPU()
		return err
	}
	info := d.Lib.Info()
	group.Logger.Debug("NCCL is connected", "gpu", d.GPU.Info().BusID, "library", info.Path, "version", info.Version)
	return nil
}

func (b *ncclBackend) initComm(w coll.Watchdog, publish func([]byte) ([]byte, error)) error {
	lib, rank, size := b.dev.Lib, b.plan.rank, b.plan.size
	var id nccl.ID
	var mine []byte
	if rank == 0 {
		b.startTask(func() (err error) {
			id, err = lib.NewID()
			return err
		})
		if err := b.awaitTask(w); err != nil {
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
	b.startTask(func() error {
		comm, err := lib.Init(id, rank, size)
		if err == nil && !b.setComm(comm) {
			comm.Abort()
		}
		return err
	})
	return b.awaitTask(w)
}

// exchange gives every rank each rank's value.
func exchange[T rankInfo | ipcSample](group *coll.GroupInfo, mine T) ([]T, error) {
	text, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	messages, err := group.AllGather(text)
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

// exchangeRankInfo exchanges cards, and chooses NCCL's settings. It does that for a team
// that needs no NCCL too, since a group split from it may.
func (d *Device) exchangeRankInfo(group *coll.GroupInfo) ([]rankInfo, error) {
	settings, fixed := d.Lib.Settings()
	hostname, _ := os.Hostname()
	info := d.Lib.Info()
	ranks, err := exchange(group, rankInfo{d.GPU.Info().UUID, processID(), hostname, settings.HostID, fixed, info.Name, info.Version, d.OnlyNCCL})
	if err != nil {
		return nil, err
	}
	assignHostIDs(ranks)
	settings.HostID = ranks[group.Rank].HostID
	switch {
	case group.Interface != "":
		settings.Interface = group.Interface
	case group.Loopback && settings.Interface == "":
		settings.Interface = loopback
	}
	d.Lib.Apply(settings)
	return ranks, nil
}

// checkForNCCL fails on the ranks that would keep NCCL from starting. The others
// learn that from the verdict.
func (d *Device) checkForNCCL(group *coll.GroupInfo, ranks []rankInfo) error {
	if mine, usual := ranks[group.Rank].library(), majorityLibrary(ranks); mine != usual {
		return fmt.Errorf("%w: this rank has %s, from %s, and others have %s; all need the same", coll.ErrConfig, mine, d.Lib.Info().Path, usual)
	}
	if err := checkSharing(ranks, group.Rank); err != nil {
		return err
	}
	inForce, _ := d.Lib.Settings()
	if inForce.Interface == loopback && !group.Loopback && group.Interface == "" && slices.Max(group.Hosts) > 0 {
		return fmt.Errorf("%w: NCCL keeps to the loopback interface for the life of this process, and this group spans hosts; set NCCL_SOCKET_IFNAME", coll.ErrConfig)
	}
	if group.Interface != "" && inForce.Interface != group.Interface {
		group.Logger.Warn("NCCL keeps the interface of this process's first group", "asked", group.Interface, "kept", inForce.Interface)
	}
	return nil
}

func (c rankInfo) library() string { return strings.ToUpper(c.Library) + " " + c.Version.String() }

// majorityLibrary returns the one that most ranks have, or the lowest rank's among equals.
func majorityLibrary(ranks []rankInfo) string {
	votes := map[string]int{}
	for _, c := range ranks {
		votes[c.library()]++
	}
	return slices.MaxFunc(ranks, func(a, b rankInfo) int { return votes[a.library()] - votes[b.library()] }).library()
}

// assignHostIDs gives a host id to each process that shares a GPU and can take
// one. NCCL refuses two ranks on one GPU of one host, but not if they seem to
// be on different hosts.
func assignHostIDs(ranks []rankInfo) {
	users := map[string]int{}
	for _, c := range ranks {
		users[c.GPU]++
	}
	shares := map[string]bool{}
	for _, c := range ranks {
		shares[c.Process] = shares[c.Process] || users[c.GPU] > 1
	}
	for i := range ranks {
		if c := &ranks[i]; shares[c.Process] && c.HostID == "" && !c.SettingsApplied {
			c.HostID = "allsum-" + c.Process
		}
	}
}

// checkSharing fails if NCCL would see rank on the GPU of a lower rank.
func checkSharing(ranks []rankInfo, rank int) error {
	me := ranks[rank]
	for r, c := range ranks[:rank] {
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
