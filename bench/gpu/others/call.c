// Times stream-ordered all-reduces on one rank, as allsum bench and nccl-tests do:
// so many calls back to back, then one wait, on the host's clock.
//
//   call BYTES ITERATIONS      prints the microseconds for each: out of place, in place
#include <cuda_runtime.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(call) do { if (call) { fprintf(stderr, "failed: %s\n", #call); exit(1); } } while (0)

static ncclComm_t comm;
static cudaStream_t stream;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static double each(float *dst, float *src, size_t count, int iterations) {
	double began = now();
	for (int i = 0; i < iterations; i++) MUST(ncclAllReduce(src, dst, count, ncclFloat, ncclSum, comm, stream));
	MUST(cudaStreamSynchronize(stream));
	return (now() - began) / iterations;
}

int main(int argc, char **argv) {
	MUST(argc != 3);
	size_t bytes = atol(argv[1]), count = bytes / sizeof(float);
	int iterations = atoi(argv[2]);
	float *dst, *src;
	ncclUniqueId id;
	MUST(cudaSetDevice(0));
	MUST(ncclGetUniqueId(&id));
	MUST(ncclCommInitRank(&comm, 1, id, 0));
	MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	MUST(cudaMalloc((void **)&dst, bytes));
	MUST(cudaMalloc((void **)&src, bytes));
	MUST(cudaMemsetAsync(src, 0, bytes, stream)); // what allsum bench times on, at its first size
	each(dst, src, count, 2);
	double apart = each(dst, src, count, iterations);
	each(dst, dst, count, 1);
	printf("%.3f %.3f\n", apart, each(dst, dst, count, iterations));
	MUST(ncclCommDestroy(comm));
	return 0;
}
