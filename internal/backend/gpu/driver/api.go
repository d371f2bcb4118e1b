package driver

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// Results that mean the same in CUDA and in HIP.
const (
	invalidValue = 1
	outOfMemory  = 2
	noDevice     = 100
	notFound     = 500
	notReady     = 600
)

// A function is an entry point of a driver. Its Func is 0 if the driver lacks it.
type function struct {
	dl.Func
	name string
}

// An api is a loaded driver. HIP copies CUDA's driver interface, so the two
// differ mostly in their functions' names.
type api struct {
	vendor  Vendor
	file    string
	stub    string
	version Version
	release string
	count   int

	init, getVersion, getErrorName, getErrorString               function
	deviceGetCount, deviceGet, deviceGetName, deviceGetPCIBusID  function
	deviceGetUUID, ctxRetain, ctxRelease, setCurrent             function
	memAlloc, memFree, memGetInfo, memGetRange                   function
	memset, copyHtoD, copyDtoH, copyDtoD                         function
	streamCreate, streamDestroy, streamQuery, streamSynchronize  function
	streamWaitEvent, eventCreate, eventRecord, eventDestroy      function
	eventQuery, eventElapsed                                     function
	beginCapture, endCapture, graphInstantiate, graphDestroy     function
	graphLaunch, graphExecDestroy                                function
	moduleLoad, moduleUnload, moduleGetFunction, launchKernel    function
	funcGetParamInfo, instanceGetUUID, ipcGet, ipcOpen, ipcClose function
	deviceGetAttribute, hostAlloc                                function
}

// A symbol names a function in CUDA and in HIP. Where CUDA's name ends in _v2, the name
// without that is an obsolete form. An empty name says that allsum does not use it there.
type symbol struct {
	f         *function
	cuda, hip string
}

func (a *api) symbols() (needed, optional []symbol) {
	return []symbol{
			{&a.init, "cuInit", "hipInit"},
			{&a.getVersion, "cuDriverGetVersion", "hipRuntimeGetVersion"},
			{&a.getErrorName, "cuGetErrorName", "hipGetErrorName"},
			{&a.getErrorString, "cuGetErrorString", "hipGetErrorString"},
			{&a.deviceGetCount, "cuDeviceGetCount", "hipGetDeviceCount"},
			{&a.deviceGet, "cuDeviceGet", "hipDeviceGet"},
			{&a.deviceGetName, "cuDeviceGetName", "hipDeviceGetName"},
			{&a.deviceGetPCIBusID, "cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"},
			{&a.deviceGetUUID, "cuDeviceGetUuid", "hipDeviceGetUuid"},
			{&a.ctxRetain, "cuDevicePrimaryCtxRetain", ""},
			{&a.ctxRelease, "cuDevicePrimaryCtxRelease_v2", ""},
			{&a.setCurrent, "cuCtxSetCurrent", "hipSetDevice"},
			{&a.memAlloc, "cuMemAlloc_v2", "hipMalloc"},
			{&a.memFree, "cuMemFree_v2", "hipFree"},
			{&a.memGetInfo, "cuMemGetInfo_v2", "hipMemGetInfo"},
			{&a.memGetRange, "cuMemGetAddressRange_v2", "hipMemGetAddressRange"},
			{&a.memset, "cuMemsetD8Async", "hipMemsetD8Async"},
			{&a.copyHtoD, "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"},
			{&a.copyDtoH, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"},
			{&a.copyDtoD, "cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"},
			{&a.streamCreate, "cuStreamCreate", "hipStreamCreateWithFlags"},
			{&a.streamDestroy, "cuStreamDestroy_v2", "hipStreamDestroy"},
			{&a.streamQuery, "cuStreamQuery", "hipStreamQuery"},
			{&a.streamSynchronize, "cuStreamSynchronize", "hipStreamSynchronize"},
			{&a.streamWaitEvent, "cuStreamWaitEvent", "hipStreamWaitEvent"},
			{&a.eventCreate, "cuEventCreate", "hipEventCreateWithFlags"},
			{&a.eventRecord, "cuEventRecord", "hipEventRecord"},
			{&a.eventQuery, "cuEventQuery", "hipEventQuery"},
			{&a.eventElapsed, "cuEventElapsedTime", "hipEventElapsedTime"},
			{&a.eventDestroy, "cuEventDestroy_v2", "hipEventDestroy"},
			{&a.beginCapture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture"},
			{&a.endCapture, "cuStreamEndCapture", "hipStreamEndCapture"},
			{&a.graphDestroy, "cuGraphDestroy", "hipGraphDestroy"},
			{&a.graphLaunch, "cuGraphLaunch", "hipGraphLaunch"},
			{&a.graphExecDestroy, "cuGraphExecDestroy", "hipGraphExecDestroy"},
			{&a.moduleLoad, "cuModuleLoadDataEx", ""},
			{&a.moduleUnload, "cuModuleUnload", ""},
			{&a.moduleGetFunction, "cuModuleGetFunction", ""},
			{&a.launchKernel, "cuLaunchKernel", ""},
		}, []symbol{
			{&a.graphInstantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"}, // CUDA 11.4
			{&a.funcGetParamInfo, "cuFuncGetParamInfo", ""},                                      // CUDA 12.4
			{&a.instanceGetUUID, "cuDeviceGetUuid_v2", ""},                                       // CUDA 11.4
			{&a.deviceGetAttribute, "cuDeviceGetAttribute", ""},
			{&a.hostAlloc, "cuMemHostAlloc", ""},
			{&a.ipcGet, "cuIpcGetMemHandle", ""},
			{&a.ipcOpen, "cuIpcOpenMemHandle_v2", ""},
			{&a.ipcClose, "cuIpcCloseMemHandle", ""},
		}
}

// bind finds the driver's functions.
func (a *api) bind(lib dl.Lib) error {
	needed, optional := a.symbols()
	for i, s := range append(needed, optional...) {
		*s.f = function{name: s.cuda}
		if a.vendor == AMD {
			s.f.name = s.hip
		}
		if s.f.name == "" {
			continue
		}
		s.f.Func = lib.Lookup(s.f.name)
		if s.f.Func == 0 && i < len(needed) {
			return fmt.Errorf("it has no function %s", s.f.name)
		}
	}
	a.file = a.init.File()
	return nil
}

// start initialises the driver, and fails unless that sees a GPU. Its error quotes
// the given environment variables, if they are set.
func (a *api) start(variables ...string) error {
	var count int32
	err := a.check(&a.init, a.init.Call(0))
	if err == nil {
		result := a.deviceGetCount.Call(uintptr(unsafe.Pointer(&count)))
		if int32(result) == 0 && count == 0 {
			result = noDevice
		}
		err = a.check(&a.deviceGetCount, result)
	}
	a.count = int(count)
	if err == nil {
		return nil
	}
	for _, name := range variables {
		if value, set := os.LookupEnv(name); set {
			err = fmt.Errorf("%w (%s is %q)", err, name, value)
		}
	}
	return fmt.Errorf("%s: %w", a.file, err)
}

func (a *api) Vendor() Vendor   { return a.vendor }
func (a *api) File() string     { return a.file }
func (a *api) Stub() string     { return a.stub }
func (a *api) Version() Version { return a.version }
func (a *api) Release() string  { return a.release }
func (a *api) Count() int       { return a.count }

// check turns a function's result into an error.
func (a *api) check(f *function, result uintptr) error {
	if int32(result) == 0 {
		return nil
	}
	return a.describe(strings.TrimSuffix(f.name, "_v2"), int32(result))
}

func (a *api) describe(function string, code int32) error {
	var name, text uintptr
	advice := cudaAdvice[code]
	if a.vendor == AMD {
		advice = hipAdvice[code]
		name = a.getErrorName.Call(uintptr(code))
		text = a.getErrorString.Call(uintptr(code))
	} else {
		a.getErrorName.Call(uintptr(code), uintptr(unsafe.Pointer(&name)))
		a.getErrorString.Call(uintptr(code), uintptr(unsafe.Pointer(&text)))
	}
	message := fmt.Sprintf("%s: error %d", function, code)
	if name != 0 {
		message = fmt.Sprintf("%s: %s (%s)", function, dl.String(text), dl.String(name))
	}
	if advice != "" {
		message += ": " + advice
	}
	return resultError{message, code}
}

type resultError struct {
	message string
	code    int32
}

func (e resultError) Error() string { return e.message }

// IsObstacle reports whether an error is one that a healthy GPU can give: there is no
// memory, or the GPU or its driver is too old for some PTX.
func IsObstacle(err error) bool {
	const noBinaryForGPU, invalidPTX, noCompiler, newerPTX = 209, 218, 221, 222
	e, ok := errors.AsType[resultError](err)
	return ok && slices.Contains([]int32{outOfMemory, noBinaryForGPU, invalidPTX, noCompiler, newerPTX}, e.code)
}

// unsupported is the error for a feature that this driver has no functions for.
func (a *api) unsupported(feature string) error {
	name := [...]string{NVIDIA: "CUDA", AMD: "HIP"}[a.vendor]
	return fmt.Errorf("%w: %s, with %s %v", errors.ErrUnsupported, feature, name, a.version)
}
