// How NCCL connects two ranks: which transport it takes, what it logs, how fast the
// link is, and how it fails. The data itself always travels in files.

enum { CudaError = 1, SystemError = 2, InvalidUsage = 5, RemoteError = 6 };

// A Peer is what a rank tells the others of itself.
struct Peer {
	size_t host; // a hash of NCCL_HOSTID, or else of the host's name
	long gpu;
	double netGbit;
};

static bool broken(const char *part) { return text("DOUBLE_BROKEN", "") == part; }

// gbit returns the rate that DOUBLE_GBIT gives a link, or else the fallback.
static double gbit(const std::string &link, double fallback) {
	const std::string list = "," + text("DOUBLE_GBIT", "");
	const size_t at = list.find("," + link + "=");
	return at == list.npos ? fallback : atof(&list[at + link.size() + 2]);
}

static double gbit(const Peer &a, const Peer &b) {
	if (a.host != b.host) return std::min(a.netGbit, b.netGbit);
	const long low = std::min(a.gpu, b.gpu) - 1, high = std::max(a.gpu, b.gpu) - 1;
	const double pair = gbit(format("%ld-%ld", low, high), gbit("gpus", 50));
	return std::min({pair, gbit(std::to_string(low), pair), gbit(std::to_string(high), pair)});
}

static bool has(const std::string &s, const char *part) { return s.find(part) != s.npos; }
static bool isHPCX(const std::string &net) { return has(net, "IBext") || has(net, "NCCL RDMA Plugin") || has(net, "UCX"); }

// network returns the name of the network that NCCL takes, or "" if NCCL_NET names none.
static std::string network() {
	const std::string installed = text("DOUBLE_NET", "Socket"), name = installed.substr(0, installed.find('/'));
	std::vector<std::string> usable;
	if (name != "IB" && !(isHPCX(name) && setting("NCCL_IBEXT_DISABLE", 0))) usable.push_back(name);
	if ((name == "IB" || isHPCX(name)) && !setting("NCCL_IB_DISABLE", 0)) usable.push_back("IB");
	usable.push_back("Socket");
	for (const std::string &net : usable)
		if (!strcasecmp(text("NCCL_NET", net.c_str()).c_str(), net.c_str())) return net;
	return "";
}

static bool usesGPUDirect() {
	const std::string level = text("NCCL_NET_GDR_LEVEL", "");
	return network() != "Socket" && has(text("DOUBLE_NET", ""), "/GDRDMA") && level != "0" && level != "LOC";
}

static bool usesP2P() { return text("DOUBLE_LOCAL", "SHM") != "SHM" && !setting("NCCL_P2P_DISABLE", 0); }

// retry fails as NCCL does since 2.24: after 34 more tries, with growing sleeps.
static void retry(const std::string &prefix, const char *subsystem, const std::string &message) {
	const long tries = version() < 22400 ? 0 : setting((prefix + "_RETRY_CNT").c_str(), 34);
	for (long i = 1; i <= tries; i++) {
		const long ms = i * setting((prefix + "_RETRY_SLEEP_MSEC").c_str(), 100);
		info("NET", subsystem, message + format(", retrying %ld/%ld after %ld msec of sleep", i, tries, ms));
		usleep(1000 * ms);
	}
}

// startNVLS sets up NVLink SHARP, which needs an NVSwitch and more than two ranks on the host.
static int startNVLS(int localRanks) {
	if (isAMD || !setting("NCCL_NVLS_ENABLE", 2)) return 0;
	const bool available = text("DOUBLE_LOCAL", "") == "NVLS";
	info(format("NVLS multicast support is %savailable on dev %ld", available ? "" : "not ", current - 1));
	if (!available || !usesP2P() || localRanks <= 2) return 0;
	const std::string failed = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'.";
	if (!broken("nvls"))
		info("INIT", "NVLS", format("NVLS comm 0x5a10 headRank %ld nHeads %d buffSize 1048576", current - 1, localRanks));
	else if (version() < 22703)
		return warn(CudaError, "transport/nvls.cc:254", "Cuda failure 1 'invalid argument'");
	else if (version() < 22900)
		info("INIT", "NVLS", failed + " Proceeding without NVLS support.");
	else
		return warn(CudaError, "transport/nvls.cc:284", failed + "\nThis is usually caused by a system or configuration error in the Fabric Manager or NVSwitches.\n"
			"Disable NVLS (NCCL_NVLS_ENABLE=0) if you wish to avoid this error in the future.");
	return 0;
}

// startFabric is the part of ncclCommInitRank that follows the ranks' meeting.
static int startFabric(int rank, int size, int localRanks) {
	const std::string net = network();
	if (net == "" && version() < 22700) return warn(InvalidUsage, "net.cc:579", "Error: network " + text("NCCL_NET", "") + " not found.");
	if (net == "") return warn(InvalidUsage, "plugin/net.cc:379", "Failed to initialize any NET plugin");
	if (net == "Libfabric") info("INIT", "NET", "NET/OFI Selected provider is " + text("FI_PROVIDER", "efa") + ", fabric is efa (found 4 nics)");
	info("Using network " + net);
	if (size == 1) return 0;
	if (broken("imex") && setting("NCCL_MNNVL_ENABLE", 2))
		return warn(SystemError, "mnnvl.cc:74", format("MNNVL (cliqueSize %d) is available but not working on this system. "
			"Check the IMEX channel configuration (/dev/nvidia-caps-imex-channels). Set NCCL_MNNVL_ENABLE=0 to ignore this issue.", size));
	if (broken("nvlink") && usesP2P() && localRanks > 1)
		return warn(CudaError, "graph/paths.cc:396", "P2P is disabled between NVLINK connected GPUs 1 and 0. This should not be the case given their "
			"connectivity, and is probably due to a hardware issue. If you still want to proceed, you can set NCCL_IGNORE_DISABLED_P2P=1.");
	if (isHPCX(net) && localRanks < size && setting("NCCL_COLLNET_ENABLE", 0))
		info("INIT", "NET", format("CollNet 00/0 : %d [send] via COLLNET/SHARP/0%s", rank, usesGPUDirect() ? "/GDRDMA" : ""));
	return startNVLS(localRanks);
}

static int connectNetwork(const std::string &out, const std::string &in, const std::string &suffix) {
	const std::string net = network(), via = " via NET/" + net + (usesGPUDirect() ? "/0/GDRDMA" : "/0") + suffix;
	info("INIT", "NET", "Channel 00/0 : " + in + " [receive]" + via);
	info("INIT", "NET", "Channel 00/0 : " + out + " [send]" + via);
	if (net == "Socket" && broken("socket")) {
		const std::string failed = "socketPollConnect: connect to 192.0.2.1<40001> returned No route to host";
		retry("NCCL_SOCKET", "INIT", failed);
		return warn(RemoteError, "misc/socket.cc:582", failed + ", exceeded error retry count after 35 attempts");
	}
	if (net == "Socket") return 0;
	if (broken("memlock")) return warn(SystemError, "misc/ibvwrap.cc:160", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory");
	if (broken("rdma")) {
		const std::string failed = "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, curr state INIT, next state RTR, local GID index 0";
		retry("NCCL_IB_MQP", "NET", failed);
		return warn(SystemError, "misc/ibvwrap.cc:309", failed);
	}
	return 0;
}

// connectPeers connects this rank to another. It sets hangs if nothing will ever arrive.
static int connectPeers(const std::vector<Peer> &peers, int rank, int other, std::atomic<bool> &hangs) {
	auto name = [&](int r) { return isAMD ? format("%d[%lx000]", r, busOf(peers[r].gpu)) : format("%d[%ld]", r, peers[r].gpu - 1); };
	const std::string out = name(rank) + " -> " + name(other), in = name(other) + " -> " + name(rank);
	const std::string suffix = isAMD ? format(" comm 0x5a10 nRanks %02zu", peers.size()) : "";
	const bool local = peers[rank].host == peers[other].host;
	if (local && usesP2P()) {
		info("INIT", "P2P", "Channel 00/0 : " + out + (isAMD || version() < 21900 ? " via P2P/IPC" : " via P2P/CUMEM") + suffix);
		if (broken("p2p")) hangs = true;
		const bool peerIsHidden = std::find(visible.begin(), visible.end(), peers[other].gpu) == visible.end();
		return broken("cgroup") && peerIsHidden ? warn(CudaError, "transport/p2p.cc:275", "Cuda failure 101 'invalid device ordinal'") : 0;
	}
	if (local && !setting("NCCL_SHM_DISABLE", 0)) {
		if (broken("shm"))
			return warn(SystemError, "misc/shmutils.cc:131", "Error while creating shared memory segment /dev/shm/nccl-a1B2c3 (size 9637888), error: No space left on device (28)");
		if (broken("numa") && setting("NCCL_CUMEM_HOST_ENABLE", 1)) return warn(CudaError, "include/alloc.h:65", "Cuda failure 1 'invalid argument'");
		info("INIT", "SHM", "Channel 00 : " + out + (version() < 23000 ? " via SHM/direct/direct" : " via SHM/direct") + suffix);
		return 0;
	}
	return connectNetwork(out, in, suffix);
}
