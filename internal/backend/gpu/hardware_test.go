package gpu

import (
	"testing"
	"testing/fstest"
)

func TestHardware(t *testing.T) {
	type device struct{ vendor, class, id, memory string }
	var (
		h100     = device{"0x10de", "0x030200", "0x2330", ""}
		geforce  = device{"0x10de", "0x030000", "0x2684", ""}
		nvswitch = device{"0x10de", "0x068000", "0x22a3", ""}
		hdmi     = device{"0x10de", "0x040300", "0x22ba", ""}
		mi300    = device{"0x1002", "0x120000", "0x74a1", ""}
		mi250    = device{"0x1002", "0x038000", "0x740c", ""}
		radeon   = device{"0x1002", "0x030000", "0x744c", "samsung"}
		ryzen    = device{"0x1002", "0x038000", "0x150e", "unknown"}
		intel    = device{"0x8086", "0x030000", "0x46a6", ""}
		bmc      = device{"0x1a03", "0x030000", "0x2000", ""}
	)
	for _, test := range []struct {
		pci     []device
		files   []string
		env     map[string]string
		visible bool
		detail  string
	}{
		{detail: "no GPU"},
		{pci: []device{ryzen, intel, bmc, nvswitch}, files: []string{"dev/nvidiactl"}, detail: "no GPU"},
		{pci: []device{h100, h100, nvswitch, bmc}, files: []string{"dev/nvidia0"}, visible: true, detail: "2 NVIDIA GPUs"},
		{pci: []device{geforce, hdmi, ryzen}, visible: true, detail: "1 NVIDIA GPU"},
		{pci: []device{mi300, mi250, radeon}, visible: true, detail: "3 AMD GPUs"},
		{files: []string{"dev/nvidia3", "dev/nvidia-uvm"}, visible: true, detail: "1 NVIDIA GPU"},
		{files: []string{"usr/lib/wsl/lib/libcuda.so.1"}, visible: true, detail: "1 NVIDIA GPU"},
		{pci: []device{h100}, env: map[string]string{"CUDA_VISIBLE_DEVICES": "0"}, visible: true, detail: "1 NVIDIA GPU"},
		{pci: []device{h100}, env: map[string]string{"CUDA_VISIBLE_DEVICES": ""}, detail: `1 NVIDIA GPU, hidden by CUDA_VISIBLE_DEVICES=""`},
		{
			pci: []device{h100, mi300}, env: map[string]string{"HIP_VISIBLE_DEVICES": "-1"},
			visible: true, detail: `1 NVIDIA GPU; 1 AMD GPU, hidden by HIP_VISIBLE_DEVICES="-1"`,
		},
	} {
		root := fstest.MapFS{}
		for i, d := range test.pci {
			for name, text := range map[string]string{"vendor": d.vendor, "class": d.class, "device": d.id, "mem_info_vram_vendor": d.memory} {
				if text != "" {
					root["sys/bus/pci/devices/0000:0"+string(rune('0'+i))+":00.0/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
				}
			}
		}
		for _, name := range test.files {
			root[name] = &fstest.MapFile{}
		}
		visible, detail := FindHardware(root).Visible(func(name string) (string, bool) {
			value, set := test.env[name]
			return value, set
		})
		if visible != test.visible || detail != test.detail {
			t.Errorf("%v %v %v: got %v, %q; want %v, %q", test.pci, test.files, test.env, visible, detail, test.visible, test.detail)
		}
	}
}
