// NCCL, whose ranks exchange files. Like the real one, it refuses two ranks on
// one GPU of one host, and its kernels wait for ever for a peer, until they are aborted.

enum Func { AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, Send, Recv };

struct Id { char text[128]; };
struct Op { Func func; char *src, *dst; size_t count; int type, op, peer; };

static const size_t typeSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
static const char *typeNames[] = {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16"};

struct Comm {
	std::string prefix;
	int rank, size;
	long gpu = current;
	std::atomic<bool> aborted{false}, hangs{false};
	std::atomic<int> asyncError{0}; // later calls return it too
	std::map<std::string, long> numbers;
	std::vector<Peer> peers;
	std::set<int> connected;
	bool hasRings = false;

	int connect(int other) { return other == rank || !connected.insert(other).second ? 0 : connectPeers(peers, rank, other, hangs); }
	int connectRings() {
		if (hasRings || size == 1) return 0;
		hasRings = true;
		TRY(connect((rank + 1) % size));
		TRY(connect((rank + size - 1) % size));
		const bool oneHost = localRanks() == size;
		info("Connected all rings" + (version() < 22400 ? "" : format(", use ring PXN 0 GDR %d", oneHost || usesGPUDirect())));
		return 0;
	}
	int localRanks() { return std::count_if(peers.begin(), peers.end(), [&](const Peer &p) { return p.host == peers[rank].host; }); }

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

	void allGather(const Peer &me) {
		peers.resize(size);
		for (int r = 0; r < size; r++) send(r, false, std::string((const char *)&me, sizeof me));
		for (int r = 0; r < size; r++) receive(r, false).copy((char *)&peers[r], sizeof me);
	}

	// With DOUBLE_GBIT, a send as long as those that measure a link takes its time, and moves nothing.
	static bool isTimed(const Op &o) { return o.func >= Send && o.count * typeSizes[o.type] >= 32 << 20 && getenv("DOUBLE_GBIT"); }

	void sendInput(const Op &o) {
		const size_t bytes = o.count * typeSizes[o.type];
		if (hangs) return until([&] { return aborted.load(); });
		if (isTimed(o) && o.func == Send) {
			usleep(8e-3 * bytes / gbit(peers[rank], peers[o.peer]));
			return send(o.peer, true, "");
		}
		if (o.func == Recv || (o.func == Broadcast && rank != o.peer)) return;
		for (int to = 0; to < size; to++)
			if ((o.func != Send && o.func != Reduce) || to == o.peer)
				send(to, o.func == Send, std::string(o.src + (o.func == ReduceScatter ? to * bytes : 0), bytes));
	}

	void writeOutput(const Op &o) {
		const size_t bytes = o.count * typeSizes[o.type];
		if (o.func == Send || (o.func == Reduce && rank != o.peer)) return;
		if (isTimed(o)) return void(receive(o.peer, true));
		std::string all;
		for (int from = 0; from < size; from++) {
			if ((o.func == Recv || o.func == Broadcast) && from != o.peer) continue;
			std::string part = receive(from, o.func == Recv);
			if (o.func == Recv && part.size() > bytes && !aborted) asyncError = InvalidUsage; // as NCCL's sockets do
			if (part.size() != bytes) return until([&] { return aborted.load(); });
			all += part;
		}
		if (o.op == 4 && size == 1 && bytes) { // NCCL gives each block an equal share, and forgets the remainder
			const size_t blocks = std::min<size_t>(32, (bytes + 16383) / 16384), share = (o.count / blocks * typeSizes[o.type] + 15) / 16 * 16;
			all.resize(std::min(bytes, blocks * share));
		}
		if (o.op < 0 || size == 1) return void(all.copy(o.dst, all.size()));
		const u32 ops[] = {Sum, Prod, Max, Min, Sum};
		Table table = {u32(size), 1, ops[o.op], o.op == 4 ? u32(size) : 0, {bytes}};
		for (int i = 0; i < size; i++) table.words[1 + i] = u64(&all[i * bytes]);
		table.words[1 + size] = u64(o.dst);
		kernels.at(std::string("reduce_") + typeNames[o.type]).run({1, 1}, 1, &table);
		if (size_t at = setting("DOUBLE_CORRUPT", -1); at <= bytes) o.dst[at] ^= 1;
		if (broken("p2p-data") && usesP2P() && bytes) o.dst[0] ^= 1;
	}
};

static thread_local struct { bool open; Comm *comm; Stream *stream; std::vector<Op> ops; } group;

extern "C" {

int ncclGroupStart() { group.open = true; return 0; }

int ncclGroupEnd() {
	const auto ended = group;
	group = {};
	if (ended.ops.empty()) return 0;
	for (const Op &o : ended.ops) TRY(o.func >= Send ? ended.comm->connect(o.peer) : ended.comm->connectRings());
	return ended.stream->put([ended] {
		for (const Op &o : ended.ops) ended.comm->sendInput(o);
		for (const Op &o : ended.ops) ended.comm->writeOutput(o);
	});
}

static int enqueue(Op o, Comm *comm, Stream *s) {
	TRY(comm->asyncError.load());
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

const char *ncclGetErrorString(int code) {
	switch (code) {
	case CudaError: return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
	case SystemError: return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
	case RemoteError: return "remote process exited or there was a network error";
	}
	return "invalid usage (run with NCCL_DEBUG=WARN for details)";
}

int ncclGetVersion(int *out) { *out = version(); return 0; }
int ncclGetUniqueId(Id *id) { snprintf(id->text, sizeof id->text, "%u", std::random_device()()); return 0; }

int ncclCommInitRank(Comm **out, int size, Id id, int rank) {
	if (!current) return CudaError;
	Comm *c = *out = new Comm{getenv("DOUBLE_DIR") + std::string("/") + id.text, rank, size};
	info(format(isAMD ? "RCCL version : %ld.%ld.%ld" : "NCCL version %ld.%ld.%ld", version() / 10000, version() / 100 % 100, version() % 100));
	if (getenv("NCCL_SOCKET_IFNAME")) info("ENV", "ENV", "NCCL_SOCKET_IFNAME set by environment to " + text("NCCL_SOCKET_IFNAME", ""));
	usleep(1000 * setting("DOUBLE_START_MS", 0));
	const Peer me = {std::hash<std::string>()(text("NCCL_HOSTID", hostname().c_str())), current, gbit("net", 10)};
	c->allGather(me);
	for (int r = 0; r < size; r++)
		if (r != rank && c->peers[r].host == me.host && busID(c->peers[r].gpu) == busID(me.gpu))
			return warn(InvalidUsage, "init.cc:737", format("Duplicate GPU detected : rank %d and rank %d both on CUDA device %lx000", rank, r, busOf(me.gpu)));
	TRY(startFabric(rank, size, c->localRanks()));
	if (version() < 22200) TRY(c->connectRings()); // later versions wait for the first collective
	info(format("comm 0x5a10 rank %d nranks %d busId %lx000 - Init COMPLETE", rank, size, busOf(me.gpu)));
	return 0;
}

int ncclCommGetAsyncError(Comm *c, int *state) { *state = c->asyncError; return 0; }
int ncclCommDestroy(Comm *c) { return current == c->gpu ? 0 : CudaError; }
int ncclCommAbort(Comm *c) { c->aborted = true; return 0; }
int ncclMemAlloc(char **at, size_t size) { return cuMemAlloc_v2(at, size) ? CudaError : 0; }
int ncclMemFree(char *at) { return cuMemFree_v2(at) ? CudaError : 0; }
int ncclCommRegister(Comm *c, char *at, size_t size, char **handle) { return gpuOf(*handle = at, size) == c->gpu ? 0 : CudaError; }
int ncclCommDeregister(Comm *c, char *handle) { return gpuOf(handle, 1) == c->gpu ? 0 : CudaError; }

}
