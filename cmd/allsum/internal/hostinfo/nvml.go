package hostinfo

import (
	"fmt"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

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
	nvmlMaxText                    = 96

	nvmlFieldRecoveryAction = 230
	// The performance states in which a GPU saves power. It computes in 0 or 2.
	nvmlFirstIdleState, nvmlLastIdleState = 3, 15
)

var nvmlRecoveries = map[uint32]Recovery{1: Reset, 2: Reboot, 3: DrainP2P, 4: DrainAndReset, 5: RecoverIMEX}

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

func (p nvmlPCIInfo) busID() string {
	return fmt.Sprintf("%04x:%02x:%02x.0", p.domain, p.bus, p.device)
}

// nvmlFieldValue is nvmlFieldValue_t, for a field that is an unsigned int.
type nvmlFieldValue struct {
	field, _ uint32
	_        [2]int64
	_        uint32
	result   int32
	value, _ uint32
}

// An nvml is the loaded library. Its functions are looked up when called, since
// drivers differ in which they have.
type nvml struct {
	lib            dl.Lib
	fabricDeadline time.Time // until when to wait for GPUs to register with the fabric manager
}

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

// startNVML loads and starts NVML. The library's Error says why it could not.
func startNVML() (n nvml, l *Library) {
	l = new(Library)
	dirs := []string{"", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"} // where installers put it; "" is the loader's path
	err := dl.Search([]string{"libnvidia-ml.so.1"}, dirs, func(lib dl.Lib) error {
		var start dl.Func
		if err := lib.Bind(map[string]*dl.Func{"nvmlInit_v2": &start}); err != nil {
			return err
		}
		n.lib = lib
		l.Path, l.Version = realFile(start)
		return nil
	})
	if err != nil {
		l.Error = err.Error()
	} else if result := n.call("nvmlInit_v2"); result != nvmlSuccess {
		l.Error = n.explain(result)
	}
	return n, l
}

// queryNVML adds what NVML reports, and returns the driver's CUDA version or 0.
func (l *libraries) queryNVML() driver.Version {
	var n nvml
	if n, l.NVML = startNVML(); l.NVML.Error != "" {
		return 0
	}
	defer n.call("nvmlShutdown")
	var count uint32
	if result := n.call("nvmlDeviceGetCount_v2", uintptr(unsafe.Pointer(&count))); result != nvmlSuccess {
		l.NVML.Error = n.explain(result)
		return 0
	}
	var release [nvmlMaxText]byte
	n.call("nvmlSystemGetDriverVersion", uintptr(unsafe.Pointer(&release)), nvmlMaxText)
	l.Driver = unix.ByteSliceToString(release[:])
	for index := range int(count) { // waking a GPU can take seconds, which must not count against the deadline
		n.device(index)
	}
	n.fabricDeadline = time.Now().Add(fabricTimeout)
	for index := range int(count) {
		if g, permitted := n.gpu(index); permitted {
			l.GPUs = append(l.GPUs, g)
		} else {
			l.Denied = true
		}
	}
	var cuda int32
	if n.call("nvmlSystemGetCudaDriverVersion", uintptr(unsafe.Pointer(&cuda))) != nvmlSuccess {
		return 0
	}
	l.CUDA = driver.Version(cuda).String()
	return driver.Version(cuda)
}

// An nvmlDevice is a GPU that is being queried.
type nvmlDevice struct {
	nvml
	handle uintptr
	lost   string // the error, once a query has said that the GPU is lost or needs a reset
}

// device gets a GPU's handle. That wakes the GPU, until NVML is shut down.
func (n nvml) device(index int) (d *nvmlDevice, result int32) {
	d = &nvmlDevice{nvml: n}
	return d, n.call("nvmlDeviceGetHandleByIndex_v2", uintptr(index), uintptr(unsafe.Pointer(&d.handle)))
}

// query calls a function with the device's handle, and reports whether it succeeded.
// A Go pointer must be converted within the argument list.
//
//go:uintptrescapes
func (d *nvmlDevice) query(name string, args ...uintptr) bool {
	result := d.call(name, append([]uintptr{d.handle}, args...)...)
	if result == nvmlGPUIsLost || result == nvmlResetRequired {
		d.lost = d.explain(result)
	}
	return result == nvmlSuccess
}

// number returns the result of a query for one unsigned int, or 0 if it fails.
func (d *nvmlDevice) number(name string) int {
	var value uint32
	if !d.query(name, uintptr(unsafe.Pointer(&value))) {
		return 0
	}
	return int(value)
}

// text returns the result of a query for a string, or "" if it fails.
func (d *nvmlDevice) text(name string) string {
	var value [nvmlMaxText]byte
	if !d.query(name, uintptr(unsafe.Pointer(&value)), nvmlMaxText) {
		return ""
	}
	return unix.ByteSliceToString(value[:])
}

func (d *nvmlDevice) celsius() int {
	var value uint32
	if !d.query("nvmlDeviceGetTemperature", nvmlDieSensor, uintptr(unsafe.Pointer(&value))) {
		return 0
	}
	return int(value)
}

// gpu queries one GPU. It reports false for one that this process may not use, as when
// it is kept for another job.
func (n nvml) gpu(index int) (g GPU, permitted bool) {
	g.Index = index
	d, result := n.device(index)
	if result != nvmlSuccess {
		g.Error = n.explain(result)
		return g, result != nvmlNoPermission
	}
	g.Model = d.text("nvmlDeviceGetName")
	var pci nvmlPCIInfo
	if d.query("nvmlDeviceGetPciInfo_v3", uintptr(unsafe.Pointer(&pci))) {
		g.Bus = pci.busID()
	}
	var mig, pendingMIG uint32
	if d.query("nvmlDeviceGetMigMode", uintptr(unsafe.Pointer(&mig)), uintptr(unsafe.Pointer(&pendingMIG))) {
		g.MIG = mig != 0
	}
	g.Celsius = d.celsius()
	g.Throttled = d.throttles()
	d.addPCIe(&g)
	d.addNVLinks(&g)
	g.Fabric = d.fabric()
	g.Recovery = d.recovery()
	g.ECC = d.ecc()
	g.Error = d.lost
	return g, true
}

func (d *nvmlDevice) addPCIe(g *GPU) {
	lanes := Lanes{Up: d.number("nvmlDeviceGetCurrPcieLinkWidth"), Of: d.number("nvmlDeviceGetMaxPcieLinkWidth")}
	// A GB10 is in one package with its CPU, and reports a placeholder.
	if lanes.Up == 0 || lanes.Of == 0 || strings.HasSuffix(g.Model, "GB10") {
		return
	}
	g.PCIe = lanes
	generation := Generation{Now: d.number("nvmlDeviceGetCurrPcieLinkGeneration"), Of: d.number("nvmlDeviceGetMaxPcieLinkGeneration")}
	if generation.Now > 0 && generation.Of > 0 {
		g.PCIeGeneration = generation
	}
	state := d.number("nvmlDeviceGetPerformanceState")
	g.PCIeIdle = g.pcieReduced() && state >= nvmlFirstIdleState && state <= nvmlLastIdleState
}

func (d *nvmlDevice) recovery() Recovery {
	action := nvmlFieldValue{field: nvmlFieldRecoveryAction}
	if !d.query("nvmlDeviceGetFieldValues", 1, uintptr(unsafe.Pointer(&action))) || action.result != nvmlSuccess {
		return ""
	}
	return nvmlRecoveries[action.value]
}

func (d *nvmlDevice) throttles() (all []Throttle) {
	var reasons uint64
	known := d.query("nvmlDeviceGetCurrentClocksEventReasons", uintptr(unsafe.Pointer(&reasons))) ||
		d.query("nvmlDeviceGetCurrentClocksThrottleReasons", uintptr(unsafe.Pointer(&reasons))) // its older name
	for _, t := range nvmlThrottles {
		if known && reasons&t.bit != 0 {
			all = append(all, t.Throttle)
		}
	}
	return all
}

// ecc returns nil for a GPU that reports nothing about its memory.
func (d *nvmlDevice) ecc() *ECC {
	var ecc ECC
	counted := d.query("nvmlDeviceGetTotalEccErrors", nvmlUncorrected, nvmlVolatile, uintptr(unsafe.Pointer(&ecc.Uncorrected))) &&
		d.query("nvmlDeviceGetTotalEccErrors", nvmlCorrected, nvmlVolatile, uintptr(unsafe.Pointer(&ecc.Corrected)))
	if !counted {
		ecc = ECC{}
	}
	var corrected, uncorrected, pending, failed uint32
	remaps := d.query("nvmlDeviceGetRemappedRows", uintptr(unsafe.Pointer(&corrected)), uintptr(unsafe.Pointer(&uncorrected)),
		uintptr(unsafe.Pointer(&pending)), uintptr(unsafe.Pointer(&failed)))
	if remaps {
		ecc.RepairPending = pending != 0
		ecc.RepairFailed = failed != 0
	} else { // GPUs before Ampere retire pages instead
		ecc.RepairPending = d.number("nvmlDeviceGetRetiredPagesPendingStatus") != 0
	}
	if !counted && ecc == (ECC{}) {
		return nil
	}
	return &ecc
}
