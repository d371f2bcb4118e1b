package hostinfo

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/lists"
)

// GPUReadings are what NVML has said about a GPU while it was under load. One that is not reported is zero.
type GPUReadings struct {
	Serial          string     `json:"serial,omitempty"`
	PowerLimitWatts int        `json:"power_limit_watts,omitempty"`
	Watts           int        `json:"watts,omitempty"`   // the most
	Celsius         int        `json:"celsius,omitempty"` // the most
	Throttled       []Throttle `json:"throttled_by,omitempty"`
	Xids            []int      `json:"xids,omitempty"`
	Corrected       uint64     `json:"ecc_corrected,omitempty"` // new errors
	Uncorrected     uint64     `json:"ecc_uncorrected,omitempty"`
}

// A GPUMonitor collects the readings of one GPU. Use it only in a process that can be killed,
// since NVML can hang. Its methods may be called from any goroutine, one at a time.
type GPUMonitor struct {
	readings  GPUReadings
	device    *nvmlDevice
	events    uintptr // NVML's event set; 0 if Xid errors cannot be seen
	eccBefore *ECC
}

// nvmlEvent is nvmlEventData_t.
type nvmlEvent struct {
	_   uintptr
	_   uint64
	xid uint64
	_   [2]uint32
}

// MonitorGPU starts to monitor the GPU with a bus id.
func MonitorGPU(bus string) (*GPUMonitor, error) {
	n, library := startNVML()
	if library.Error != "" {
		return nil, errors.New(library.Error)
	}
	d := &nvmlDevice{nvml: n}
	if result := n.call("nvmlDeviceGetHandleByPciBusId_v2", uintptr(dl.CString(bus)), uintptr(unsafe.Pointer(&d.handle))); result != nvmlSuccess {
		return nil, errors.New(n.explain(result))
	}
	m := &GPUMonitor{device: d, eccBefore: d.ecc()}
	m.readings.Serial = d.text("nvmlDeviceGetSerial")
	m.readings.PowerLimitWatts = d.number("nvmlDeviceGetEnforcedPowerLimit") / 1000
	const xidEvents = 8
	var events uintptr
	if n.call("nvmlEventSetCreate", uintptr(unsafe.Pointer(&events))) == nvmlSuccess && d.query("nvmlDeviceRegisterEvents", xidEvents, events) {
		m.events = events
	}
	return m, nil
}

// Unseen names what the driver does not report of this GPU.
func (m *GPUMonitor) Unseen() (what []string) {
	if m.events == 0 {
		what = append(what, "Xid errors")
	}
	if m.eccBefore == nil {
		what = append(what, "ECC errors")
	}
	return what
}

// Processes returns how many processes compute on the GPU, as far as this one may know.
func (m *GPUMonitor) Processes() int {
	var count uint32 // with no room for a list, the query fails, and sets this
	m.device.query("nvmlDeviceGetComputeRunningProcesses_v3", uintptr(unsafe.Pointer(&count)), 0)
	return int(count)
}

// MoveThreadNearGPU binds the calling thread to the CPUs that are nearest to the GPU, if it may use any.
func (m *GPUMonitor) MoveThreadNearGPU() { m.device.query("nvmlDeviceSetCpuAffinity") }

// Read asks NVML again, and returns all readings since the start. It fails if the GPU is lost.
func (m *GPUMonitor) Read() (GPUReadings, error) {
	r := &m.readings
	r.Watts = max(r.Watts, m.device.number("nvmlDeviceGetPowerUsage")/1000)
	r.Celsius = max(r.Celsius, m.device.celsius())
	r.Throttled = lists.Distinct(slices.Concat(r.Throttled, m.device.throttles()))
	r.Xids = lists.Distinct(slices.Concat(r.Xids, m.newXids()))
	if before, now := m.eccBefore, m.device.ecc(); before != nil && now != nil {
		r.Corrected = max(now.Corrected, before.Corrected) - before.Corrected // the counts may have been reset
		r.Uncorrected = max(now.Uncorrected, before.Uncorrected) - before.Uncorrected
	}
	if m.device.lost != "" {
		return *r, errors.New("NVML: " + m.device.lost)
	}
	return *r, nil
}

func (m *GPUMonitor) newXids() (xids []int) {
	const mostEvents, waitMillis = 64, 1
	for m.events != 0 && len(xids) < mostEvents {
		var event nvmlEvent
		if m.device.call("nvmlEventSetWait_v2", m.events, uintptr(unsafe.Pointer(&event)), waitMillis) != nvmlSuccess {
			break
		}
		xids = append(xids, int(event.xid))
	}
	return xids
}
