package causes

import (
	"strings"
	"testing"
)

const glooPair = "RuntimeError: [/src/gloo/transport/tcp/pair.cc:553] "

func TestErrorsHaveTheirCause(t *testing.T) {
	for _, c := range []struct {
		text    string
		kind    Kind
		meaning string
	}{
		{glooPair + "Connection closed by peer [10.0.0.2]:9602.", PeerLost, "another rank"},
		{glooPair + "Read error [10.0.0.2]:9602: Connection reset by peer", PeerLost, "another rank"},
		{glooPair + "writev [10.0.0.2]:9602: Broken pipe", PeerLost, "another rank"},
		{glooPair + "Timed out waiting 6000ms for recv operation to complete", Timeout, "in time"},
		{"Gloo connectFullMesh failed with " + glooPair + "connect: No route to host", Network, "cannot reach"},
		{"gloo::EnforceNotMet: op.preamble.length <= op.nbytes. 8 vs 4", Mismatch, "size"},
		{"[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6)", Timeout, "in time"},
		{"NCCL error in: x.cpp:1\nncclRemoteError: A call failed\nLast error:", PeerLost, "another rank"},
		{"NCCL error in: x.cpp:1\nncclInternalError: x\nLast error:\nNet : Connection closed by remote peer b<1>", PeerLost, "another rank"},
		{"ncclRemoteError: x\nLast error:\nNET/IB: Got completion from peer 10.0.0.2<1> with status=12", Network, "RDMA"},
		{"ncclSystemError: x\nLast error:\nError while creating shared memory segment /dev/shm/nccl-a: No space left on device", Own, "/dev/shm"},
		{"ncclUnhandledCudaError: x\nLast error:\nCuda failure 2 'out of memory'", Own, "NCCL's buffers"},
		{"ncclInvalidUsage: x\nLast error:\nDuplicate GPU detected : rank 0 and rank 1", Own, "same GPU"},
		{"ncclInvalidUsage: x\nLast error:\nError: network gIB not found.", Own, "NCCL_NET"},
		{"ncclCommInitRank: invalid usage: Error: network gIB not found.", Own, "NCCL_NET"},
		{"net.cc:579 NCCL WARN Error: network gIB not found.", Own, "NCCL_NET"},
		{"transport/p2p.cc:275 NCCL WARN Cuda failure 101 'invalid device ordinal'", Own, "hidden"},
		{"RuntimeError: CUDA error: invalid device ordinal", Own, "asked for"},
		{"socketStartConnect: Connect to 172.17.0.1<1> failed : No route to host", Network, "cannot reach"},
		{"NET/Socket : peer 10.0.0.2<1> message truncated : receiving 8 bytes instead of 4", Mismatch, "size"},
		{"Process group watchdog thread terminated with exception: CUDA error: an illegal memory access was encountered", Own, "kernel"},
		{"torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2 GiB", Own, "out of memory"},
		{"torch.distributed.DistStoreError: wait timeout after 6000ms, keys: /0/2", Timeout, "set up a group"},
		{"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes.", PeerLost, "store"},
		{"torch.distributed.DistNetworkError: The client socket has timed out after 1000ms", Network, "master address"},
		{"RuntimeError: DDP expects same model across all ranks, but Rank 1 has 2 params", Mismatch, "models"},
		{"RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 10 ms\n" + glooPair + "Connection closed by peer", Timeout, "barrier"},
	} {
		cause, known := Of(c.text)
		if !known || cause.Kind != c.kind || !strings.Contains(cause.Meaning, c.meaning) {
			t.Errorf("%q gives %+v, want kind %d and %q", c.text, cause, c.kind, c.meaning)
		}
	}
}

func TestUsersErrorsBlameNoOtherRank(t *testing.T) {
	for _, text := range []string{
		"ConnectionResetError: [Errno 104] Connection reset by peer",
		"BrokenPipeError: [Errno 32] Broken pipe",
		"TimeoutError: [Errno 110] Connection timed out",
		"RuntimeError: DataLoader timed out after 5 seconds",
		"TimeoutError: Timed out waiting for /data/gloo/nccl/shard-3",
		"requests.exceptions.ReadTimeout: Read timeout on endpoint",
		"ValueError: network x not found.",
		"Error: network x not found.",
		"OSError: [Errno 113] No route to host",
		"",
	} {
		if cause, known := Of(text); known || cause.Kind != Own {
			t.Errorf("%q gives %+v", text, cause)
		}
	}
}

func TestNoRowHidesALaterOne(t *testing.T) {
	for _, row := range table {
		for _, text := range row.phrases {
			if row.library != nil {
				text = row.library[0] + " " + text
			}
			if cause, _ := Of(text); cause != (Cause{row.kind, row.meaning, row.fix, row.avoid}) || cause.Fix == "" {
				t.Errorf("%q gives %+v, want %q and a fix", text, cause, row.meaning)
			}
		}
	}
}
