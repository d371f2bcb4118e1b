// Package rdmalab gives a test several hosts with RDMA devices, on a Linux
// machine that has none.
//
// A host is a QEMU guest with soft RoCE (rxe), which does not work in a network
// namespace. The CPU is emulated, so neither root nor KVM is needed, and speeds
// say nothing about real hardware. Every NIC is attached to a switch in the
// test's process, so no packet leaves the lab.
//
// A host sees the machine's files, and what it writes stays in its own memory.
// It may see the old contents of a file that changes while the lab is up, so
// give a new file a new path.
//
// When the test ends, or its process dies, the guests are killed.
package rdmalab

import (
	_ "embed"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

//go:embed network.sh
var networkFunctions string

// A Lab is a set of hosts, with one switch for management and one for each
// rail. Subtests may share it, one at a time.
type Lab struct {
	Hosts []*Host

	rails  int
	fabric *fabric
}

// A Host is one machine of a lab.
type Host struct {
	Name string
	IP   string // on mgmt, in a /24

	lab   *Lab
	guest *guest
	mgmt  *port
	rails []*port
	jobs  atomic.Int64 // how many were started
}

// New boots up to 26 hosts with up to 8 rails each. Host i, from 0, is named
// "a", "b" and so on, and has these interfaces:
//
//	mgmt     10.0.0.(i+1)/24, MTU 1500, without RDMA
//	rail<r>  10.1.r.(i+1)/24, MTU 9000, under the RDMA device rxe<r>
//
// GID 0 of a device is link-local, and GID 1 is the IPv4 address. If the
// machine cannot run a lab, the test ends as [need.Missing] says.
func New(t testing.TB, hosts, rails int) *Lab {
	t.Helper()
	if hosts < 1 || hosts > 26 || rails < 1 || rails > 8 {
		t.Fatalf("rdmalab: %d hosts with %d rails; want 1 to 26 with 1 to 8", hosts, rails)
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		need.Missing(t, "Linux on amd64, whose programs the guests run")
	}
	for _, program := range []string{"ip", "rdma", "tc", "nft"} {
		need.Program(t, program)
	}
	image := newImage(t)
	l := &Lab{rails: rails, fabric: &fabric{learned: map[[6]byte]*port{}}}
	t.Cleanup(l.fabric.running.Wait) // runs after the guests have ended
	for i := range hosts {
		h := &Host{Name: string(rune('a' + i)), IP: fmt.Sprintf("10.0.0.%d", i+1), lab: l}
		h.guest = startGuest(t, image, h.Name, i+1, hosts, 1+rails)
		h.mgmt = l.fabric.attach(h.guest.nics[0], mgmtSwitch)
		for r, nic := range h.guest.nics[1:] {
			h.rails = append(h.rails, l.fabric.attach(nic, firstRailSwitch+segment(r)))
		}
		l.Hosts = append(l.Hosts, h)
	}
	for _, h := range l.Hosts {
		if err := h.guest.await("ready"); err != nil {
			t.Fatalf("rdmalab: booting host %s: %v", h.Name, err)
		}
	}
	l.Heal(t)
	return l
}

// Heal kills what earlier scripts left running, and brings cables, switches,
// interfaces, nftables and RDMA devices back to what [New] made. It does not
// undo a script's changes to files, mounts or sysctls.
func (l *Lab) Heal(t testing.TB) {
	t.Helper()
	l.fabric.reset()
	var jobs []*Job
	for i, h := range l.Hosts {
		for rail := range h.rails {
			h.setCarrier(t, rail, "on")
		}
		jobs = append(jobs, h.Start(t, fmt.Sprintf("%s\nheal %d %d", networkFunctions, i+1, l.rails)))
	}
	for _, job := range jobs {
		job.mustSucceed(t, "healing")
	}
}
