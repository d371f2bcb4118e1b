package gpu

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// Hardware counts a host's GPUs, usable or not.
type Hardware struct {
	NVIDIA, AMD int
}

// FindHardware counts the GPUs of the host whose root directory is given. It loads no driver.
func FindHardware(root fs.FS) Hardware {
	var h Hardware
	devices, _ := fs.Glob(root, "sys/bus/pci/devices/*")
	for _, dir := range devices {
		switch VendorOf(root, dir) {
		case "NVIDIA":
			h.NVIDIA++
		case "AMD":
			h.AMD++
		}
	}
	// A sandbox may show the driver's files and no PCI bus, and WSL only the driver.
	for _, pattern := range []string{"proc/driver/nvidia/gpus/*", "dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so.1"} {
		if h.NVIDIA == 0 {
			found, _ := fs.Glob(root, pattern)
			h.NVIDIA = len(found)
		}
	}
	return h
}

// VendorOf returns "NVIDIA" or "AMD" if a PCI device's directory in sysfs is that of a GPU, and otherwise "".
func VendorOf(root fs.FS, dir string) string {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, path.Join(dir, name))
		return strings.TrimSpace(string(text))
	}
	switch vendor := read("vendor"); {
	case vendor == "0x10de" && strings.HasPrefix(read("class"), "0x03"): // a display controller: not a switch or a sound card
		return "NVIDIA"
	case vendor == "0x1002" && isDiscreteAMD(read("class"), read("device"), read("mem_info_vram_vendor")):
		return "AMD"
	}
	return ""
}

// LoadDriver loads the driver for the GPUs that there are. It also tries NVIDIA's if no GPU
// was found, and tries that first if both vendors' were.
func (h Hardware) LoadDriver() (driver.Driver, error) {
	if h.AMD == 0 {
		return driver.CUDA()
	}
	if h.NVIDIA == 0 {
		return driver.HIP()
	}
	drv, errCUDA := driver.CUDA()
	if errCUDA == nil {
		return drv, nil
	}
	drv, errHIP := driver.HIP()
	if errHIP != nil {
		return nil, fmt.Errorf("%w; and %w", errCUDA, errHIP)
	}
	return drv, nil
}

// isDiscreteAMD tells AMD's accelerators, and the cards for which the driver
// reports memory of their own, from the graphics inside a processor.
func isDiscreteAMD(class, device, memoryVendor string) bool {
	if strings.HasPrefix(class, "0x12") { // a processing accelerator
		return true
	}
	id, _ := strconv.ParseUint(device, 0, 16)
	mi50 := id>>4 == 0x66a
	mi100 := id >= 0x7380 && id <= 0x7390
	mi200 := id >= 0x7408 && id <= 0x7410
	ownMemory := memoryVendor != "" && memoryVendor != "unknown"
	return strings.HasPrefix(class, "0x03") && (mi50 || mi100 || mi200 || ownMemory)
}

// Visible reports whether there is a GPU that the user has not hidden, by an
// empty or negative list of visible devices, and says in words what there is.
func (h Hardware) Visible(lookupEnv func(string) (string, bool)) (visible bool, detail string) {
	var parts []string
	for _, vendor := range []struct {
		name     string
		count    int
		settings []string
	}{
		{"NVIDIA", h.NVIDIA, []string{"CUDA_VISIBLE_DEVICES"}},
		{"AMD", h.AMD, []string{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}},
	} {
		if vendor.count == 0 {
			continue
		}
		part := fmt.Sprintf("%d %s GPU", vendor.count, vendor.name)
		if vendor.count > 1 {
			part += "s"
		}
		hidden := false
		for _, name := range vendor.settings {
			value, set := lookupEnv(name)
			hidden = set && (value == "" || value[0] == '-' || value == "NoDevFiles") // the last is Slurm's
			if hidden {
				part += fmt.Sprintf(", hidden by %s=%q", name, value)
				break
			}
		}
		visible = visible || !hidden
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return false, "no GPU"
	}
	return visible, strings.Join(parts, "; ")
}
