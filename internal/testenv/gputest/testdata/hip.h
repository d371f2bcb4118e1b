// HIP, in terms of CUDA's driver.

#define ALIAS(hip, cuda) decltype(cuda) hip __attribute__((alias(#cuda)));

extern "C" {

int hipInit(unsigned flags) { isAMD = true; return cuInit(flags); }
int hipRuntimeGetVersion(int *version) { *version = 60342134; return 0; }
const char *hipGetErrorName(int) { return "hipErrorDouble"; }
const char *hipGetErrorString(int code) { const char *text; cuGetErrorString(code, &text); return text; }
int hipSetDevice(int index) { return cuCtxSetCurrent(visible.at(index)); }

ALIAS(hipGetDeviceCount, cuDeviceGetCount)
ALIAS(hipDeviceGet, cuDeviceGet)
ALIAS(hipDeviceGetName, cuDeviceGetName)
ALIAS(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId)
ALIAS(hipDeviceGetUuid, cuDeviceGetUuid)
ALIAS(hipMalloc, cuMemAlloc_v2)
ALIAS(hipFree, cuMemFree_v2)
ALIAS(hipMemGetInfo, cuMemGetInfo_v2)
ALIAS(hipMemGetAddressRange, cuMemGetAddressRange_v2)
ALIAS(hipMemsetD8Async, cuMemsetD8Async)
ALIAS(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)
ALIAS(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)
ALIAS(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2)
ALIAS(hipStreamCreateWithFlags, cuStreamCreate)
ALIAS(hipStreamDestroy, cuStreamDestroy_v2)
ALIAS(hipStreamQuery, cuStreamQuery)
ALIAS(hipStreamSynchronize, cuStreamSynchronize)
ALIAS(hipStreamWaitEvent, cuStreamWaitEvent)
ALIAS(hipEventCreateWithFlags, cuEventCreate)
ALIAS(hipEventRecord, cuEventRecord)
ALIAS(hipEventQuery, cuEventQuery)
ALIAS(hipEventElapsedTime, cuEventElapsedTime)
ALIAS(hipEventDestroy, cuEventDestroy_v2)
ALIAS(hipStreamBeginCapture, cuStreamBeginCapture_v2)
ALIAS(hipStreamEndCapture, cuStreamEndCapture)
ALIAS(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)
ALIAS(hipGraphDestroy, cuGraphDestroy)
ALIAS(hipGraphLaunch, cuGraphLaunch)
ALIAS(hipGraphExecDestroy, cuGraphExecDestroy)

}
