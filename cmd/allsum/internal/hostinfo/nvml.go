package hostinfo

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// nvmlDirs is where installers put NVML. "" is the loader's path.
var nvmlDirs = []string{"", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}

// Values from nvml.h.
const (
	nvmlSuccess          = 0
	nvmlNoPermission     = 4
	nvmlFunctionNotFound = 13
	nvmlGPUIsLost        = 15
	nvmlResetRequired    = 16

	nvmlCorrected, nvmlUncorrected = 0, 1 // kinds of memory error
	nvmlVolatile                   = 0    // counted since the driver was loaded
	nvmlDieSensor                  = 0
	nvmlMostLinks                  = 36
	nvmlLongestText                = 96
)

var nvmlThrottles = []struct {
	bit uint64
	Throttle
}{{0x4, PowerCap}, {0x8, Slowdown}, {0x20, Heat}, {0x40, Overheating}, {0x80, PowerBrake}}

// nvmlPCIInfo is nvmlPciInfo_t.
type nvmlPCIInfo struct {
	_                   [16]byte
	domain, bus, device uint32
	_                   [2]uint32
	_                   [32]byte
}

// An nvml is the loaded library. Its functions are looked up when called, since
// drivers differ in which they have.
type nvml struct{ lib dl.Lib }

// call calls a function. A Go pointer must be converted within the argument list.
//
//go:uintptrescapes
func (n nvml) call(name string, args ...uintptr) int32 {
	f := n.lib.Lookup(name)
	if f == 0 {
		return nvmlFunctionNotFound
	}
	return int32(f.Call(args...))
}

func (n nvml) explain(result int32) string {
	if f := n.lib.Lookup("nvmlErrorString"); f != 0 {
		return dl.String(f.Call(uintptr(result)))
	}
	return fmt.Sprint("error ", result)
}

// queryNVML loads NVML, adds what it tells, and returns the driver's CUDA version or 0.
func (l *libraries) queryNVML() driver.Version {
	var n nvml
	l.NVML = new(Library)
	err := dl.Search([]string{"libnvidia-ml.so.1"}, nvmlDirs, func(lib dl.Lib) error {
		var start dl.Func
		if err := lib.Bind(map[string]*dl.Func{"nvmlInit_v2": &start}); err != nil {
			return err
		}
		n.lib = lib
		l.NVML.Path, l.NVML.Version = realFile(start)
		return nil
	})
	if err != nil {
		l.NVML.Error = err.Error()
		return 0
	}
	var count uint32
	result := n.call("nvmlInit_v2")
	if result == nvmlSuccess {
		defer n.call("nvmlShutdown")
		result = n.call("nvmlDeviceGetCount_v2", uintptr(unsafe.Pointer(&count)))
	}
	if result != nvmlSuccess {
		l.NVML.Error = n.explain(result)
		return 0
	}
	var release [nvmlLongestText]byte
	n.call("nvmlSystemGetDriverVersion", uintptr(unsafe.Pointer(&release)), nvmlLongestText)
	l.Driver = unix.ByteSliceToString(release[:])
	for index := range int(count) {
		if g, ours := n.gpu(index); ours {
			l.GPUs = append(l.GPUs, g)
		}
	}
	var cuda int32
	if n.call("nvmlSystemGetCudaDriverVersion", uintptr(unsafe.Pointer(&cuda))) != nvmlSuccess {
		return 0
	}
	l.CUDA = driver.Version(cuda).String()
	return driver.Version(cuda)
}

// gpu asks one GPU, unless it is kept for another job.
func (n nvml) gpu(index int) (g GPU, ours bool) {
	g.Index = index
	var device uintptr
	if result := n.call("nvmlDeviceGetHandleByIndex_v2", uintptr(index), uintptr(unsafe.Pointer(&device))); result != nvmlSuccess {
		g.Trouble = n.explain(result)
		return g, result != nvmlNoPermission
	}
	ok := func(result int32) bool {
		if result == nvmlGPUIsLost || result == nvmlResetRequired {
			g.Trouble = n.explain(result)
		}
		return result == nvmlSuccess
	}
	number := func(name string) int {
		var value uint32
		if !ok(n.call(name, device, uintptr(unsafe.Pointer(&value)))) {
			return 0
		}
		return int(value)
	}

	var name [nvmlLongestText]byte
	if ok(n.call("nvmlDeviceGetName", device, uintptr(unsafe.Pointer(&name)), nvmlLongestText)) {
		g.Model = unix.ByteSliceToString(name[:])
	}
	var pci nvmlPCIInfo
	if ok(n.call("nvmlDeviceGetPciInfo_v3", device, uintptr(unsafe.Pointer(&pci)))) {
		g.Bus = fmt.Sprintf("%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device)
	}
	var mig, nextMIG, celsius uint32
	g.MIG = ok(n.call("nvmlDeviceGetMigMode", device, uintptr(unsafe.Pointer(&mig)), uintptr(unsafe.Pointer(&nextMIG)))) && mig != 0
	if ok(n.call("nvmlDeviceGetTemperature", device, nvmlDieSensor, uintptr(unsafe.Pointer(&celsius)))) {
		g.Celsius = int(celsius)
	}
	var reasons uint64
	if ok(n.call("nvmlDeviceGetCurrentClocksEventReasons", device, uintptr(unsafe.Pointer(&reasons)))) ||
		ok(n.call("nvmlDeviceGetCurrentClocksThrottleReasons", device, uintptr(unsafe.Pointer(&reasons)))) { // its older name
		for _, t := range nvmlThrottles {
			if reasons&t.bit != 0 {
				g.Throttled = append(g.Throttled, t.Throttle)
			}
		}
	}
	if lanes := (Lanes{number("nvmlDeviceGetCurrPcieLinkWidth"), number("nvmlDeviceGetMaxPcieLinkWidth")}); lanes.Up > 0 && lanes.Of > 0 {
		g.PCIe = lanes
	}
	for link := range uintptr(nvmlMostLinks) {
		var active uint32
		if ok(n.call("nvmlDeviceGetNvLinkState", device, link, uintptr(unsafe.Pointer(&active)))) {
			g.NVLinks.Up, g.NVLinks.Of = g.NVLinks.Up+int(min(active, 1)), g.NVLinks.Of+1
		}
	}

	var ecc ECC
	var rows struct{ corrected, uncorrected, pending, failed uint32 }
	counted := ok(n.call("nvmlDeviceGetTotalEccErrors", device, nvmlUncorrected, nvmlVolatile, uintptr(unsafe.Pointer(&ecc.Uncorrected)))) &&
		ok(n.call("nvmlDeviceGetTotalEccErrors", device, nvmlCorrected, nvmlVolatile, uintptr(unsafe.Pointer(&ecc.Corrected))))
	if !counted {
		ecc = ECC{}
	}
	if ok(n.call("nvmlDeviceGetRemappedRows", device, uintptr(unsafe.Pointer(&rows.corrected)), uintptr(unsafe.Pointer(&rows.uncorrected)),
		uintptr(unsafe.Pointer(&rows.pending)), uintptr(unsafe.Pointer(&rows.failed)))) {
		ecc.RepairPending, ecc.RepairFailed = rows.pending != 0, rows.failed != 0
	} else { // before Ampere
		ecc.RepairPending = number("nvmlDeviceGetRetiredPagesPendingStatus") != 0
	}
	if counted || ecc != (ECC{}) {
		g.ECC = &ecc
	}
	return g, true
}
