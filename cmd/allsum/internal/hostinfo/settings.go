package hostinfo

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Reports are passed around, so they get only the settings of collective
// libraries, and of those none that looks like a secret.
var (
	settingName = regexp.MustCompile(`^((NCCL|RCCL|GLOO|TORCH_NCCL|OFI_NCCL|FI_EFA)_\w+|FI_PROVIDER|(CUDA|HIP|ROCR)_VISIBLE_DEVICES)$`)
	secretName  = regexp.MustCompile(`(?i)TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|_(KEY|PASS|AUTH)(_|$)`)
	secretValue = regexp.MustCompile(`://[^/]*@|://.*\?`) // a URL with a login or a query
)

const (
	mostSettings   = 512
	longestName    = 128
	longestSetting = 1024
)

// settings reads what NCCL would see: the environment, then the user's file, then
// the system's.
func (m machine) settings(h *Host) {
	own := cmp.Or(m.env["NCCL_CONF_FILE"], path.Join(m.env["HOME"], ".nccl.conf"))
	if !path.IsAbs(own) {
		own = path.Join("/proc/self/cwd", own)
	}
	all := map[string]string{}
	for _, file := range []string{"/etc/nccl.conf", path.Clean(own)} {
		text, cut := m.lines(file[1:], mostText)
		if maps.Copy(all, parseConf(text)); cut {
			h.skip(fmt.Sprintf("settings past the first %d MiB of %s", mostText>>20, file), "too many")
		}
	}
	maps.Copy(all, m.env)
	maps.DeleteFunc(all, func(name, value string) bool {
		return len(name) > longestName || !settingName.MatchString(name) || secretName.MatchString(name) || secretValue.MatchString(value)
	})
	h.Settings = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(all))[:min(len(all), mostSettings)] {
		h.Settings[name] = strings.ToValidUTF8(all[name][:min(len(all[name]), longestSetting)], "?")
	}
	if len(all) > mostSettings {
		h.skip(fmt.Sprintf("%d more settings", len(all)-mostSettings), "too many")
	}
}

// parseConf reads one of NCCL's files, in which a name's first line counts.
func parseConf(text string) map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, found := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		// NCCL puts these into its own environment, where Gloo may never see them.
		if _, set := settings[name]; found && !set && !strings.HasPrefix(name, "GLOO_") {
			settings[name] = value
		}
	}
	return settings
}
