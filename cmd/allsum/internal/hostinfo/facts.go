// Package hostinfo collects the facts of this host: its network interfaces, routes,
// GPUs, RDMA ports, libraries, settings and limits. It needs no root, and judges
// nothing. Its types are part of the report's JSON form.
package hostinfo

import (
	"net/netip"
	"slices"
	"strconv"
)

// A Host is all that is known of one host.
type Host struct {
	Name       string            `json:"name"`
	Interfaces []Interface       `json:"interfaces"` // in the kernel's order, loopback too
	Routes     []Route           `json:"routes"`     // of the main table, in the kernel's order; none that is link-local
	Settings   map[string]string `json:"settings"`   // NCCL_*, GLOO_* and the like, also from NCCL's files

	System   string   `json:"system,omitempty"` // such as "linux/amd64 6.8.0-45-generic"
	Limits   Limits   `json:"limits,omitzero"`
	Counters Counters `json:"error_counters,omitempty"`

	// GPUsOnBus counts the GPUs on the PCI bus, also those without a driver, or outside this container.
	GPUsOnBus int    `json:"gpus_on_bus,omitempty"`
	GPUs      []GPU  `json:"gpus,omitempty"`                      // those that this job may use
	Driver    string `json:"driver_version,omitempty" redact:"-"` // of the GPUs' kernel module
	CUDA      string `json:"cuda_version,omitempty" redact:"-"`   // the newest that the driver supports
	// MissingGPUs has the bus ids of GPUs that NVML should list, and does not.
	MissingGPUs []string `json:"missing_gpus,omitempty" redact:"-"`

	RDMA      []Port    `json:"rdma_ports,omitempty"`
	GPUDirect GPUDirect `json:"gpudirect,omitempty"`
	// NVSwitchPorts look like InfiniBand ports, but lead only to the host's own NVSwitches.
	NVSwitchPorts []string `json:"nvswitch_ports,omitempty"`

	// A library is nil if it was not looked for, as on a host without its hardware.
	NVML  *Library `json:"nvml,omitempty"`
	NCCL  *Library `json:"nccl,omitempty"`
	Verbs *Library `json:"libibverbs,omitempty"`

	// NotChecked lists what was not looked at, each as "what: why".
	NotChecked []string `json:"not_checked,omitempty"`
}

// An Interface is a network interface.
type Interface struct {
	Name  string         `json:"name"`
	Up    bool           `json:"up"` // and it has a carrier
	Addrs []netip.Prefix `json:"addresses"`
	MTU   int            `json:"mtu"`
	Mbit  int            `json:"rated_mbit_per_s"` // 0 if unknown, or if the device is virtual
}

// A Route says by which interface packets leave for some addresses.
type Route struct {
	To        netip.Prefix `json:"to"`
	Via       netip.Addr   `json:"via,omitzero"`
	Interface string       `json:"interface"`
	Metric    int          `json:"metric"`
}

// Limits are those of this process. One that is nil is not known.
type Limits struct {
	Files   *Limit `json:"open_files,omitempty"` // the hard limit
	Locked  *Limit `json:"locked_bytes,omitempty"`
	ShmFree *Limit `json:"dev_shm_free_bytes,omitempty"`
}

// A Limit is an amount, or Unlimited.
type Limit int64

// Unlimited means that there is no limit.
const Unlimited Limit = -1

// Under reports whether a limit is known, and less than n.
func (l *Limit) Under(n int64) bool { return l != nil && *l != Unlimited && int64(*l) < n }

// Counters has the error counts of each interface and RDMA port that was read,
// by the kernel's names. Those that are zero are left out.
type Counters map[string]map[string]uint64

// A Library is the result of loading a shared library.
type Library struct {
	Path    string `json:"path,omitempty"`
	Version string `json:"version,omitempty" redact:"-"`
	Error   string `json:"trouble,omitempty"` // why it cannot be used; empty if it can
}

// A GPU is what NVML says about one of NVIDIA's GPUs, or sysfs about one of AMD's. A
// field that is not reported is zero.
type GPU struct {
	Index     int        `json:"index"` // as in nvidia-smi or amd-smi
	Model     string     `json:"model,omitempty"`
	Bus       string     `json:"bus_id,omitempty" redact:"-"`
	Error     string     `json:"trouble,omitempty"` // why it does not answer
	Recovery  Recovery   `json:"recovery_action,omitempty"`
	MIG       bool       `json:"mig,omitempty"`
	Partition string     `json:"partition_mode,omitempty" redact:"-"` // of AMD's, such as "CPX"; empty if it is whole
	Celsius   int        `json:"celsius,omitempty"`
	Throttled []Throttle `json:"throttled_by,omitempty"`
	ECC       *ECC       `json:"ecc,omitempty"`

	PCIe           Lanes      `json:"pcie_lanes,omitzero"` // of those that both the GPU and its slot have
	PCIeGeneration Generation `json:"pcie_generation,omitzero"`
	PCIeIdle       bool       `json:"pcie_idle,omitempty"` // the link is narrow or slow, but the GPU may be saving power
	RootPort       string     `json:"pcie_root_port,omitempty" redact:"-"`
	NUMA           int        `json:"numa_node,omitempty"`
	NIC            string     `json:"nic,omitempty"`                // the nearest active RDMA port, or else interface
	NICVia         string     `json:"nic_via,omitempty" redact:"-"` // the closest thing that both share: "switch", "bridge", "node" or "system"

	NVLinks     Lanes          `json:"nvlinks,omitzero"`
	NVSwitch    bool           `json:"nvswitch,omitempty"`                // its NVLinks lead to switches
	NVLinkPeers map[string]int `json:"nvlink_peers,omitempty" redact:"-"` // or else, how many lead to each bus id
	Fabric      *Fabric        `json:"nvlink_fabric,omitempty"`
	XGMI        Lanes          `json:"xgmi_peers,omitzero"` // the GPUs to which it has a link, of the others in its hive
}

// A Recovery is what NVIDIA's driver says must be done before a GPU is healthy again.
type Recovery string

// The recovery actions.
const (
	Reset         Recovery = "a reset"
	Reboot        Recovery = "a reboot of the host"
	DrainP2P      Recovery = "an end to all its peer-to-peer traffic"
	DrainAndReset Recovery = "a reset once it is idle" // until then it works, with less capacity
	RecoverIMEX   Recovery = "a recovery of its IMEX domain"
)

// A Fabric is the state of a GPU's registration with the fabric manager. GPUs since
// Hopper have one if they are on NVSwitches.
type Fabric struct {
	Error string `json:"trouble,omitempty"` // why it has not registered; empty if it has
	// Domain is equal for GPUs that NVLink joins across hosts, as in a rack of GB200.
	// It is a hash, and so does not identify the rack.
	Domain string `json:"domain,omitempty" redact:"-"`
}

// Lanes says how many of a device's lanes or links are up.
type Lanes struct {
	Up int `json:"up"`
	Of int `json:"of"`
}

// A Generation says at which generation of PCIe a link runs, and the highest that both its ends have.
type Generation struct {
	Now int `json:"now"`
	Of  int `json:"of"`
}

// ECC is the state of a GPU's memory. The counts begin when the driver is loaded.
type ECC struct {
	Corrected     uint64 `json:"corrected,omitempty"`
	Uncorrected   uint64 `json:"uncorrected,omitempty"`
	RepairPending bool   `json:"repair_pending,omitempty"` // a page awaits its retirement, or a row its remapping
	RepairFailed  bool   `json:"repair_failed,omitempty"`  // a row could not be remapped
}

// A Throttle is a reason for which a GPU's clocks are held down.
type Throttle string

// The reasons. Being idle, and the user's own clock settings, do not count.
const (
	PowerCap    Throttle = "power cap"
	Slowdown    Throttle = "hardware slowdown" // also seen while the clocks change
	Heat        Throttle = "heat"
	Overheating Throttle = "overheating"
	PowerBrake  Throttle = "power brake"
)

// A Port is a port of an RDMA device.
type Port struct {
	Device         string     `json:"device"`
	Number         int        `json:"port"`
	State          string     `json:"state" redact:"-"`      // "active", "down", "init" or "armed"
	Layer          string     `json:"link_layer" redact:"-"` // "InfiniBand", "Ethernet" or "EFA"
	Gbit           float64    `json:"rated_gbit_per_s"`
	Bus            string     `json:"bus_id,omitempty" redact:"-"` // empty for a device in software, such as soft-RoCE
	PCIe           Lanes      `json:"pcie_lanes,omitzero"`
	PCIeGeneration Generation `json:"pcie_generation,omitzero"`
	RootPort       string     `json:"pcie_root_port,omitempty" redact:"-"`
	Node           string     `json:"device_node,omitempty"`         // the file in /dev/infiniband, if sysfs names one
	NodeError      string     `json:"device_node_trouble,omitempty"` // why that cannot be used; empty if it can
	GIDs           []GID      `json:"gids,omitempty"`                // of an active RoCE port
}

// Name returns the port's name as in NCCL_IB_HCA, such as "mlx5_0:1".
func (p Port) Name() string { return p.Device + ":" + strconv.Itoa(p.Number) }

// Active reports whether the port can carry data.
func (p Port) Active() bool { return p.State == "active" }

// MaxGbit returns the port's rated speed, or what its PCIe slot allows if that is less.
func (p Port) MaxGbit() float64 {
	if p.PCIe.Of == 0 || p.PCIeGeneration.Of < 3 {
		return p.Gbit
	}
	const gbitPerGen3Lane = 8 // each later generation doubles it
	return min(p.Gbit, float64(p.PCIe.Of*gbitPerGen3Lane<<(p.PCIeGeneration.Of-3)))
}

// RatedGbit returns the most that an interface or an RDMA port can carry, or 0 if that is not known.
func (h *Host) RatedGbit(name string) float64 {
	if i := slices.IndexFunc(h.RDMA, func(p Port) bool { return p.Name() == name }); i >= 0 {
		return h.RDMA[i].MaxGbit()
	}
	if i := slices.IndexFunc(h.Interfaces, func(in Interface) bool { return in.Name == name }); i >= 0 {
		return float64(h.Interfaces[i].Mbit) / 1000
	}
	return 0
}

// A GID is an address of a RoCE port.
type GID struct {
	Index int        `json:"index"`
	RoCE  int        `json:"roce_version"`     // 1 or 2; 0 if unknown
	Addr  netip.Addr `json:"address,omitzero"` // zero if it is link-local
}

// GPUDirect is the way in which an RDMA device can reach NVIDIA GPUs' memory.
// It is empty if that is not known.
type GPUDirect string

// The kinds of GPUDirect.
const (
	PeerMemory  GPUDirect = "peermem"
	DMABuf      GPUDirect = "dma-buf" // the kernel and the driver allow it
	NoGPUDirect GPUDirect = "none"
)
