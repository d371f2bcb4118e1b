package nccl

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

const (
	// MaxConfSize is how many bytes of a configuration file are read.
	MaxConfSize = 1 << 20
	// maxConfField is the length at which NCCL cuts a name or a value in such a file.
	maxConfField = 1023
)

// ReadConf returns the variables that NCCL's configuration files set, on the host
// whose root directory is given. The user's file, which is NCCL_CONF_FILE or else
// $HOME/.nccl.conf, overrides /etc/nccl.conf. The environment overrides both, which
// is left to the caller. Library is "nccl", or "rccl", whose files have that name.
//
// Truncated lists the files that are longer than MaxConfSize.
func ReadConf(root fs.FS, library string, getenv func(string) string) (vars map[string]string, truncated []string) {
	user := getenv("NCCL_CONF_FILE")
	if user == "" && getenv("HOME") != "" {
		user = filepath.Join(getenv("HOME"), "."+library+".conf")
	}
	files := []string{"/etc/" + library + ".conf"}
	if path, err := filepath.Abs(user); user != "" && err == nil {
		files = []string{path, files[0]}
	}
	vars = map[string]string{}
	for _, file := range files {
		text, whole := readLines(root, strings.TrimPrefix(file, "/"))
		if !whole {
			truncated = append(truncated, file)
		}
		parseConf(vars, text)
	}
	return vars, truncated
}

// parseConf adds the variables of one file to vars. Like NCCL, it never replaces a
// value, and knows no quotes, spaces or "export". A line ends at a NUL byte, and is
// a comment if it begins with '#'.
func parseConf(vars map[string]string, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		line, _, _ = strings.Cut(line, "\x00")
		name, value, found := strings.Cut(line, "=")
		if !found || name == "" || name[0] == '#' {
			continue
		}
		name = name[:min(len(name), maxConfField)]
		if _, set := vars[name]; !set {
			vars[name] = value[:min(len(value), maxConfField)]
		}
	}
}

// readLines returns a file's content, or "" if it cannot be read. Of a file that is
// longer than MaxConfSize, it returns the complete lines that fit.
func readLines(root fs.FS, name string) (text string, whole bool) {
	file, err := root.Open(name)
	if err != nil {
		return "", true
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, MaxConfSize+1))
	text = string(data)
	if len(text) <= MaxConfSize {
		return text, true
	}
	return text[:strings.LastIndexByte(text[:MaxConfSize], '\n')+1], false
}

func (l *library) Settings() (s Settings, applied bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return *l.settings, true
	}
	user := UserSettings(l.info.Name)
	return Settings{HostID: user("NCCL_HOSTID"), Interface: user("NCCL_SOCKET_IFNAME")}, false
}

func (l *library) Apply(s Settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings != nil {
		return
	}
	l.settings = &s
	user := UserSettings(l.info.Name)
	env := l.log.start(user("NCCL_DEBUG"), user("NCCL_DEBUG_SUBSYS"), user("NCCL_DEBUG_FILE"))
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

// UserSettings returns a function that looks up the user's value for one of NCCL's
// variables where NCCL would: in the environment, and then in its files.
func UserSettings(library string) func(name string) string {
	conf, _ := ReadConf(os.DirFS("/"), library, os.Getenv)
	return func(name string) string {
		if value, set := os.LookupEnv(name); set {
			return value
		}
		return conf[name]
	}
}
