// allsum's kernels, as plain C++ whose threads run one after another.
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __cvta_global_to_generic(addr) (addr)

struct Dim { unsigned x, y; };
static thread_local Dim gridDim, blockDim, blockIdx, threadIdx;

typedef unsigned long long Word;
static void atomicAdd(Word *at, Word value) { *at += value; }
static void atomicMax(Word *at, Word value) { *at = std::max(*at, value); }
static void atomicOr(Word *at, Word value) { *at |= value; }
static unsigned __float_as_uint(float value) { return *(unsigned *)&value; }

static const unsigned multiprocessorCount = 4;
static unsigned multiprocessor() { return blockIdx.x % multiprocessorCount; }
static void multiplyAdd(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) { c[0] += *(float *)a * *(float *)b; }

#include "../../../backend/gpu/kernels/memtest.cu"
#include "../../../backend/gpu/kernels/move.cu"
#include "../../../backend/gpu/kernels/pattern.cu"
#include "../../../backend/gpu/kernels/tensor.cu"

static void multiplyOnce(tensor::Args args) { args.rounds = 1, tensor::multiply(args); }

struct Kernel {
	size_t paramBytes;
	std::function<void(const void *)> thread;

	template <class Params> Kernel(void (*f)(Params)) : paramBytes(sizeof(Params)), thread([f](const void *p) { f(*(const Params *)p); }) {}

	void run(Dim grid, unsigned threads, const void *params) const {
		gridDim = grid, blockDim = {threads, 1};
		for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
			for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
				for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) thread(params);
	}
};

static const std::map<std::string, Kernel> kernels = {
	{"copy", copy}, {"fill", pattern::fill}, {"compare", pattern::compare},
	{"write_units", memtest::write_units}, {"verify_units", memtest::verify_units}, {"multiply", multiplyOnce},
#define REDUCE_ENTRY(name, ...) {"reduce_" #name, reduce_##name},
	ELEMENT_TYPES(REDUCE_ENTRY)
};
