package facts

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"strings"
)

// Reports are passed around, so they get only the settings of collective
// libraries, and of those none that looks like a secret.
var (
	settingName = regexp.MustCompile(`^((NCCL|RCCL|GLOO|TORCH_NCCL|OFI_NCCL|FI_EFA)_\w+|FI_PROVIDER|(CUDA|HIP|ROCR)_VISIBLE_DEVICES)$`)
	secretName  = regexp.MustCompile(`(?i)TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|_(KEY|PASS|AUTH)(_|$)`)
	secretValue = regexp.MustCompile(`://[^/]*@|://.*\?`) // a URL with a login or a query
)

const longestSetting = 1024

// settings returns what NCCL would see: the environment, then the user's file,
// then the system's.
func (m machine) settings() map[string]string {
	own := cmp.Or(m.env["NCCL_CONF_FILE"], path.Join(m.env["HOME"], ".nccl.conf"))
	if !path.IsAbs(own) {
		own = path.Join("/proc/self/cwd", own)
	}
	all := parseConf(m.text("etc/nccl.conf"))
	maps.Copy(all, parseConf(m.text(path.Clean(own)[1:])))
	maps.Copy(all, m.env)
	settings := map[string]string{}
	for name, value := range all {
		if settingName.MatchString(name) && !secretName.MatchString(name) && !secretValue.MatchString(value) {
			settings[name] = strings.ToValidUTF8(value[:min(len(value), longestSetting)], "?")
		}
	}
	return settings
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
