// A test double of NVML, with the one function of libibverbs that is looked up.
//
// DOUBLE_GPUS is the number of GPUs (8), DOUBLE_DRIVER the driver's version, and
// DOUBLE_FAULT one of the words below. A fault of a single GPU affects GPU 1.
// Before it hangs, it creates the file DOUBLE_MARK.
// With -DOLD it has only the functions of a driver from before Ampere.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED, NO_PERMISSION, TOO_SMALL = 7, LOST = 15, MISMATCH = 18 };

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } pci_info;
typedef struct { unsigned index; } gpu;

static gpu gpus[16];
static int started;

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }
static int fault(const char *word) { return !strcmp(setting("DOUBLE_FAULT", ""), word); }
static int has(gpu *g, const char *word) { return g->index == 1 && fault(word); }

static int text(char *to, unsigned room, const char *from) {
	if (room < 80) return TOO_SMALL;
	memset(to, 'x', room); // only the zero byte ends it
	strcpy(to, from);
	return OK;
}

void *ibv_get_device_list(int *n) { *n = 0; return NULL; }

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
int nvmlDeviceGetCount_v2(unsigned *n) { *n = atoi(setting("DOUBLE_GPUS", "8")); return started ? OK : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu **g) {
	*g = &gpus[index];
	(*g)->index = index;
	return has(*g, "lost") ? LOST : has(*g, "denied") ? NO_PERMISSION : OK;
}

int nvmlDeviceGetName(gpu *g, char *to, unsigned room) { return text(to, room, "NVIDIA H100 80GB HBM3"); }

int nvmlDeviceGetPciInfo_v3(gpu *g, pci_info *info) {
	memset(info, 0xff, sizeof *info);
	info->domain = 0;
	info->bus = 0x13 + 0x10 * g->index;
	info->device = 0;
	return OK;
}

int nvmlDeviceGetTemperature(gpu *g, int sensor, unsigned *celsius) {
	*celsius = has(g, "faulty") ? 91 : 35;
	return sensor ? INVALID : has(g, "lost_later") ? LOST : OK;
}

int nvmlDeviceGetCurrPcieLinkWidth(gpu *g, unsigned *lanes) { *lanes = has(g, "faulty") ? 4 : 16; return OK; }
int nvmlDeviceGetMaxPcieLinkWidth(gpu *g, unsigned *lanes) { *lanes = 16; return OK; }

int nvmlDeviceGetNvLinkState(gpu *g, unsigned link, int *active) {
	*active = !has(g, "faulty") || link > 1;
	return fault("consumer") ? UNSUPPORTED : link < 18 ? OK : INVALID;
}

int nvmlDeviceGetTotalEccErrors(gpu *g, int uncorrected, int lifetime, unsigned long long *n) {
	*n = lifetime ? 99 : !has(g, "faulty") ? 0 : uncorrected ? 2 : 5000000000;
	return fault("consumer") ? UNSUPPORTED : OK;
}

static int reasons(gpu *g, unsigned long long *mask) { *mask = has(g, "faulty") ? 0x4c : 0x1; return OK; }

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
	return fault("consumer") ? UNSUPPORTED : OK;
}
#endif
