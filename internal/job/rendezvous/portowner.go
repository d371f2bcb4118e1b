package rendezvous

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// PortOwner names the process that listens at a store's address, if that is on
// this host and /proc shows it. Otherwise it returns "".
func PortOwner(addr string) string {
	at, err := netip.ParseAddrPort(addr)
	if err != nil || !at.Addr().IsLoopback() {
		return ""
	}
	return listeningProcess(fmt.Sprint(at.Port()))
}

// listeningProcess is like PortOwner, for a port of this host.
func listeningProcess(port string) string {
	const localAddr, state, inode = 1, 3, 9 // columns of /proc/net/tcp
	const listening = "0A"
	number, _ := strconv.Atoi(port)
	suffix := fmt.Sprintf(":%04X", number)
	sockets := map[string]bool{}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // without it, no process is found
		for line := range strings.Lines(string(table)) {
			f := strings.Fields(line)
			if len(f) > inode && f[state] == listening && strings.HasSuffix(f[localAddr], suffix) {
				sockets["socket:["+f[inode]+"]"] = true
			}
		}
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); sockets[target] {
			process := filepath.Dir(filepath.Dir(path))
			name, _ := os.ReadFile(process + "/comm")
			return fmt.Sprintf("%q, pid %s", strings.TrimSpace(string(name)), filepath.Base(process))
		}
	}
	return ""
}
