package causes

// A row gives the cause of the errors that contain one of its phrases.
type row struct {
	// library has the marks of a library, one of which the error must contain too. It
	// is for phrases that a user's own code can raise, such as "Connection reset by peer".
	library []string
	phrases []string
	kind    Kind
	meaning string
	fix     string
	avoid   string // see Cause
}

// The marks by which an error shows its library. None is a word that a user's path may have.
var (
	gloo = []string{"gloo/transport/", "gloo::", "Gloo connectFullMesh"}
	nccl = []string{
		"NCCL error", "NCCL WARN", "ncclSystemError", "ncclRemoteError", "ncclInternalError", "ncclUnhandledCudaError",
		"socketProgress", "socketStartConnect", "socketPollConnect", "SocketPollConnect", "socketConnectCheck", "Net : ",
		"unhandled system error", "remote process exited",
	}
	store = []string{"DistNetworkError", "DistStoreError", "TCPStore", "[c10d]", "store->get(", "RendezvousConnectionError"}
	cuda  = []string{"CUDA error", "HIP error", "Cuda failure", "HIP failure", "CUDA failure", "CUDA initialization"}
)

// Fixes that several rows share.
const (
	findTheFirst  = "read the output of the rank that ended first; if it printed no error, look for the OOM killer on its host with `dmesg -T`"
	findTheLate   = "find the rank that came late: `allsum run` names it while the job hangs; if that rank has slow work to do, raise the timeout of init_process_group"
	sameCalls     = "make all ranks call the same collectives in the same order, with equal sizes and types; TORCH_DISTRIBUTED_DEBUG=DETAIL checks every call"
	findTheKernel = "run again with CUDA_LAUNCH_BLOCKING=1 (on AMD, AMD_SERIALIZE_KERNEL=3), so that the traceback shows the line at fault"
	checkTheGPU   = "on that host, look for Xid errors with `dmesg -T`; reset the GPU, or run without that host"
	restartFabric = "restart the fabric manager and reset that host's GPUs"
	nameANetwork  = "unset NCCL_NET, or give the job that plug-in and its devices"
)

// RaiseLockedMemory says how to lift the limit on locked memory, wherever a job runs.
const RaiseLockedMemory = "`ulimit -l unlimited`, or `docker run --ulimit memlock=-1`; LimitMEMLOCK=infinity in the unit of slurmd or containerd; " +
	"and since Slurm copies the login node's limit, `srun --propagate=NONE`, or PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"

// Settings that several rows share.
const (
	noNVLS = "NCCL_NVLS_ENABLE=0"
	noP2P  = "NCCL_P2P_DISABLE=1"
	noRDMA = "NCCL_NET=Socket" // plug-ins ignore NCCL_IB_DISABLE
)

// table is searched from the top, and the first match wins. An error often quotes the
// one behind it, so exact causes come before the general errors that wrap them.
var table = []row{
	// The GPU.
	{
		phrases: []string{
			"CUDA out of memory", "HIP out of memory", "CUDA error: out of memory", "HIP error: out of memory",
			"CUBLAS_STATUS_ALLOC_FAILED",
		},
		kind:    Own,
		meaning: "the GPU is out of memory",
		fix:     "use a smaller batch or model, and see with `nvidia-smi` or `rocm-smi --showpids` whether another process holds the GPU's memory",
	},
	{
		phrases: []string{"Cuda failure 'out of memory'", "Cuda failure 2 'out of memory'", "Failed to CUDA calloc", "Failed to CUDA malloc"},
		kind:    Own,
		meaning: "the GPU has no memory left for NCCL's buffers",
		fix:     "leave NCCL some memory: use a smaller batch or fewer groups, or call torch.cuda.empty_cache() before a group's first collective",
	},
	{
		phrases: []string{"uncorrectable ECC error"},
		kind:    Own,
		meaning: "the GPU's memory is failing",
		fix:     "run without that host, and show `nvidia-smi -q -d ECC,ROW_REMAPPER` to whoever runs it",
	},
	{
		phrases: []string{"uncorrectable NVLink error", "Invalid access of peer GPU memory over nvlink"},
		kind:    Own,
		meaning: "an NVLink has failed",
		fix:     checkTheGPU,
	},
	{
		phrases: []string{
			"fallen off the bus", "GPU is lost", "unspecified launch failure", "the launch timed out and was terminated",
			"GPU Hang", "the driver has not answered",
		},
		kind:    Own,
		meaning: "the GPU has failed or was reset",
		fix:     checkTheGPU,
	},
	{
		phrases: []string{"device-side assert triggered"},
		kind:    Own,
		meaning: "a kernel's assertion failed, most often for an index or a label that is out of range",
		fix:     findTheKernel,
	},
	{
		phrases: []string{
			"an illegal memory access was encountered", "an illegal instruction was encountered", "CUDA error: misaligned address",
			"Memory access fault by GPU",
		},
		kind:    Own,
		meaning: "a kernel has crashed",
		fix:     findTheKernel + "; if it is always the same GPU, look for Xid errors with `dmesg -T`",
	},
	{
		phrases: []string{"Duplicate GPU detected", "Multiple Ranks are using the same GPU"},
		kind:    Own,
		meaning: "two ranks use the same GPU",
		fix:     "start no more ranks on a host than it has GPUs, and have each choose its own first: torch.cuda.set_device(LOCAL_RANK)",
	},
	{
		phrases: []string{"Cuda failure 101 'invalid device ordinal'", "Cuda failure 'invalid device ordinal'"}, // NCCL's wording
		kind:    Own,
		meaning: "NCCL needs the GPU of another rank of the host, which is hidden from this one",
		fix:     "let every rank see all the job's GPUs on its host: in Slurm, ask for --gpus-per-node and not --gpus-per-task, or add --gpu-bind=none; elsewhere, run a host's ranks in one container",
		avoid:   noP2P,
	},
	{
		phrases: []string{"invalid device ordinal"},
		kind:    Own,
		meaning: "the rank asked for a GPU that it cannot see",
		fix:     "choose the GPU by LOCAL_RANK and not by RANK, and start no more ranks on a host than CUDA_VISIBLE_DEVICES lists",
	},
	{
		phrases: []string{"is/are busy or unavailable", "devices are busy or unavailable"},
		kind:    Own,
		meaning: "another process holds the GPU in exclusive mode",
		fix:     "end the process that `nvidia-smi` shows on that GPU, and give each rank a GPU of its own",
	},
	{
		phrases: []string{
			"no CUDA-capable device", "No CUDA GPUs are available", "No HIP GPUs are available", "no ROCm-capable device",
			"Found no NVIDIA driver", "no GPUs found!",
		},
		kind:    Own,
		meaning: "the rank sees no GPU",
		fix:     "ask the scheduler or the container for GPUs (`srun --gpus-per-node`, nvidia.com/gpu or amd.com/gpu in a pod's limits, `docker run --gpus all`), and check CUDA_VISIBLE_DEVICES",
	},
	{
		phrases: []string{
			"driver version is insufficient", "NVIDIA driver on your system is too old", "compiled with an unsupported toolchain",
		},
		kind:    Own,
		meaning: "the GPU's driver is too old for this build",
		fix:     "upgrade the driver, or install a build for the CUDA version that `nvidia-smi` shows",
	},
	{
		phrases: []string{"unsupported display driver / cuda driver combination", "Driver/library version mismatch"},
		kind:    Own,
		meaning: "the driver's library and its kernel module differ in version",
		fix:     "reboot that host if its driver was upgraded, and take any CUDA compatibility library off LD_LIBRARY_PATH",
	},
	{
		phrases: []string{"no kernel image is available", "invalid device function"},
		kind:    Own,
		meaning: "this build has no code for this model of GPU",
		fix:     "install a build of PyTorch, NCCL or the extension that supports this GPU",
	},
	{
		library: cuda,
		phrases: []string{"system not yet initialized"},
		kind:    Own,
		meaning: "the fabric manager is not ready",
		fix:     "on that host, start nvidia-fabricmanager, in the same version as the driver",
	},
	{
		phrases: []string{"Failed to bind NVLink SHARP"},
		kind:    Own,
		meaning: "NVLink SHARP cannot be set up",
		fix:     restartFabric,
		avoid:   noNVLS,
	},
	{
		library: []string{"Cuda failure"}, // before 2.27, NCCL has no words of its own for it
		phrases: []string{"transport/nvls.cc"},
		kind:    Own,
		meaning: "NVLink SHARP cannot be set up",
		fix:     restartFabric,
		avoid:   noNVLS,
	},
	{
		library: []string{"MNNVL"},
		phrases: []string{"is available but not working", "is available but not supported"},
		kind:    Own,
		meaning: "NVLink between hosts cannot be set up",
		fix:     "see with `nvidia-imex-ctl -N` that nvidia-imex runs on all hosts, and give the job a channel in /dev/nvidia-caps-imex-channels",
		avoid:   "NCCL_MNNVL_ENABLE=0",
	},
	{
		phrases: []string{"P2P is disabled between NVLINK connected GPUs"},
		kind:    Own,
		meaning: "two GPUs cannot use the NVLinks between them",
		fix:     "read `nvidia-smi nvlink -s`, then " + restartFabric,
		avoid:   noP2P,
	},
	{
		phrases: []string{
			"peer access is not supported between these two devices", "failed to peer with device", "cudaIpcGetMemHandle failed",
		},
		kind:    Own,
		meaning: "two GPUs of a host cannot reach each other's memory",
		fix:     "turn off PCI ACS and the IOMMU on that host",
		avoid:   noP2P,
	},

	// The host.
	{
		phrases: []string{
			"shared memory segment", "failed to extend /dev/shm", "insufficient shared memory", "out of shared memory",
			"unable to write to file </torch_", "unable to allocate shared memory",
		},
		kind:    Own,
		meaning: "/dev/shm is full, or was emptied during the job",
		fix:     "give the container a larger /dev/shm (`docker run --shm-size 8g`; in Kubernetes, an emptyDir of medium Memory); outside one, set RemoveIPC=no in logind.conf",
	},
	{
		library: []string{"Call to ibv_reg_mr", "Call to ibv_reg_dmabuf_mr"},
		phrases: []string{"Bad address", "Invalid argument"},
		kind:    Own,
		meaning: "the RDMA device cannot use the GPU's memory",
		fix:     "on that host, load nvidia-peermem again, built for the RDMA driver that is installed",
		avoid:   "NCCL_NET_GDR_LEVEL=LOC",
	},
	{
		phrases: []string{"Call to ibv_reg_mr", "Call to ibv_create_cq failed", "Call to ibv_create_qp failed"},
		kind:    Own,
		meaning: "RDMA cannot lock memory",
		fix:     "raise the limit on locked memory: " + RaiseLockedMemory,
		avoid:   noRDMA,
	},
	{
		phrases: []string{
			"oom_kill event", "oom-kill event", "DefaultCPUAllocator: can't allocate memory",
			"DefaultCPUAllocator: not enough memory", "std::bad_alloc", "Cannot allocate memory",
		},
		kind:    Own,
		meaning: "the host is out of memory",
		fix:     "ask for more memory (`sbatch --mem`, or the container's limit), or use fewer DataLoader workers",
	},
	{
		library: []string{"DataLoader worker"},
		phrases: []string{"is killed by signal: Killed", "exited unexpectedly"},
		kind:    Own,
		meaning: "a DataLoader worker has died, most often because the host is out of memory",
		fix:     "look for the OOM killer on that host with `dmesg -T`; num_workers=0 shows any other error",
	},
	{
		phrases: []string{"Too many open files"},
		kind:    Own,
		meaning: "the process has too many open files",
		fix:     "raise the limit before the job starts: `ulimit -n 65536`",
	},
	{
		phrases: []string{"No space left on device", "Disk quota exceeded", "PytorchStreamWriter failed writing"},
		kind:    Own,
		meaning: "a disk or a quota is full",
		fix:     "free space where the rank writes; `df -h` on that host shows which disk is full",
	},
	{
		phrases: []string{"DUE TO TIME LIMIT"},
		kind:    Own,
		meaning: "Slurm ended the job at its time limit",
		fix:     "raise `sbatch --time`; if the job had stopped making progress, start it with `allsum run`, which says why",
	},
	{
		phrases: []string{"DUE TO PREEMPTION"},
		kind:    Own,
		meaning: "Slurm gave the job's nodes to another job",
		fix:     "submit it with `sbatch --requeue`, or to a partition without preemption",
	},
	{
		phrases: []string{"DUE TO NODE FAILURE"},
		kind:    Own,
		meaning: "Slurm lost one of the job's nodes",
		fix:     "see which with `sinfo -R`, and submit the job again",
	},

	// Settings.
	{
		phrases: []string{"The server socket has failed to listen", "The server socket has failed to bind"},
		kind:    Own,
		meaning: "the master port is in use",
		fix:     "end the program that holds the port, such as an earlier job, or give all ranks another --master-port",
	},
	{
		phrases: []string{"using env:// rendezvous: environment variable"},
		kind:    Own,
		meaning: "the script was started without a launcher",
		fix:     "start it with `allsum run` or torchrun",
	},
	{
		phrases: []string{"Failed to initialize any NET plugin"},
		kind:    Own,
		meaning: "NCCL cannot start the network that NCCL_NET names",
		fix:     nameANetwork,
		avoid:   noRDMA,
	},
	{
		library: []string{"NCCL WARN", "ncclInvalidUsage", "invalid usage: "},
		phrases: []string{"Error: network "}, // the same, before 2.27
		kind:    Own,
		meaning: "NCCL cannot start the network that NCCL_NET names",
		fix:     nameANetwork,
		avoid:   noRDMA,
	},
	{
		phrases: []string{"Mismatched NCCL version"},
		kind:    Network,
		meaning: "the ranks have different versions of NCCL",
		fix:     "install the same NCCL on all hosts",
	},
	{
		phrases: []string{
			"no socket interface found", "NET/Socket : no interface found", "No usable listening interface",
			"NET/IB : No IP interface found",
		},
		kind:    Own,
		meaning: "NCCL finds no network interface",
		fix:     "set NCCL_SOCKET_IFNAME to an interface that `ip addr` shows on that host, or unset it",
	},
	{
		library: gloo,
		phrases: []string{"Unable to find address for", "Unable to find interface for"},
		kind:    Own,
		meaning: "Gloo finds no network interface",
		fix:     "set GLOO_SOCKET_IFNAME to an interface that `ip addr` shows on that host",
	},

	// Calls that differ.
	{
		phrases: []string{"Expected to have finished reduction in the prior iteration"},
		kind:    Own,
		meaning: "some of the model's parameters got no gradient in the step before",
		fix:     "use all outputs in the loss, or give DistributedDataParallel find_unused_parameters=True",
	},
	{
		phrases: []string{"Expected to mark a variable ready only once"},
		kind:    Own,
		meaning: "a parameter got its gradient twice in one step",
		fix:     "checkpoint with use_reentrant=False, or give DistributedDataParallel static_graph=True",
	},
	{
		phrases: []string{
			"DDP expects same model across all ranks", "appears not to match sizes of the same param",
			"appears not to match strides of the same param",
		},
		kind:    Mismatch,
		meaning: "the ranks have different models",
		fix:     "build the same model on all ranks, and have all of them make the same collectives before DistributedDataParallel",
	},
	{
		phrases: []string{"Detected mismatch between collectives on ranks"},
		kind:    Mismatch,
		meaning: "the ranks made different collectives",
		fix:     "make all ranks call the same collectives in the same order, with equal sizes and types",
	},
	{
		phrases: []string{
			"op.preamble.length <= op.nbytes", "Received data size doesn't match", "message truncated : receiv",
			"Message truncated : receiv", "NET/IB : collective mismatch", "collective mismatch error",
		},
		kind:    Mismatch,
		meaning: "a rank got a message of another size than its call expects",
		fix:     sameCalls,
	},

	// The network.
	{
		phrases: []string{"Call to ibv_modify_qp failed"},
		kind:    Network,
		meaning: "two RDMA ports cannot connect",
		fix:     "read `allsum doctor` on both hosts, and check NCCL_IB_HCA and NCCL_IB_GID_INDEX",
		avoid:   noRDMA,
	},
	{
		phrases: []string{"Try selecting NICs of"},
		kind:    Network,
		meaning: "NCCL mixes InfiniBand and RoCE ports",
		fix:     "list the ports of one kind in NCCL_IB_HCA",
		avoid:   noRDMA,
	},
	{
		phrases: []string{
			"Got completion from peer", "Got completion with error", "Got CQE with error", "async fatal event",
			"Got async event : port error",
		},
		kind:    Network,
		meaning: "an RDMA transfer failed: a link is down or drops packets, or the rank at its other end has died",
		fix:     "read `allsum doctor` on both hosts for ports that are down or count errors; on a busy fabric, raise NCCL_IB_TIMEOUT",
	},
	{
		library: []string{"NET/OFI"},
		phrases: []string{"completed with error"},
		kind:    Network,
		meaning: "a transfer through libfabric failed: the fabric drops it, or the rank at its other end has died",
		fix:     "for EFA, keep all hosts in one availability zone, and let their security group allow all traffic to and from itself",
	},
	{
		library: nccl,
		phrases: []string{"No route to host", "Network is unreachable", "Connection timed out", "Software caused connection abort"},
		kind:    Network,
		meaning: "NCCL cannot reach another host at the address that it chose",
		fix:     "set NCCL_SOCKET_IFNAME to an interface that all hosts share, and allow TCP on all its ports; `allsum check --hosts` finds one",
	},
	{
		library: gloo,
		phrases: []string{
			"No route to host", "Network is unreachable", "Connection timed out", "Connect timeout",
			"ss1.ss_family == ss2.ss_family",
		},
		kind:    Network,
		meaning: "Gloo cannot reach another host at the address that it chose",
		fix:     "set GLOO_SOCKET_IFNAME to an interface that all hosts share, and allow TCP on all its ports; `allsum check --hosts` finds one",
	},
	{
		phrases: []string{"The client socket has timed out", "The client socket has failed to connect", "network addresses of ("},
		kind:    Network,
		meaning: "the master address does not answer",
		fix:     "start node 0, give all nodes its real address as --master-addr and the same --master-port, and open that port in the firewall",
	},

	// Waiting for other ranks.
	{
		phrases: []string{"watchdog got stuck", "ProcessGroupNCCL watchdog hang"},
		kind:    Timeout,
		meaning: "PyTorch's watchdog is blocked in a call of CUDA or NCCL",
		fix:     findTheLate,
	},
	{
		phrases: []string{"Watchdog caught collective operation timeout", "timed out in blocking wait", "NCCL timeout in"},
		kind:    Timeout,
		meaning: "a collective did not end in time",
		fix:     findTheLate,
	},
	{
		library: gloo,
		phrases: []string{"Timed out waiting", "Read timeout", "Application timeout caused pair closure"},
		kind:    Timeout,
		meaning: "a collective did not end in time",
		fix:     findTheLate,
	},
	{
		phrases: []string{"failed to pass monitoredBarrier", "timed out in monitoredBarrier", "successfully reached monitoredBarrier"},
		kind:    Timeout,
		meaning: "some ranks did not reach a barrier in time",
		fix:     findTheLate,
	},
	{
		library: store,
		phrases: []string{"wait timeout after", "Wait timeout", "Socket Timeout", "waiting for clients"},
		kind:    Timeout,
		meaning: "some ranks did not come to set up a group",
		fix:     "start all ranks, and have each call init_process_group and every new_group, in the same order",
	},
	{
		phrases: []string{"RuntimeError: Socket Timeout", "store based barrier", "RendezvousTimeoutError"},
		kind:    Timeout,
		meaning: "some ranks or nodes did not join in time",
		fix:     "start all nodes with the same --nnodes and address, and read the output of those that did not join",
	},

	// The end of another rank.
	{
		library: gloo,
		phrases: []string{
			"Connection closed by peer", "Connection reset by peer", "Broken pipe", "Socket closed", "Socket unexpectedly closed",
		},
		kind:    PeerLost,
		meaning: "another rank has ended",
		fix:     findTheFirst,
	},
	{
		library: gloo,
		phrases: []string{"Connection refused", "connectFullMesh failed"},
		kind:    Network,
		meaning: "Gloo cannot connect to another rank: it has ended, or has given an address such as 127.0.0.1",
		fix:     "if no rank has ended, set GLOO_SOCKET_IFNAME to an interface that all hosts share",
	},
	{
		library: nccl,
		phrases: []string{"Connection closed by remote peer", "Connection reset by peer", "Connection refused", "Broken pipe"},
		kind:    PeerLost,
		meaning: "another rank has ended",
		fix:     findTheFirst,
	},
	{
		phrases: []string{"ncclRemoteError", "remote process exited or there was a network error"},
		kind:    PeerLost,
		meaning: "another rank has ended, or the network to it has failed",
		fix:     findTheFirst,
	},
	{
		library: store,
		phrases: []string{
			"Connection reset by peer", "Broken pipe", "Connection was likely closed", "ailed to recv", "ailed to send",
			"connection to the C10d store has failed",
		},
		kind:    PeerLost,
		meaning: "the job's store is gone: rank 0 or node 0's launcher has ended",
		fix:     "read the output of node 0",
	},
	{
		phrases: []string{"NCCL communicator was aborted"},
		kind:    PeerLost,
		meaning: "the group was aborted after an earlier error",
		fix:     findTheFirst,
	},

	// NCCL's general errors, as PyTorch names them. A rank can get the first two when a
	// peer ends, so they do not prove that it is at fault.
	{
		phrases: []string{"ncclSystemError", "ncclInternalError"},
		kind:    Network,
		meaning: "a call that NCCL made to the network or the system failed",
		fix:     "run again with NCCL_DEBUG=WARN, and read the first warning",
	},
	{
		phrases: []string{"ncclUnhandledCudaError"},
		kind:    Own,
		meaning: "a call that NCCL made to the GPU failed",
		fix:     "run again with NCCL_DEBUG=WARN, and on that host look for Xid errors with `dmesg -T`",
	},
	{
		phrases: []string{"ncclInvalidUsage", "ncclInvalidArgument"},
		kind:    Own,
		meaning: "NCCL refused a call or a setting",
		fix:     "run again with NCCL_DEBUG=WARN, and read the first warning",
	},
}
