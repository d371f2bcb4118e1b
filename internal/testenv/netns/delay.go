package netns

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

// Delay holds up each packet that the host sends on eth0, until the test ends. It needs the real root.
//
// Many kernels lack netem, so the packets pass through VDE's wirefilter, between two
// tap devices on the switch. That counts in whole milliseconds: while other packets
// keep it awake, it may let one go up to a millisecond early.
func (h *Host) Delay(milliseconds int) {
	t, sw := h.network.t, h.network.Switch
	t.Helper()
	in, out := "in-"+h.Name, "out-"+h.Name
	var plugs []string // wirefilter's argument cannot hold a URL, but it can name a file with one
	for _, tap := range []string{in, out} {
		sw.Run("ip", "tuntap", "add", "dev", tap, "mode", "tap")
		sw.Run("ip", "link", "set", "dev", tap, "up", "txqueuelen", "10000")
		plug := filepath.Join(t.TempDir(), tap)
		if err := os.WriteFile(plug, []byte("tap://"+tap+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		plugs = append(plugs, plug)
	}

	// It has real-time priority, so that busy ranks do not add to the delay.
	filter := sw.Command(t.Context(), need.Program(t, "chrt"), "--fifo", "1",
		need.Program(t, "wirefilter"), "--vde-plug", strings.Join(plugs, ":"), "--delay", strconv.Itoa(milliseconds))
	if _, err := filter.StdinPipe(); err != nil { // it runs until its input ends
		t.Fatal(err)
	}
	if err := filter.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = filter.Wait() }) // the test's context has killed it

	// The host's packets now enter the bridge at out. Packets for the host still leave at its own port.
	sw.Run("ip", "link", "set", "dev", out, "master", "br0")
	sw.Run("bridge", "link", "set", "dev", out, "learning", "off", "flood", "off", "mcast_flood", "off", "bcast_flood", "off")
	sw.Run("bridge", "fdb", "replace", h.netFile("eth0/address"), "dev", h.port(), "master", "static")
	sw.Run("tc", "qdisc", "add", "dev", h.port(), "ingress")
	sw.Run("tc", "filter", "add", "dev", h.port(), "ingress", "u32", "match", "u32", "0", "0", "action", "mirred", "egress", "redirect", "dev", in)
	h.awaitLink("eth0", out)
}
