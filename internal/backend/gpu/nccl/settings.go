package nccl

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

func (l *library) Settings() (Settings, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return *l.settings, true
	}
	return Settings{HostID: chosen("NCCL_HOSTID"), Interface: chosen("NCCL_SOCKET_IFNAME")}, false
}

func (l *library) Fix(s Settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return
	}
	l.settings = &s
	env := l.log.start(chosen("NCCL_DEBUG"), chosen("NCCL_DEBUG_FILE"))
	env["NCCL_HOSTID"] = s.HostID
	env["NCCL_SOCKET_IFNAME"] = s.Interface
	if chosen("NCCL_COMM_BLOCKING") != "" {
		env["NCCL_COMM_BLOCKING"] = "1" // Launch must have queued its work when it returns
	}
	for name, value := range env {
		if value != "" {
			dl.Setenv(name, value)
		}
	}
}

// chosen returns the user's value for one of NCCL's settings, from where NCCL
// would take it: the environment, then the user's file, then the system's.
func chosen(name string) string {
	if value, set := os.LookupEnv(name); set {
		return value
	}
	own := os.Getenv("NCCL_CONF_FILE")
	if home, err := os.UserHomeDir(); own == "" && err == nil {
		own = filepath.Join(home, ".nccl.conf")
	}
	for _, path := range []string{own, "/etc/nccl.conf"} {
		for line := range strings.Lines(readSettings(path)) {
			if value, found := strings.CutPrefix(line, name+"="); found {
				return strings.TrimSuffix(value, "\n")
			}
		}
	}
	return ""
}

// maxSettings is the most that is read of a file of settings.
const maxSettings = 1 << 20

// readSettings returns the start of a file, or nothing if it cannot be read.
func readSettings(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSettings))
	return string(text)
}
