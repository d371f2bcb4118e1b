// NCCL, whose ranks exchange files. Like the real one, it refuses two ranks on
// one GPU of one host, and its kernels wait for ever for a peer, until they are aborted.

enum { CudaError = 1, InvalidUsage = 5 };
enum Func { AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, Send, Recv };

struct Id { char text[128]; };
struct Op { Func func; char *src, *dst; size_t count; int type, op, peer; };

static const size_t typeSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
static const char *typeNames[] = {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16"};

struct Comm {
	std::string prefix;
	int rank, size;
	long gpu = current;
	std::atomic<bool> aborted{false};
	std::map<std::string, long> numbers;

	std::string next(const char *end, int from, int to, bool p2p) {
		std::string link = "-" + std::to_string(from) + (p2p ? "p" : "c") + std::to_string(to) + "-";
		return prefix + link + std::to_string(numbers[end + link]++);
	}
	void send(int to, bool p2p, const std::string &data) {
		std::string name = next("out", rank, to, p2p);
		std::ofstream(name + "~") << data;
		rename((name + "~").c_str(), name.c_str());
	}
	std::string receive(int from, bool p2p) {
		std::string name = next("in", from, rank, p2p);
		until([&] { return aborted || !access(name.c_str(), F_OK); });
		std::ostringstream data;
		data << std::ifstream(name).rdbuf();
		unlink(name.c_str());
		return data.str();
	}

	void sendInput(const Op &o) {
		const size_t bytes = o.count * typeSizes[o.type];
		if (o.func == Recv || (o.func == Broadcast && rank != o.peer)) return;
		for (int to = 0; to < size; to++)
			if ((o.func != Send && o.func != Reduce) || to == o.peer)
				send(to, o.func == Send, std::string(o.src + (o.func == ReduceScatter ? to * bytes : 0), bytes));
	}

	void writeOutput(const Op &o) {
		const size_t bytes = o.count * typeSizes[o.type];
		if (o.func == Send || (o.func == Reduce && rank != o.peer)) return;
		std::string all;
		for (int from = 0; from < size; from++) {
			if ((o.func == Recv || o.func == Broadcast) && from != o.peer) continue;
			std::string part = receive(from, o.func == Recv);
			if (part.size() != bytes) return until([&] { return aborted.load(); });
			all += part;
		}
		if (o.op < 0 || size == 1) return void(all.copy(o.dst, all.size()));
		const u32 ops[] = {Sum, Prod, Max, Min, Sum};
		Table table = {u32(size), 1, ops[o.op], o.op == 4 ? u32(size) : 0, {bytes}};
		for (int i = 0; i < size; i++) table.words[1 + i] = u64(&all[i * bytes]);
		table.words[1 + size] = u64(o.dst);
		kernels.at(std::string("reduce_") + typeNames[o.type]).run({1, 1}, 1, &table);
		if (size_t at = setting("DOUBLE_CORRUPT", -1); at <= bytes) o.dst[at] ^= 1;
	}
};

static thread_local struct { bool open; Comm *comm; Stream *stream; std::vector<Op> ops; } group;

extern "C" {

int ncclGroupStart() { group.open = true; return 0; }

int ncclGroupEnd() {
	if (!group.ops.empty())
		group.stream->put([comm = group.comm, ops = group.ops] {
			for (const Op &o : ops) comm->sendInput(o);
			for (const Op &o : ops) comm->writeOutput(o);
		});
	group = {};
	return 0;
}

static int enqueue(Op o, Comm *comm, Stream *s) {
	for (char *at : {o.src, o.dst})
		if (at && gpuOf(at, 1) != comm->gpu) return CudaError;
	if (current != comm->gpu || s->gpu != comm->gpu) return CudaError;
	if (o.op >= 0 && o.type > 9 && comm->size > 1) return InvalidUsage; // it cannot reduce fp8
	group.comm = comm, group.stream = s, group.ops.push_back(o);
	return group.open ? 0 : ncclGroupEnd();
}

int ncclAllReduce(char *src, char *dst, size_t n, int type, int op, Comm *c, Stream *s) { return enqueue({AllReduce, src, dst, n, type, op}, c, s); }
int ncclReduceScatter(char *src, char *dst, size_t n, int type, int op, Comm *c, Stream *s) { return enqueue({ReduceScatter, src, dst, n, type, op}, c, s); }
int ncclReduce(char *src, char *dst, size_t n, int type, int op, int root, Comm *c, Stream *s) { return enqueue({Reduce, src, dst, n, type, op, root}, c, s); }
int ncclBroadcast(char *src, char *dst, size_t n, int type, int root, Comm *c, Stream *s) { return enqueue({Broadcast, src, dst, n, type, -1, root}, c, s); }
int ncclAllGather(char *src, char *dst, size_t n, int type, Comm *c, Stream *s) { return enqueue({AllGather, src, dst, n, type, -1}, c, s); }
int ncclSend(char *src, size_t n, int type, int to, Comm *c, Stream *s) { return enqueue({Send, src, 0, n, type, -1, to}, c, s); }
int ncclRecv(char *dst, size_t n, int type, int from, Comm *c, Stream *s) { return enqueue({Recv, 0, dst, n, type, -1, from}, c, s); }

int ncclGetVersion(int *version) { *version = setting("DOUBLE_VERSION", 22809); return 0; }
const char *ncclGetErrorString(int code) { return code == CudaError ? "wrong GPU" : "invalid usage"; }
int ncclGetUniqueId(Id *id) { snprintf(id->text, sizeof id->text, "%u", std::random_device()()); return 0; }

int ncclCommInitRank(Comm **out, int size, Id id, int rank) {
	if (!current) return CudaError;
	Comm *c = *out = new Comm{getenv("DOUBLE_DIR") + std::string("/") + id.text, rank, size};
	const std::string me = std::to_string(current) + " on " + (getenv("NCCL_HOSTID") ?: "this host");
	for (int r = 0; r < size; r++) c->send(r, false, me);
	for (int r = 0; r < size; r++)
		if (c->receive(r, false) == me && r != rank) return InvalidUsage;
	if (size > 1) std::ofstream(getenv("NCCL_DEBUG_FILE"), std::ios::app) << "h:1:1 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct\n";
	return 0;
}

int ncclCommGetAsyncError(Comm *, int *state) { *state = 0; return 0; }
int ncclCommDestroy(Comm *c) { return current == c->gpu ? 0 : CudaError; }
int ncclCommAbort(Comm *c) { c->aborted = true; return 0; }
int ncclMemAlloc(char **at, size_t size) { return cuMemAlloc_v2(at, size) ? CudaError : 0; }
int ncclMemFree(char *at) { return cuMemFree_v2(at) ? CudaError : 0; }
int ncclCommRegister(Comm *c, char *at, size_t size, char **handle) { return gpuOf(*handle = at, size) == c->gpu ? 0 : CudaError; }
int ncclCommDeregister(Comm *c, char *handle) { return gpuOf(handle, 1) == c->gpu ? 0 : CudaError; }

}
