// A stand-in for NCCL with its C signatures. Each function logs its arguments
// where NCCL would log. The macro VERSION sets what ncclGetVersion reports.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { unsigned char bytes[128]; } id;

const char banner[] = "NCCL version 2.99.0+cuda13.0";

static void say(const char *format, ...) {
	FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "a");
	va_list args;
	va_start(args, format);
	vfprintf(log, format, args);
	va_end(args);
	fputc('\n', log);
	fclose(log);
}

int ncclGetVersion(int *version) { *version = VERSION; return 0; }
const char *ncclGetErrorString(int code) { return code == 6 ? "remote process exited" : "invalid usage (run with NCCL_DEBUG=WARN for details)"; }

int ncclGetUniqueId(id *out) {
	for (int i = 0; i < 128; i++) out->bytes[i] = i + 1;
	return 0;
}

int ncclCommInitRank(long *comm, int size, id in, int rank) {
	if (size > 8) return 1;
	for (int i = 0; i < 128; i++)
		if (in.bytes[i] != i + 1) return 4;
	say("init rank %d of %d, host %s, interface %s", rank, size, getenv("NCCL_HOSTID"), getenv("NCCL_SOCKET_IFNAME"));
	*comm = 77;
	return 0;
}

int ncclCommGetAsyncError(long comm, int *state) {
	say("h:1:1 [0] socket.cc:1 NCCL WARN Connection closed by remote peer");
	*state = 6;
	return 0;
}

int ncclCommDestroy(long comm) { say("destroy %ld", comm); return 0; }
int ncclCommAbort(long comm) { say("abort %ld", comm); return 0; }
int ncclGroupStart(void) { say("start"); return 0; }
int ncclGroupEnd(void) { say("end"); return 0; }

int ncclAllReduce(long src, long dst, size_t count, int type, int op, long comm, long stream) {
	say("allreduce %ld>%ld n=%zu type=%d op=%d on %ld/%ld", src, dst, count, type, op, comm, stream);
	return 0;
}
int ncclReduceScatter(long src, long dst, size_t count, int type, int op, long comm, long stream) {
	say("reducescatter %ld>%ld n=%zu type=%d op=%d on %ld/%ld", src, dst, count, type, op, comm, stream);
	return 0;
}
int ncclReduce(long src, long dst, size_t count, int type, int op, int root, long comm, long stream) {
	say("reduce %ld>%ld n=%zu type=%d op=%d root=%d on %ld/%ld", src, dst, count, type, op, root, comm, stream);
	return 0;
}
int ncclBroadcast(long src, long dst, size_t count, int type, int root, long comm, long stream) {
	say("broadcast %ld>%ld n=%zu type=%d root=%d on %ld/%ld", src, dst, count, type, root, comm, stream);
	return 0;
}
int ncclAllGather(long src, long dst, size_t count, int type, long comm, long stream) {
	say("allgather %ld>%ld n=%zu type=%d on %ld/%ld", src, dst, count, type, comm, stream);
	return 0;
}
int ncclSend(long src, size_t count, int type, int peer, long comm, long stream) {
	if (peer > 7) return 5;
	say("send %ld n=%zu type=%d to=%d on %ld/%ld", src, count, type, peer, comm, stream);
	say("h:1:1 [0] NCCL INFO Channel 00/0 : 1[0] -> 2[0] [send] via NET/Socket/0");
	return 0;
}
int ncclRecv(long dst, size_t count, int type, int peer, long comm, long stream) {
	say("recv %ld n=%zu type=%d from=%d on %ld/%ld", dst, count, type, peer, comm, stream);
	return 0;
}
