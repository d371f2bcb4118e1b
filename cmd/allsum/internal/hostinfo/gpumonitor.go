package hostinfo

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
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
// since NVML can hang.
type GPUMonitor struct {
	GPUReadings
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
	m.Serial = d.text("nvmlDeviceGetSerial")
	m.PowerLimitWatts = d.number("nvmlDeviceGetEnforcedPowerLimit") / 1000
	const xidEvents = 8
	var events uintptr
	if n.call("nvmlEventSetCreate", uintptr(unsafe.Pointer(&events))) == nvmlSuccess && d.query("nvmlDeviceRegisterEvents", xidEvents, events) {
		m.events = events
	}
	return m, nil
}

// SeesXids reports whether the driver tells this process of the GPU's Xid errors.
func (m *GPUMonitor) SeesXids() bool { return m.events != 0 }

// MoveThreadNearGPU binds the calling thread to the CPUs that are nearest to the GPU, if it may use any.
func (m *GPUMonitor) MoveThreadNearGPU() { m.device.query("nvmlDeviceSetCpuAffinity") }

// ReadSensors reads the power, the temperature and the throttling. Call it while the GPU is under load.
func (m *GPUMonitor) ReadSensors() {
	m.Watts = max(m.Watts, m.device.number("nvmlDeviceGetPowerUsage")/1000)
	m.Celsius = max(m.Celsius, m.device.celsius())
	for _, t := range m.device.throttles() {
		if !slices.Contains(m.Throttled, t) {
			m.Throttled = append(m.Throttled, t)
		}
	}
}

// ReadErrors reads the Xid and ECC errors since the start.
func (m *GPUMonitor) ReadErrors() {
	const mostEvents, waitMillis = 64, 10
	for i := 0; i < mostEvents && m.SeesXids(); i++ {
		var event nvmlEvent
		if m.device.call("nvmlEventSetWait_v2", m.events, uintptr(unsafe.Pointer(&event)), waitMillis) != nvmlSuccess {
			break
		}
		if !slices.Contains(m.Xids, int(event.xid)) {
			m.Xids = append(m.Xids, int(event.xid))
		}
	}
	if before, now := m.eccBefore, m.device.ecc(); before != nil && now != nil {
		m.Corrected = max(now.Corrected, before.Corrected) - before.Corrected // the counts may have been reset
		m.Uncorrected = max(now.Uncorrected, before.Uncorrected) - before.Uncorrected
	}
}
