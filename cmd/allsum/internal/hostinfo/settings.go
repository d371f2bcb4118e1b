package hostinfo

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
)

// Reports are passed around, so they get only the settings of collective
// libraries, and of those none that looks like a secret.
var (
	settingName = regexp.MustCompile(`^((NCCL|RCCL|GLOO|TORCH_NCCL|OFI_NCCL|FI_EFA)_\w+|FI_PROVIDER|(CUDA|HIP|ROCR)_VISIBLE_DEVICES)$`)
	secretName  = regexp.MustCompile(`(?i)TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|_(KEY|PASS|AUTH)(_|$)`)
	secretValue = regexp.MustCompile(`://[^/]*@|://.*\?`) // a URL with a login or a query
)

const (
	maxSettings     = 512
	maxSettingName  = 128
	maxSettingValue = 1024
)

// settings collects the variables that NCCL would see, in the environment and in
// its configuration files.
func (m machine) settings(h *Host) {
	library := "nccl"
	if gpus := gpubackend.FindHardware(m.root); gpus.AMD > 0 && gpus.NVIDIA == 0 {
		library = "rccl"
	}
	all, truncated := nccl.ReadConf(m.root, library, func(name string) string { return m.env[name] })
	for _, file := range truncated {
		h.skip(fmt.Sprintf("settings past the first %d MiB of %s", nccl.MaxConfSize>>20, file), "too many")
	}
	// Gloo does not read these files, and may start before NCCL has exported them.
	maps.DeleteFunc(all, func(name, _ string) bool { return strings.HasPrefix(name, "GLOO_") })
	maps.Copy(all, m.env)
	maps.DeleteFunc(all, func(name, _ string) bool { return len(name) > maxSettingName || !settingName.MatchString(name) })
	maps.DeleteFunc(all, func(name, value string) bool { return secretName.MatchString(name) || secretValue.MatchString(value) })

	names := slices.Sorted(maps.Keys(all))
	if len(names) > maxSettings {
		h.skip(fmt.Sprintf("%d more settings", len(names)-maxSettings), "too many")
		names = names[:maxSettings]
	}
	h.Settings = map[string]string{}
	for _, name := range names {
		value := all[name]
		h.Settings[name] = strings.ToValidUTF8(value[:min(len(value), maxSettingValue)], "?")
	}
}
