package nccl

import (
	"os"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

func (l *library) Settings() (s Settings, applied bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return *l.settings, true
	}
	user := userSettings()
	return Settings{HostID: user("NCCL_HOSTID"), Interface: user("NCCL_SOCKET_IFNAME")}, false
}

func (l *library) Apply(s Settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return
	}
	l.settings = &s
	user := userSettings()
	env := l.log.start(user("NCCL_DEBUG"), user("NCCL_DEBUG_FILE"))
	env["NCCL_HOSTID"] = s.HostID
	env["NCCL_SOCKET_IFNAME"] = s.Interface
	if user("NCCL_COMM_BLOCKING") != "" {
		env["NCCL_COMM_BLOCKING"] = "1" // Launch must have queued its work when it returns
	}
	for name, value := range env {
		if value != "" {
			dl.Setenv(name, value)
		}
	}
}

// userSettings returns a function that looks up the user's value for one of NCCL's
// variables where NCCL would: in the environment, and then in its files.
func userSettings() func(name string) string {
	conf, _ := ReadConf(os.DirFS("/"), os.Getenv)
	return func(name string) string {
		if value, set := os.LookupEnv(name); set {
			return value
		}
		return conf[name]
	}
}
