// allsum's kernels, as plain C++ whose threads run one after another.
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __cvta_global_to_generic(addr) (addr)

struct Dim { unsigned x, y; };
static thread_local Dim gridDim, blockDim, blockIdx, threadIdx;

#include "../../../backend/gpu/kernels/move.cu"
#include "../../../backend/gpu/kernels/pattern.cu"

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
#define REDUCE_ENTRY(name, ...) {"reduce_" #name, reduce_##name},
	ELEMENT_TYPES(REDUCE_ENTRY)
};
