package rollcall

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// portOwner names the process that listens on a port, if /proc shows it.
func portOwner(port string) string {
	number, _ := strconv.Atoi(port)
	sockets := map[string]bool{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			const local, state, inode, listening = 1, 3, 9, "0A"
			if f := strings.Fields(line); len(f) > inode && f[state] == listening && strings.HasSuffix(f[local], fmt.Sprintf(":%04X", number)) {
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
	return "another program"
}
