package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

// A lab is hosts in network namespaces, with delay between them, and the programs to run there.
type lab struct {
	*netns.Network
	tools
	t   *testing.T
	ssh string // a script that stands in for ssh
}

const labHosts = 16

// newLab returns hosts that are so many milliseconds apart, each way.
func newLab(t *testing.T, milliseconds int) *lab {
	t.Chdir("../..")
	l := &lab{Network: netns.New(t, labHosts), tools: tools{dir: t.TempDir(), peers: os.Getenv("ALLSUM_TEST_PEERS")}, t: t}
	if err := l.prepare(); err != nil {
		t.Fatal(err)
	}
	for _, h := range l.Hosts {
		h.Delay(milliseconds)
		// Linux's usual congestion control, whatever this kernel's is. Between two turns, a connection keeps its window.
		h.Run("ip", "route", "change", "10.77.0.0/24", "dev", "eth0", "congctl", "cubic")
		h.Run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle")
	}
	l.writeSSH()
	return l
}

func (l *lab) writeSSH() {
	script := "#!/bin/sh\nwhile [ \"${1#-}\" != \"$1\" ]; do shift; done\nhost=$1\nshift\ncase $host in\n"
	for _, h := range l.Hosts {
		script += h.Name + ") exec"
		for _, word := range h.Command(l.t.Context(), "sh", "-c").Args {
			script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		script += ` "$*" ;;` + "\n"
	}
	l.ssh = l.built("ssh")
	if err := os.WriteFile(l.ssh, []byte(script+"esac\nexit 255\n"), 0o700); err != nil {
		l.t.Fatal(err)
	}
}

// rank returns the command of a rank that was built. The ranks take the cores in turn.
func (l *lab) rank(name string) []string {
	return []string{need.SourceFile(l.t, "bench/peers/others/bind"), fmt.Sprint(runtime.NumCPU()), l.built(name)}
}

// shape limits each host's link, both ways.
func (l *lab) shape(mbit int) {
	for _, h := range l.Hosts {
		// A host gets Linux's usual queue of 1,000 packets. With that of Host.Shape,
		// it would drop its own packets, and TCP would then wait for a timer.
		h.Run("tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", "rate", fmt.Sprint(mbit, "mbit"), "burst", fmt.Sprint(mbit*1250), "limit", "1514000")
		h.ShapeInput(mbit)
	}
}

// ping returns the summary of 200 round trips between two hosts, which start so many seconds apart.
func (l *lab) ping(interval float64) string {
	from, to := l.Hosts[0], l.Hosts[1]
	from.Run("ping", "-c", "1", to.IP) // for ARP
	_, summary, _ := strings.Cut(from.Run("ping", "-q", "-c", "200", "-l", "4", "-i", fmt.Sprint(interval), to.IP), "rtt ")
	summary, _, _ = strings.Cut(summary, " ms")
	return summary + " ms"
}
