// Times the all-to-alls of bench/gpu/uneven.go on NCCL, with ranks that share GPU 0.
// As allsum does, it leaves out empty messages, and copies a rank's own part.
//
//   uneven RANKS
#include <cuda_runtime.h>
#include <nccl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) do { if (call) { fprintf(stderr, "failed: %s\n", #call); exit(1); } } while (0)

enum { BATCHES = 7, CALLS = 40, MAX_COUNT = 8192, MAX_RANKS = 8 };

typedef int routing(int call, int from, int to);

// The ranks share this memory.
static struct {
	ncclUniqueId id;
	atomic_int arrivals;
	double whole[MAX_RANKS], enqueue[MAX_RANKS];
} *shared;

static int me, size, length; // length is that of src, and of each call's part of dst
static int32_t *dst, *src;
static ncclComm_t comm;
static cudaStream_t stream;
static cudaEvent_t event;

static int route_all(int call, int from, int to) {
	uint32_t x = (uint32_t)(call * 64 + from * 8 + to + 1) * 2654435761u;
	x = (x ^ x >> 15) * 2246822519u;
	return x >> 29 == 0 ? 0 : (x >> 8) % MAX_COUNT + 1;
}

static int route_one(int call, int from, int to) { return from == 0 && to == 1 ? route_all(call, from, to) : MAX_COUNT / 2; }

static int32_t token_of(int rank, int index) { return rank << 24 | index; }

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static void barrier(void) {
	static int expected;
	expected += size;
	shared->arrivals++;
	while (shared->arrivals < expected) sched_yield();
}

static void all_to_all(routing *route, int call, int32_t *in) {
	int32_t *out = src;
	MUST(ncclGroupStart());
	for (int r = 0; r < size; r++) {
		int received = route(call, r, me), sent = route(call, me, r);
		if (r == me && sent) MUST(cudaMemcpyAsync(in, out, sent * sizeof *in, cudaMemcpyDeviceToDevice, stream));
		if (r != me && sent) MUST(ncclSend(out, sent, ncclInt32, r, comm, stream));
		if (r != me && received) MUST(ncclRecv(in, received, ncclInt32, r, comm, stream));
		in += received;
		out += sent;
	}
	MUST(ncclGroupEnd());
}

static void wait_for_stream(void) {
	MUST(cudaEventRecord(event, stream));
	while (cudaEventQuery(event) == cudaErrorNotReady) continue;
}

static void verify(routing *route, int first) {
	size_t bytes = CALLS * length * sizeof *dst;
	int32_t *got = malloc(bytes), *want = calloc(1, bytes);
	for (int i = 0; i < CALLS; i++) {
		int at = i * length;
		for (int from = 0; from < size; from++) {
			int offset = 0;
			for (int to = 0; to < me; to++) offset += route(first + i, from, to);
			for (int j = 0; j < route(first + i, from, me); j++) want[at++] = token_of(from, offset + j);
		}
	}
	MUST(cudaMemcpy(got, dst, bytes, cudaMemcpyDeviceToHost));
	MUST(memcmp(got, want, bytes));
	free(got);
	free(want);
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double nth(const double *values, int count, int n) {
	double sorted[count];
	memcpy(sorted, values, sizeof sorted);
	qsort(sorted, count, sizeof *sorted, ascending);
	return sorted[n];
}

static void time_case(const char *name, routing *route, bool waiting) {
	static int first; // no two batches have the same counts
	double whole[1 + BATCHES], enqueue[1 + BATCHES]; // the first batch warms up
	for (int batch = 0; batch <= BATCHES; batch++) {
		MUST(cudaMemsetAsync(dst, 0, CALLS * length * sizeof *dst, stream));
		MUST(cudaStreamSynchronize(stream));
		barrier();
		double enqueued = 0, began = now();
		for (int i = 0; i < CALLS; i++) {
			double before = now();
			all_to_all(route, first + i, dst + i * length);
			enqueued += now() - before;
			if (waiting) wait_for_stream();
		}
		MUST(cudaStreamSynchronize(stream));
		shared->whole[me] = (now() - began) / CALLS;
		shared->enqueue[me] = enqueued / CALLS;
		barrier();
		whole[batch] = nth(shared->whole, size, size - 1);
		enqueue[batch] = nth(shared->enqueue, size, size - 1);
		verify(route, first);
		first += CALLS;
	}
	if (me == 0)
		printf("C      %d ranks, %-31s %9.1f µs a call, %8.1f µs to enqueue\n", size, name,
			nth(whole + 1, BATCHES, BATCHES / 2), nth(enqueue + 1, BATCHES, BATCHES / 2));
}

static void run_rank(void) {
	char host[32];
	snprintf(host, sizeof host, "rank-%d", me);
	setenv("NCCL_HOSTID", host, 1); // NCCL refuses two ranks on one GPU of one host
	MUST(cudaSetDevice(0));
	if (me == 0) MUST(ncclGetUniqueId(&shared->id));
	barrier();
	MUST(ncclCommInitRank(&comm, size, shared->id, me));
	MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	MUST(cudaEventCreate(&event));
	length = size * MAX_COUNT;
	int32_t tokens[length];
	for (int i = 0; i < length; i++) tokens[i] = token_of(me, i);
	MUST(cudaMalloc((void **)&src, sizeof tokens));
	MUST(cudaMalloc((void **)&dst, CALLS * sizeof tokens));
	MUST(cudaMemcpyAsync(src, tokens, sizeof tokens, cudaMemcpyHostToDevice, stream));
	time_case("all counts change, back to back", route_all, false);
	time_case("all counts change, waiting", route_all, true);
	time_case("one count changes, back to back", route_one, false);
	time_case("one count changes, waiting", route_one, true);
	MUST(ncclCommDestroy(comm));
}

int main(int argc, char **argv) {
	MUST(argc != 2);
	size = atoi(argv[1]);
	MUST(size < 1 || size > MAX_RANKS);
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(shared == MAP_FAILED);
	pid_t ranks[MAX_RANKS];
	for (me = 0; me < size; me++) {
		ranks[me] = fork();
		MUST(ranks[me] < 0);
		if (ranks[me] == 0) {
			run_rank();
			return 0;
		}
	}
	for (int status; wait(&status) > 0;) {
		if (status == 0) continue;
		for (int r = 0; r < size; r++) kill(ranks[r], SIGKILL); // they would wait for ever
		return 1;
	}
	return 0;
}
