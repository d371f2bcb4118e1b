// CUDA's driver. Unlike the real one, it refuses memory and streams of any GPU but the
// calling thread's, and aborts if memory is freed that another process maps.

typedef std::function<void()> Work;
typedef std::vector<Work> Graph;
typedef std::chrono::steady_clock Clock;
typedef std::unique_lock<std::mutex> Lock;

enum { InvalidValue = 1, OutOfMemory = 2, NoDevice = 100, InvalidContext = 201, NotFound = 500, NotReady = 600, Capturing = 900 };

static long setting(const char *name, long fallback) { return getenv(name) ? atol(getenv(name)) : fallback; }
static std::string text(const char *name, const char *fallback) { return getenv(name) ?: fallback; }

static std::string format(const char *pattern, ...) {
	char line[1024];
	va_list args;
	va_start(args, pattern);
	vsnprintf(line, sizeof line, pattern, args);
	va_end(args);
	return line;
}

static std::string hostname() {
	char name[256];
	gethostname(name, sizeof name);
	return name;
}

static int injected(const char *function) {
	const char *fail = getenv("DOUBLE_FAIL");
	return fail && !strncmp(fail, function, strlen(function)) ? atoi(strchr(fail, '=') + 1) : 0;
}

static void until(std::function<bool()> done) {
	for (int waited = 0; !done(); waited++) usleep(std::min(50 + 10 * waited, 1000));
}

// A GPU is known by its place on the bus, from 1, which is also its context.
static std::vector<long> visible;
static thread_local long current;
static bool isAMD; // the process has started HIP

static std::string busID(long gpu) {
	std::istringstream list(text("DOUBLE_BUSES", ""));
	std::string id;
	for (long i = 0; i < gpu; i++)
		if (!getline(list, id, ',')) return format("0000:%02lX:00.0", 0x03 + 0x10 * gpu); // as in package hosttest
	return id;
}

static long busOf(long gpu) { return strtol(busID(gpu).substr(5).c_str(), 0, 16); }

// ailing reports whether DOUBLE_HEALTH gives a GPU a fault. It is always the host's second.
static bool ailing(long gpu, const char *fault) { return gpu == 2 && text("DOUBLE_HEALTH", "") == fault; }

#define TRY(result) if (int failed = (result)) return failed
#define ON(gpu) TRY(injected(__func__)); if (!current || (gpu) != current) return InvalidContext

struct Block { size_t size; int fd; long gpu; };
static std::mutex blocksLock;
static std::map<char *, Block> blocks;
static size_t allocated;

// gpuOf returns 0 unless the bytes lie within one block.
static long gpuOf(const void *at, size_t size) {
	Lock lock(blocksLock);
	auto b = blocks.upper_bound((char *)at);
	if (b == blocks.begin()) return 0;
	--b;
	return (char *)at + size <= b->first + b->second.size ? b->second.gpu : 0;
}

static char *map(int fd, size_t size) {
	char *at = (char *)mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	Lock lock(blocksLock);
	blocks[at] = {size, fd, current};
	return at;
}

// tryLock locks a block's file: F_RDLCK to map it, F_WRLCK to free it. When a process exits, it loses
// such a lock before its sockets close. It could keep a lock from flock for a moment longer.
static bool tryLock(int fd, short type) {
	struct flock whole = {type};
	return fcntl(fd, F_SETLK, &whole) == 0;
}

static size_t unmap(char *at, bool own) {
	Lock lock(blocksLock);
	Block b = blocks.at(at);
	if (own && !tryLock(b.fd, F_WRLCK)) fputs("double: freed memory that another process maps\n", stderr), abort();
	blocks.erase(at), munmap(at, b.size), close(b.fd);
	// That has dropped the process's lock on the file, which it may have mapped twice.
	if (!own) for (auto &other : blocks) tryLock(other.second.fd, F_RDLCK);
	return b.size;
}

struct Stream {
	long gpu = current;
	Graph *capture = 0;
	double modelled = 0; // the seconds that its copies and matrix products would have taken
	std::mutex mutex;
	std::condition_variable more;
	std::deque<Work> queue;

	Stream() { std::thread([this] { run(); }).detach(); }
	void run() {
		for (Lock lock(mutex);; queue.pop_front()) {
			more.wait(lock, [&] { return !queue.empty(); });
			Work work = queue.front();
			if (!work) return;
			lock.unlock(), work(), lock.lock();
		}
	}
	int put(Work work) {
		Lock lock(mutex);
		capture ? capture->push_back(work) : queue.push_back(work);
		more.notify_one();
		return 0;
	}
	bool done() { Lock lock(mutex); return queue.empty(); }
};

struct Timestamp { std::atomic<bool> reached{false}; Clock::time_point at; double modelled; };
struct Event { std::shared_ptr<Timestamp> last; };
struct Handle { long pid, fd, size, unused[5]; };

extern "C" {

int cuInit(unsigned) {
	TRY(injected(__func__));
	const long count = setting("DOUBLE_GPUS", 1);
	std::string all;
	for (long i = 0; i < count; i++) all += std::to_string(i) + ",";
	std::istringstream list((isAMD ? getenv("ROCR_VISIBLE_DEVICES") ?: getenv("HIP_VISIBLE_DEVICES") : 0) ?: getenv("CUDA_VISIBLE_DEVICES") ?: all.c_str());
	visible.clear();
	for (long i; list >> i && i >= 0 && i < count; list.ignore()) visible.push_back(i + 1);
	return visible.empty() ? NoDevice : 0;
}

int cuDriverGetVersion(int *version) { *version = 13000; return injected(__func__); }
int cuGetErrorName(int, const char **name) { *name = "DOUBLE_ERROR"; return 0; }
int cuGetErrorString(int code, const char **text) { *text = code == OutOfMemory ? "out of memory" : code == InvalidContext ? "wrong GPU" : "injected"; return 0; }
int cuDeviceGetCount(int *count) { *count = visible.size(); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int) { snprintf(name, size, "%s", text("DOUBLE_MODEL", "Double").c_str()); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { snprintf(id, size, "%s", busID(visible.at(device)).c_str()); return 0; }
int cuDeviceGetUuid(size_t *uuid, int device) {
	const std::hash<std::string> hash;
	uuid[0] = hash(hostname()), uuid[1] = hash(busID(visible.at(device)));
	return 0;
}

// GPUs with one bus id are MIG instances, which only this function tells apart.
int cuDeviceGetUuid_v2(size_t *uuid, int device) { cuDeviceGetUuid(uuid, device), uuid[1] += visible.at(device); return 0; }

int cuDeviceGetAttribute(int *value, int which, int device) {
	*value = which == 16 ? multiprocessorCount : which == 75 ? (ailing(visible.at(device), "old") ? 7 : 9) : 0;
	return 0;
}

int cuDevicePrimaryCtxRetain(long *context, int device) { *context = visible.at(device); return injected(__func__); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(long context) { current = context; return 0; }

int cuMemGetInfo_v2(size_t *free, size_t *total) {
	Lock lock(blocksLock);
	*total = setting("DOUBLE_MEMORY", 4L << 30), *free = *total - allocated;
	return 0;
}

int cuMemAlloc_v2(char **at, size_t size) {
	ON(current);
	size_t free, total;
	if (cuMemGetInfo_v2(&free, &total), size > free) return OutOfMemory;
	int fd = memfd_create("double", MFD_CLOEXEC);
	if (ftruncate(fd, size)) return OutOfMemory;
	*(*at = map(fd, size)) = 0x55;
	Lock lock(blocksLock);
	allocated += size;
	return 0;
}

int cuMemFree_v2(char *at) {
	ON(gpuOf(at, 1));
	size_t size = unmap(at, true);
	Lock lock(blocksLock);
	allocated -= size;
	return 0;
}

int cuMemGetAddressRange_v2(char **, size_t *, char *at) { return gpuOf(at, 1) ? 0 : NotFound; }

int cuIpcGetMemHandle(Handle *handle, char *at) {
	ON(gpuOf(at, 1));
	Lock lock(blocksLock);
	*handle = {getpid(), blocks.at(at).fd, long(blocks.at(at).size)};
	return 0;
}

int cuIpcOpenMemHandle_v2(char **at, Handle handle, unsigned flags) {
	ON(current);
	if (handle.pid == getpid()) return InvalidContext;
	int fd = open(("/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.fd)).c_str(), O_RDWR | O_CLOEXEC);
	if (fd < 0 || flags != 1 || !tryLock(fd, F_RDLCK)) return InvalidValue;
	*at = map(fd, handle.size);
	return 0;
}

int cuIpcCloseMemHandle(char *at) { ON(gpuOf(at, 1)); unmap(at, false); return 0; }

int cuStreamCreate(Stream **s, unsigned) { ON(current); *s = new Stream; return 0; }
int cuStreamDestroy_v2(Stream *s) { ON(s->gpu); s->gpu = 0; return s->put(nullptr); }
int cuStreamQuery(Stream *s) { ON(s->gpu); return s->capture ? Capturing : s->done() ? 0 : NotReady; }
int cuStreamSynchronize(Stream *s) { ON(s->gpu); until([=] { return s->done(); }); return 0; }

int cuMemsetD8Async(char *dst, unsigned char value, size_t size, Stream *s) {
	ON(s->gpu);
	ON(gpuOf(dst, size));
	return s->put([=] { // whole pages of zeros take no memory
		if (value || size % getpagesize() || madvise(dst, size, MADV_REMOVE)) memset(dst, value, size);
	});
}

static int copyAt(double gbyte, char *dst, char *src, size_t size, Stream *s) {
	ON(s->gpu);
	s->modelled += size / gbyte / 1e9;
	return s->put([=] { memcpy(dst, src, size); });
}

int cuMemcpyHtoDAsync_v2(char *dst, char *src, size_t size, Stream *s) {
	ON(gpuOf(dst, size));
	if (ailing(current, "link-bit") && size >= 1 << 20) memset(src + 96, 0, 8);
	return copyAt(ailing(current, "slow-link") ? 25 : 50, dst, src, size, s);
}

int cuMemcpyDtoHAsync_v2(char *dst, char *src, size_t size, Stream *s) { ON(gpuOf(src, size)); return copyAt(50, dst, src, size, s); }

int cuMemcpyDtoDAsync_v2(char *dst, char *src, size_t size, Stream *s) {
	ON(gpuOf(src, size));
	ON(gpuOf(dst, size));
	return copyAt(ailing(current, "slow-memory") ? 1000 : 1500, dst, src, size, s);
}

int cuMemHostAlloc(void **at, size_t size, unsigned) { ON(current); *at = malloc(size); return 0; }

int cuEventCreate(Event **e, unsigned) { ON(current); *e = new Event; return 0; }
int cuEventDestroy_v2(Event *e) { delete e; return 0; }
int cuEventQuery(Event *e) { return !e->last || e->last->reached ? 0 : NotReady; }

int cuEventRecord(Event *e, Stream *s) {
	ON(s->gpu);
	e->last = std::make_shared<Timestamp>();
	e->last->modelled = s->modelled;
	return s->put([m = e->last] { m->at = Clock::now(), m->reached = true; });
}

int cuStreamWaitEvent(Stream *s, Event *e, unsigned) {
	ON(s->gpu);
	return s->put([m = e->last] { until([&] { return !m || m->reached; }); });
}

int cuEventElapsedTime(float *ms, Event *from, Event *to) {
	if (!from->last || !to->last) return InvalidValue;
	TRY(cuEventQuery(from) | cuEventQuery(to));
	*ms = std::chrono::duration<float, std::milli>(to->last->at - from->last->at).count();
	if (getenv("DOUBLE_HEALTH")) *ms = 1e3 * (to->last->modelled - from->last->modelled);
	return 0;
}

int cuStreamBeginCapture_v2(Stream *s, int) { ON(s->gpu); s->capture = new Graph; return 0; }
int cuStreamEndCapture(Stream *s, Graph **graph) { ON(s->gpu); *graph = s->capture, s->capture = 0; return 0; }
int cuGraphInstantiateWithFlags(Graph **exec, Graph *graph, unsigned long long) { *exec = new Graph(*graph); return 0; }
int cuGraphDestroy(Graph *graph) { delete graph; return 0; }
int cuGraphExecDestroy(Graph *exec) { delete exec; return 0; }

int cuGraphLaunch(Graph *exec, Stream *s) {
	ON(s->gpu);
	for (Work &work : *exec) s->put(work);
	return 0;
}

int cuModuleLoadDataEx(long *module, const char *, unsigned, int *, void **) { ON(current); *module = current; return 0; }
int cuModuleUnload(long module) { ON(module); return 0; }

int cuModuleGetFunction(const Kernel **kernel, long module, const char *name) {
	ON(module);
	if (!kernels.count(name)) return NotFound;
	*kernel = &kernels.at(name);
	return 0;
}

int cuLaunchKernel(const Kernel *kernel, unsigned x, unsigned y, unsigned, unsigned threads, unsigned, unsigned, unsigned, Stream *s, void **, char **extra) {
	ON(s->gpu);
	if (*(size_t *)extra[3] != kernel->paramBytes || !x || !y) return InvalidValue;
	s->put([=, params = std::vector<char>(extra[1], extra[1] + kernel->paramBytes)] { kernel->run({x, y}, threads, params.data()); });
	if (kernel == &kernels.at("write_units") && ailing(current, "memory-bit"))
		s->put([a = *(memtest::Args *)extra[1]] { a.begin[a.units - 1].high |= 1 << 5; }); // stuck at 1
	if (kernel != &kernels.at("multiply")) return 0;
	s->modelled += ailing(current, "slow") ? 2 : 1;
	if (ailing(current, "crash")) abort();
	if (ailing(current, "hang")) s->put([] { pause(); });
	if (ailing(current, "tensor-bit")) s->put([=, a = *(tensor::Args *)extra[1]] { a.digests[6 * threads] ^= a.seed == 5; });
	return ailing(current, "error") ? 719 : 0;
}

}
