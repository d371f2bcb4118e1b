package rendezvous

import (
	"bufio"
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
	return portOwner(fmt.Sprint(at.Port()))
}

// portOwner is like Holder, for a port of this host.
func portOwner(port string) string {
	number, _ := strconv.Atoi(port)
	sockets := map[string]bool{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		file, err := os.Open(table)
		if err != nil {
			continue
		}
		defer file.Close()
		for lines := bufio.NewScanner(file); lines.Scan(); {
			const local, state, inode, listening = 1, 3, 9, "0A"
			if f := strings.Fields(lines.Text()); len(f) > inode && f[state] == listening && strings.HasSuffix(f[local], fmt.Sprintf(":%04X", number)) {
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
