// A test double of NVML.
//
//   DOUBLE_GPUS     the number of GPUs; 8
//   DOUBLE_MODEL    their name
//   DOUBLE_DRIVER   the driver's version
//   DOUBLE_LANES    the PCIe lanes that each has up, as in 16,16,4
//   DOUBLE_NVLINKS  hopper (the default) or ampere on NVSwitches; bridge, between GPUs 0 and 1
//                   of some cards; mesh, as among 4 V100; none
//   DOUBLE_RACK     the number of an NVLink domain that spans hosts
//   DOUBLE_NO_ECC   if set, the memory has no ECC
//   DOUBLE_CGROUP   the one GPU that the process may see, as under Slurm's --gpus-per-task=1
//   DOUBLE_FAULT    one of the words below. A fault of a single GPU affects GPU 1
//   DOUBLE_MARK     a file that it creates before it hangs, and when it has said that a GPU is idle or not registered
//
// With -DOLD it has only the functions of a driver from before Ampere.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NO_PERMISSION, TOO_SMALL = 7, TIMEOUT = 10, LOST = 15, MISMATCH = 18 };

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { unsigned version; unsigned char cluster[16]; int status; unsigned clique; unsigned char state; unsigned health; } fabric_info;
typedef struct { unsigned id, scope; long long time, latency; int type, result; union { double d; unsigned ui; } value; } field_value;
typedef struct { unsigned index, awake, fabric_queries, loaded; } gpu;
typedef struct { gpu *device; unsigned long long type, data; unsigned instances[2]; } event;

static gpu gpus[16];
static int started;

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }
static int fault(const char *word) { return !strcmp(setting("DOUBLE_FAULT", ""), word); }
static int wiring(const char *word) { return !strcmp(setting("DOUBLE_NVLINKS", "hopper"), word); }
static int has(gpu *g, const char *word) { return g->index == 1 && fault(word); }

static int text(char *to, unsigned room, const char *from) {
	if (room < 80) return TOO_SMALL;
	memset(to, 'x', room); // only the zero byte ends it
	strcpy(to, from);
	return OK;
}

const char *nvmlErrorString(int result) {
	if (fault("flood")) return memset(calloc(1, 3 << 20), 'x', 2 << 20);
	return result == LOST ? "GPU is lost" : result == MISMATCH ? "Driver/library version mismatch" : "Unknown Error";
}

int nvmlInit_v2(void) {
	if (fault("hang") && getenv("DOUBLE_MARK")) fclose(fopen(getenv("DOUBLE_MARK"), "w"));
	while (fault("hang")) pause();
	if (fault("crash")) { raise(SIGSEGV); abort(); }
	if (fault("mismatch") || fault("flood")) return MISMATCH;
	started = 1;
	return OK;
}

int nvmlShutdown(void) { started = 0; return OK; }
int nvmlSystemGetDriverVersion(char *to, unsigned room) { return text(to, room, setting("DOUBLE_DRIVER", "580.65.06")); }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13000; return OK; }

int nvmlDeviceGetCount_v2(unsigned *n) {
	*n = getenv("DOUBLE_CGROUP") ? 1 : atoi(setting("DOUBLE_GPUS", "8"));
	return started ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu **g) {
	*g = &gpus[index];
	(*g)->index = index + atoi(setting("DOUBLE_CGROUP", "0"));
	if (has(*g, "wakes_late") && !(*g)->awake) sleep(3);
	(*g)->awake = 1;
	return has(*g, "lost") ? LOST : has(*g, "denied") ? NO_PERMISSION : OK;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, gpu **g) {
	const unsigned index = (strtol(bus + 5, 0, 16) - 0x13) / 0x10;
	*g = &gpus[index];
	(*g)->index = index;
	return OK;
}

int nvmlDeviceGetSerial(gpu *g, char *to, unsigned room) { snprintf(to, room, "165412301234%u", g->index); return OK; }
int nvmlDeviceGetEnforcedPowerLimit(gpu *g, unsigned *milliwatts) { *milliwatts = has(g, "low_limit") ? 400000 : 700000; return OK; }
int nvmlDeviceGetPowerUsage(gpu *g, unsigned *milliwatts) { *milliwatts = 390000; g->loaded = 1; return OK; }

// An event set holds the GPU, until that has had its one event.
int nvmlEventSetCreate(gpu ***set) { *set = calloc(1, sizeof **set); return OK; }
int nvmlDeviceRegisterEvents(gpu *g, unsigned long long types, gpu **set) { *set = g; return types == 8 ? OK : INVALID; }

int nvmlEventSetWait_v2(gpu **set, event *e, unsigned milliseconds) {
	if (!*set || !(*set)->loaded || !(has(*set, "xid") || has(*set, "others_xid"))) return TIMEOUT;
	*e = (event){*set, 8, fault("xid") ? 94 : 13};
	*set = 0;
	return OK;
}

int nvmlDeviceGetName(gpu *g, char *to, unsigned room) { return text(to, room, setting("DOUBLE_MODEL", "NVIDIA H100 80GB HBM3")); }

int nvmlDeviceGetPciInfo_v3(gpu *g, pci_info *info) {
	memset(info, 0xff, sizeof *info);
	info->domain = 0;
	info->bus = 0x13 + 0x10 * g->index;
	info->device = 0;
	return OK;
}

int nvmlDeviceGetTemperature(gpu *g, int sensor, unsigned *celsius) {
	*celsius = has(g, "faulty") || (g->loaded && has(g, "hot_under_load")) ? 91 : 35;
	return sensor ? INVALID : has(g, "lost_later") ? LOST : OK;
}

// With the fault "idle", a GPU saves power by a narrow, slow link, until the file DOUBLE_MARK exists.
static int idle(gpu *g) { return has(g, "idle") && access(setting("DOUBLE_MARK", ""), F_OK); }

int nvmlDeviceGetCurrPcieLinkWidth(gpu *g, unsigned *lanes) {
	const char *list = setting("DOUBLE_LANES", "16");
	for (unsigned i = 0; i < g->index && strchr(list, ','); i++) list = strchr(list, ',') + 1;
	*lanes = has(g, "faulty") || idle(g) ? 4 : atoi(list);
	return OK;
}

int nvmlDeviceGetMaxPcieLinkWidth(gpu *g, unsigned *lanes) { *lanes = 16; return OK; }
int nvmlDeviceGetCurrPcieLinkGeneration(gpu *g, unsigned *generation) { *generation = idle(g) ? 1 : 4; return OK; }
int nvmlDeviceGetMaxPcieLinkGeneration(gpu *g, unsigned *generation) { *generation = 4; return OK; }

int nvmlDeviceGetPerformanceState(gpu *g, int *state) {
	*state = idle(g) ? 8 : 0;
	if (*state && getenv("DOUBLE_MARK")) fclose(fopen(getenv("DOUBLE_MARK"), "w"));
	return OK;
}

int nvmlDeviceGetNvLinkState(gpu *g, unsigned link, int *active) {
	const unsigned links = wiring("hopper") ? 18 : wiring("ampere") ? 12 : wiring("mesh") ? 6 : 4;
	const int unwired = wiring("bridge") ? g->index > 1 : wiring("mesh") && link > 3;
	*active = !unwired && !fault("nvlinks_down") && (!has(g, "faulty") || link > 1);
	return wiring("none") ? UNSUPPORTED : link < links ? OK : INVALID;
}

// In the mesh, GPUs 0 and 1 share two links, as do 2 and 3. Other pairs share one.
int nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu *g, unsigned link, pci_info *info) {
	gpu peer = {g->index ^ (wiring("mesh") && link > 1 ? link : 1)};
	return wiring("bridge") || wiring("mesh") ? nvmlDeviceGetPciInfo_v3(&peer, info) : UNSUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(gpu *g, int uncorrected, int lifetime, unsigned long long *n) {
	*n = lifetime ? 99 : !has(g, "faulty") ? 0 : uncorrected ? 2 : 5000000000;
	if (g->loaded && has(g, uncorrected ? "uncorrected_under_load" : "corrected_under_load")) *n += 3;
	return getenv("DOUBLE_NO_ECC") ? UNSUPPORTED : OK;
}

static int reasons(gpu *g, unsigned long long *mask) { *mask = has(g, "faulty") ? 0x4c : !g->loaded ? 0x1 : has(g, "hot_under_load") ? 0x24 : 0x4; return OK; }

#ifdef OLD
int nvmlDeviceGetCurrentClocksThrottleReasons(gpu *g, unsigned long long *mask) { return reasons(g, mask); }
int nvmlDeviceGetRetiredPagesPendingStatus(gpu *g, int *pending) { *pending = has(g, "faulty"); return OK; }
#else
int nvmlDeviceGetCurrentClocksEventReasons(gpu *g, unsigned long long *mask) { return reasons(g, mask); }
int nvmlDeviceGetMigMode(gpu *g, unsigned *now, unsigned *next) { *now = has(g, "mig"); *next = !*now; return OK; }

int nvmlDeviceGetRemappedRows(gpu *g, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
	*corrected = 3;
	*uncorrected = 1;
	*pending = has(g, "faulty");
	*failed = has(g, "remap_failed");
	return getenv("DOUBLE_NO_ECC") ? UNSUPPORTED : OK;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(gpu *g, unsigned link, int *type) { *type = wiring("hopper") || wiring("ampere") ? 2 : 0; return OK; }

int nvmlDeviceGetGpuFabricInfoV(gpu *g, fabric_info *info) {
	if (info->version != (sizeof *info | 2 << 24)) return INVALID;
	*info = (fabric_info){.cluster = {atoi(setting("DOUBLE_RACK", "0"))}, .status = has(g, "fabric_failed") ? 999 : OK};
	info->state = !wiring("hopper") ? 0 : fault("no_fabric_manager") ? 2 : 3;
	if (has(g, "wakes_late") && g->fabric_queries++ == 0) info->state = 2;
	if (has(g, "registers_late") && access(setting("DOUBLE_MARK", ""), F_OK)) {
		info->state = 1;
		fclose(fopen(getenv("DOUBLE_MARK"), "w"));
	}
	return OK;
}

int nvmlDeviceGetFieldValues(gpu *g, int count, field_value *field) {
	field->result = field->id == 230 ? OK : UNSUPPORTED;
	field->value.ui = has(g, "needs_reboot") ? 2 : 0;
	return count == 1 ? OK : INVALID;
}
#endif
