package gpu

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/lists"
	"github.com/allsum-go/allsum/internal/wire"
)

// loopback is NCCL_SOCKET_IFNAME for a job on one host.
const loopback = "=lo"

// processID tells this process from every other.
var processID = sync.OnceValue(rand.Text)

// A rankInfo is what a rank tells the others before NCCL starts.
type rankInfo struct {
	GPU             string // the card's UUID: to NCCL, all its MIG instances are one GPU
	Instance        string // the same, or a MIG instance's own
	Process         string // its processID
	Hostname        string
	HostID          string // NCCL_HOSTID, if it has one
	SettingsApplied bool   // NCCL has started in the process, and takes no new host id
	Library         string // such as "NCCL 2.28.9"
	OnlyNCCL        bool
}

// Connect returns the group's backend: one with CUDA IPC if all ranks are on one GPU
// and can map each other's memory, and otherwise one with NCCL.
func (d *Device) Connect(w coll.Watchdog, group coll.GroupInfo) (coll.Backend, error) {
	if group.ShareNCCLID != nil {
		return d.connectTorch(w, &group)
	}
	ranks, err := d.exchangeRankInfo(&group)
	if err != nil {
		return nil, err
	}
	if mayUseIPC(&group, ranks) {
		b, err := d.connectIPC(w, &group, ranks)
		if err != nil {
			return nil, err
		}
		if b != nil {
			return b, nil
		}
	}
	if d.Lib == nil {
		return group.Host, nil
	}
	b := new(ncclBackend)
	if err := b.connect(w, d, &group, ranks, nil); err != nil {
		return nil, err
	}
	return b, nil
}

// connect makes a communicator for the group, which works on a given stream or,
// for nil, a new one.
func (b *ncclBackend) connect(w coll.Watchdog, d *Device, group *coll.GroupInfo, ranks []rankInfo, s *driver.Stream) error {
	if err := d.checkForNCCL(group, ranks); err != nil {
		return err
	}
	return b.open(w, d, group, s, func(mine []byte) ([]byte, error) {
		// This also proves that every rank is alive, just before the step that cannot be interrupted.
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
	if err := b.attach(d, group, s); err != nil {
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
	lib := b.dev.Lib
	var id nccl.ID
	var mine []byte
	if b.plan.rank == 0 {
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
	if len(published) != len(id) {
		return fmt.Errorf("what rank 0 published as NCCL's id has %d bytes, not %d", len(published), len(id))
	}
	id = nccl.ID(published)
	b.startTask(func() error {
		comm, err := lib.Init(id, b.plan.rank, b.plan.size)
		if err == nil && !b.setComm(comm) {
			comm.Abort()
		}
		return err
	})
	return b.awaitTask(w)
}

// exchangeRankInfo gathers every rank's info, and applies NCCL's settings. It does that
// also for a group that needs no NCCL, since a group split from it may.
func (d *Device) exchangeRankInfo(group *coll.GroupInfo) ([]rankInfo, error) {
	hostname, _ := os.Hostname()
	mine := rankInfo{GPU: d.GPU.Info().Card, Instance: d.GPU.Info().UUID, Process: processID(), Hostname: hostname, OnlyNCCL: d.OnlyNCCL}
	if d.Lib == nil {
		return wire.AllGather(group.AllGather, mine)
	}
	settings, applied := d.Lib.Settings()
	mine.HostID, mine.SettingsApplied = settings.HostID, applied
	mine.Library = strings.ToUpper(d.Lib.Info().Name) + " " + d.Lib.Info().Version.String()
	ranks, err := wire.AllGather(group.AllGather, mine)
	if err != nil {
		return nil, err
	}
	assignHostIDs(ranks)
	settings.HostID = ranks[group.Rank].HostID
	switch {
	case d.KeepInterface && settings.Interface != "":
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
	libraries, users := lists.GroupIndexes(ranks, func(r rankInfo) string { return r.Library })
	_, majority := lists.Minority(users) // in a tie, the lowest rank's
	if mine, usual := ranks[group.Rank].Library, libraries[majority]; mine != usual {
		return fmt.Errorf("%w: this rank has %s, from %s, and others have %s; all need the same",
			coll.ErrConfig, mine, d.Lib.Info().Path, usual)
	}
	if err := checkSharing(ranks, group.Rank); err != nil {
		return err
	}
	applied, _ := d.Lib.Settings()
	spansHosts := !group.Loopback && slices.Max(group.Hosts) > 0
	if spansHosts && applied.Interface == loopback && group.Interface == "" {
		return fmt.Errorf("%w: NCCL keeps to the loopback interface for the life of this process, "+
			"and this group spans hosts; set NCCL_SOCKET_IFNAME", coll.ErrConfig)
	}
	if !d.KeepInterface && group.Interface != "" && applied.Interface != group.Interface {
		group.Logger.Warn("NCCL keeps the interface of this process's first group", "asked", group.Interface, "kept", applied.Interface)
	}
	return nil
}

// assignHostIDs gives a host id to each process that shares a GPU and can take
// one. NCCL refuses two ranks on one GPU of one host, but not if they seem to
// be on different hosts.
func assignHostIDs(ranks []rankInfo) {
	users := map[string]int{}
	for _, r := range ranks {
		users[r.GPU]++
	}
	shares := map[string]bool{}
	for _, r := range ranks {
		shares[r.Process] = shares[r.Process] || users[r.GPU] > 1
	}
	for i := range ranks {
		r := &ranks[i]
		if shares[r.Process] && r.HostID == "" && !r.SettingsApplied {
			r.HostID = "allsum-" + r.Process
		}
	}
}

// checkSharing fails if NCCL would see that rank shares a GPU with a lower rank.
func checkSharing(ranks []rankInfo, rank int) error {
	me := ranks[rank]
	for r, other := range ranks[:rank] {
		var why string
		switch {
		case other.GPU != me.GPU:
			continue
		case other.Process == me.Process:
			why = "are in one process; NCCL needs a process for each"
		case other.HostID != me.HostID:
			continue
		case me.HostID != "":
			why = fmt.Sprintf("both have NCCL_HOSTID=%s; unset it, or give each its own", me.HostID)
		case other.Hostname == me.Hostname:
			why = "had started NCCL for earlier groups; give each process its own NCCL_HOSTID"
		default:
			continue
		}
		return fmt.Errorf("%w: ranks %d and %d share a GPU and %s", coll.ErrConfig, r, rank, why)
	}
	return nil
}
