package e2e

import (
	"flag"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/testenv/rdmalab"
)

var rdmaLab = flag.String("rdma-lab", "", "check soft-RoCE in three QEMU guests, with a `few` faults or with all")

// A labCase is a cluster of three hosts with two rails. Faults are on rail 1 of host c.
type labCase struct {
	name   string
	few    bool // it is among the few that CI runs
	plant  func(*testing.T, *rdmalab.Lab, *rdmalab.Host)
	env    string // variables for all hosts
	prefix string // of c's command line
	flags  string

	errors  string   // each with its hosts and ports
	phrases []string // of the findings and stages
	mend    string   // variables with which the check then passes
}

func script(text string) func(*testing.T, *rdmalab.Lab, *rdmalab.Host) {
	return func(t *testing.T, _ *rdmalab.Lab, c *rdmalab.Host) { c.Run(t, text) }
}

func switchPort(fault rdmalab.PortFault) func(*testing.T, *rdmalab.Lab, *rdmalab.Host) {
	return func(_ *testing.T, _ *rdmalab.Lab, c *rdmalab.Host) { c.SetSwitchPort(1, fault) }
}

// labMbit is a rate that the guests' CPUs can sustain.
const labMbit = 20

// behindLimitedPorts is switchPort, and limits all other ports to labMbit.
func behindLimitedPorts(fault rdmalab.PortFault) func(*testing.T, *rdmalab.Lab, *rdmalab.Host) {
	return func(_ *testing.T, lab *rdmalab.Lab, c *rdmalab.Host) {
		for _, h := range lab.Hosts {
			h.SetSwitchPort(0, rdmalab.PortFault{Mbit: labMbit})
			h.SetSwitchPort(1, rdmalab.PortFault{Mbit: labMbit})
		}
		c.SetSwitchPort(1, fault)
	}
}

// addresses gives the rail other addresses. If routed, only those in 10.1.0.0/16 pass the switches.
func addresses(routed bool, all ...string) func(*testing.T, *rdmalab.Lab, *rdmalab.Host) {
	return func(t *testing.T, lab *rdmalab.Lab, c *rdmalab.Host) {
		c.SetAddresses(t, 1, all...)
		if routed {
			lab.RouteOnly(netip.MustParsePrefix("10.1.0.0/16"))
		}
	}
}

// oneSwitch joins the rails. A host then has to answer ARP only on the interface that has the address.
func oneSwitch(t *testing.T, lab *rdmalab.Lab, _ *rdmalab.Host) {
	for _, h := range lab.Hosts {
		h.Run(t, "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
		t.Cleanup(func() { h.Run(t, "echo 0 >/proc/sys/net/ipv4/conf/all/arp_ignore") })
	}
	lab.JoinRails()
}

// hiding is the prefix of a command that sees something else in place of a file or directory.
func hiding(mounts string) string { return `unshare --mount sh -ec '` + mounts + `; exec "$@"' sh` }

const (
	asNobody   = "setpriv --reuid 65534 --regid 65534 --clear-groups"
	onlyRail0  = "NCCL_IB_HCA==rxe0:1"
	allSixPass = "pass both ways on 6 paths between 6 ports"
)

var labCases = []labCase{
	{name: "healthy", few: true, flags: "--strict", phrases: []string{allSixPass}},
	{name: "not root", prefix: asNobody, flags: "--strict", phrases: []string{allSixPass}},
	{name: "root needs no locked memory", prefix: "prlimit --memlock=65536", phrases: []string{allSixPass}},
	{name: "all rails on one switch", plant: oneSwitch, phrases: []string{allSixPass}},
	{name: "another subnet on a plain switch", plant: addresses(false, "10.9.1.3/24"), phrases: []string{allSixPass}},
	{name: "link-local GIDs on a plain switch", env: "NCCL_IB_GID_INDEX=0", phrases: []string{allSixPass}},
	{name: "a smaller MTU on one host", plant: script("ip link set rail1 mtu 1500"), phrases: []string{allSixPass, "hosts.mtu"}},
	{
		name: "a ring without a switch", phrases: []string{"3 paths between 6 ports", "NCCL_IB_SUBNET_AWARE_ROUTING=1"},
		plant: func(t *testing.T, lab *rdmalab.Lab, _ *rdmalab.Host) {
			for i, h := range lab.Hosts {
				next := lab.Hosts[(i+1)%len(lab.Hosts)]
				lab.Cable(h, 1, next, 0)
				h.SetAddresses(t, 1, fmt.Sprintf("10.2.%d.1/24", i))
				next.SetAddresses(t, 0, fmt.Sprintf("10.2.%d.2/24", i))
			}
		},
	},

	{name: "port down", plant: script("ip link set rail1 down"), errors: "rdma.port-down c, rxe1:1", mend: onlyRail0},
	{
		name: "cable out", errors: "rdma.port-down c, rxe1:1", mend: onlyRail0,
		plant: func(t *testing.T, _ *rdmalab.Lab, c *rdmalab.Host) { c.Unplug(t, 1) },
	},
	{name: "no device", plant: script("rdma link delete rxe1"), errors: "rdma.port-down c, rxe1:1", phrases: []string{"absent"}},

	{name: "no address", plant: addresses(false), errors: "rdma.no-address c, rxe1:1", mend: onlyRail0},
	{name: "an empty GID on all hosts", env: "NCCL_IB_GID_INDEX=5", errors: "rdma.gid-index a, b, c, rxe0:1,rxe1:1", mend: "NCCL_IB_GID_INDEX="},
	{
		name: "a hole in the GID table", env: "NCCL_IB_GID_INDEX=1", errors: "rdma.gid-index c, rxe1:1", mend: "NCCL_IB_GID_INDEX=",
		plant: func(t *testing.T, _ *rdmalab.Lab, c *rdmalab.Host) {
			c.SetAddresses(t, 1, "10.9.1.3/24", "10.1.1.3/24")
			c.RemoveAddress(t, 1, "10.9.1.3/24")
		},
	},
	{
		name: "a stray address", few: true, plant: addresses(true, "10.9.1.3/24", "10.1.1.3/24"),
		errors: "rdma.wrong-gid c, rxe1:1", mend: "NCCL_IB_ADDR_RANGE=10.1.0.0/16",
	},
	{
		name: "a stray address at a pinned index", env: "NCCL_IB_GID_INDEX=1", plant: addresses(true, "10.9.1.3/24", "10.1.1.3/24"),
		errors: "rdma.gid-index c, rxe1:1", mend: "NCCL_IB_GID_INDEX= NCCL_IB_ADDR_RANGE=10.1.0.0/16",
	},
	{name: "another subnet on a routed fabric", plant: addresses(true, "10.9.1.3/24"), errors: "rdma.unreachable c, rxe1:1", phrases: []string{"no route"}},
	{
		name: "link-local GIDs on a routed fabric", env: "NCCL_IB_GID_INDEX=0", plant: addresses(true, "10.1.1.3/24"),
		errors: "rdma.gid-index a, b, c, rxe0:1,rxe1:1", mend: "NCCL_IB_GID_INDEX=",
	},

	{
		name: "crossed cables", few: true, errors: "rdma.crossed c, rxe0:1,rxe1:1",
		plant: func(_ *testing.T, _ *rdmalab.Lab, c *rdmalab.Host) { c.SwapCables(0, 1) },
	},
	{
		name: "crossed names", errors: "rdma.crossed c, rxe0:1,rxe1:1",
		plant: script(`rdma link delete rxe0; rdma link delete rxe1
			rdma link add rxe0 type rxe netdev rail1; rdma link add rxe1 type rxe netdev rail0`),
	},
	{
		name: "a firewall", few: true, errors: "rdma.unreachable c, rxe1:1", phrases: []string{"UDP port 4791"}, mend: onlyRail0,
		plant: script(`nft 'table inet t { chain in { type filter hook input priority 0; iifname rail1 udp dport 4791 drop; }; }'`),
	},
	{name: "a switch's access list", plant: switchPort(rdmalab.PortFault{BlockRoCE: true}), errors: "rdma.unreachable c, rxe1:1", phrases: []string{"UDP port 4791"}},
	{
		name: "an ARP answer from the wrong port", errors: "rdma.unreachable c, rxe1:1", phrases: []string{"arp_ignore=1"},
		plant: func(t *testing.T, lab *rdmalab.Lab, c *rdmalab.Host) {
			lab.JoinRails()
			for _, h := range lab.Hosts { // so that no chance decides which answer comes first
				for _, peer := range lab.Hosts {
					for rail := range 2 {
						answers := rail
						if peer == c {
							answers = 0
						}
						mac := peer.Run(t, fmt.Sprintf("cat /sys/class/net/rail%d/address", answers))
						h.Run(t, fmt.Sprintf("ip neigh replace 10.1.%d.%s dev rail%[1]d lladdr %[3]s", rail, path.Ext(peer.IP)[1:], mac))
					}
				}
			}
		},
	},
	{name: "a switch's MTU", plant: switchPort(rdmalab.PortFault{MTU: 1500}), errors: "rdma.large-packets c, rxe1:1", phrases: []string{"pass with a path MTU of 1024"}},

	{
		name: "a slow port", plant: behindLimitedPorts(rdmalab.PortFault{Mbit: labMbit / 4}), flags: "--links",
		errors: "link.slow-host c, rxe1:1", phrases: []string{"RDMA: 12 on 2 networks", "host c sends at"},
	},
	{
		name: "lost packets", few: true, flags: "--links", errors: "link.lossy c, rxe1:1", phrases: []string{"of incoming packets"},
		plant: behindLimitedPorts(rdmalab.PortFault{Mbit: labMbit, DropEvery: 50}),
	},
	{
		name: "damaged packets", flags: "--links", errors: "link.lossy c, rxe1:1", phrases: []string{"of incoming packets"},
		plant: behindLimitedPorts(rdmalab.PortFault{Mbit: labMbit, CorruptEvery: 50}),
	},
	{name: "no slow port", plant: behindLimitedPorts(rdmalab.PortFault{Mbit: labMbit}), flags: "--links", phrases: []string{"RDMA: 12 on 2 networks"}},

	{name: "64 KiB of locked memory", prefix: "prlimit --memlock=65536 " + asNobody, errors: "limit.locked-memory c, rxe0:1,rxe1:1"},
	{name: "8 MiB of locked memory", prefix: "prlimit --memlock=8388608 " + asNobody, errors: "limit.locked-memory c, rxe0:1,rxe1:1"},
	{name: "no provider", prefix: hiding("mount -t tmpfs none /usr/lib/x86_64-linux-gnu/libibverbs"), errors: "rdma.no-provider c, rxe0:1,rxe1:1"},
	{
		name: "no device node", prefix: hiding("mount -t tmpfs none /dev/infiniband"),
		phrases: []string{"rdma.no-device-node c", "RDMA writes on c (no usable device node)"},
	},
	{
		name: "a device node that is denied", plant: script("chmod 600 /dev/infiniband/*"), prefix: asNobody,
		phrases: []string{"rdma.no-device-node c", "RDMA writes on c (no usable device node)"},
	},
	{
		name: "no library", prefix: hiding("mount --bind /dev/null /usr/lib/x86_64-linux-gnu/libibverbs.so.1"),
		phrases: []string{"RDMA writes on c (libibverbs is not usable)"},
	},
}

// check runs allsum check on all hosts of the lab, and returns rank 0's report.
func (c labCase) check(t *testing.T, lab *rdmalab.Lab, program, env string) checkReport {
	t.Helper()
	var jobs []*rdmalab.Job
	for rank, h := range lab.Hosts {
		prefix := ""
		if h.Name == "c" {
			prefix = c.prefix
		}
		jobs = append(jobs, h.Start(t, fmt.Sprintf(
			"env %s %s %s check --rank %d --world-size %d --master-addr a --interface mgmt --tensor-elements 16 --timeout-seconds 240 --json %s",
			env, prefix, program, rank, len(lab.Hosts), c.flags)))
	}
	first := jobs[0].Wait(t)
	v := parseCheckReport(t, first.Stdout)
	for rank, job := range jobs {
		if got := job.Wait(t); got.Code != v.ExitCode() {
			t.Errorf("rank %d: %+v, want the exit code %d", rank, got, v.ExitCode())
		}
	}
	return v
}

func (c labCase) judge(t *testing.T, v checkReport) {
	t.Helper()
	var errors []string
	text := slices.Clone(v.NotTested)
	for _, s := range v.Stages {
		text = append(text, fmt.Sprintf("%s, %.1f s: %s", s.Name, s.Seconds, s.Detail))
	}
	for _, f := range v.Findings {
		f.Ranks = nil
		text = append(text, f.ID+" "+f.Culprits(), f.Summary, f.Message, f.Fix)
		if f.Severity == report.Error {
			errors = append(errors, f.ID+" "+f.Culprits())
		}
	}
	all := strings.Join(text, "\n")
	t.Log(all)
	if got := strings.Join(errors, "; "); got != c.errors || c.errors == "" && v.Status != report.Passed {
		t.Errorf("%s with the errors %q, want %q", v.Status, got, c.errors)
	}
	phrases := slices.Clone(c.phrases)
	for setting := range strings.FieldsSeq(c.mend) {
		if name, unset := strings.CutSuffix(setting, "="); unset {
			phrases = append(phrases, "unset "+name)
		} else {
			phrases = append(phrases, "export "+setting)
		}
	}
	for _, phrase := range phrases {
		if !strings.Contains(all, phrase) {
			t.Errorf("the report lacks %q", phrase)
		}
	}
}

func TestRDMALab(t *testing.T) {
	if *rdmaLab == "" {
		t.Skip("it needs the machine to itself: go test ./cmd/allsum/internal/e2e -run RDMALab -rdma-lab few")
	}
	if *rdmaLab != "few" && *rdmaLab != "all" {
		t.Fatalf("-rdma-lab %q, want few or all", *rdmaLab)
	}
	lab := rdmalab.New(t, 3, 2)
	const program = "/run/allsum" // where any user may run it
	for _, h := range lab.Hosts {
		h.Run(t, "cp "+allsum+" "+program)
	}
	for _, c := range labCases {
		if !c.few && *rdmaLab == "few" {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			lab.Heal(t)
			if c.plant != nil {
				c.plant(t, lab, lab.Hosts[2])
			}
			c.judge(t, c.check(t, lab, program, c.env))
			if c.mend == "" {
				return
			}
			if v := c.check(t, lab, program, c.env+" "+c.mend).stage("rdma", report.Passed, ""); v.Status != report.Passed {
				t.Errorf("with %s: %+v", c.mend, v.Findings)
			}
		})
	}
}
