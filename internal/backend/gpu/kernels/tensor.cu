// The kernel that keeps all tensor cores at full power. Every warp multiplies the same random
// matrices, which never leave its registers, so every warp must get the same bits.

namespace tensor {

typedef unsigned int u32;

// These are repeated in tensor.go.
const int warpThreads = 32, accumulators = 8, repeats = 256;

// Args is the kernel's argument. It has the layout of tensorArgs in tensor.go.
struct Args {
	u32 *digests;         // one for each thread
	u32 *multiprocessors; // the one on which each block ran
	u32 seed, rounds;
};

#ifdef __CUDACC__ // a test double has these in C++

// multiplyAdd adds the product of a 16x16 and a 16x8 matrix of bfloat16 to c. Each thread of a warp has a part of each.
static __device__ __forceinline__ void multiplyAdd(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
	asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
		: "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
		: "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

static __device__ __forceinline__ u32 multiprocessor() {
	u32 id;
	asm("mov.u32 %0, %%smid;" : "=r"(id));
	return id;
}

#endif

// randomPair returns two bfloat16 with either sign, from 1/8 to 2.
static __device__ __forceinline__ u32 randomPair(u32 &state) {
	state = state * 1664525 + 1013904223;
	return ((state ^ state >> 16) & 0x81ff81ff) | 0x3e003e00;
}

extern "C" __global__ void multiply(const Args s) {
	u32 state = (s.seed * warpThreads + threadIdx.x % warpThreads) * 0x9e3779b9;
	u32 digest = 0;
	for (u32 round = 0; round < s.rounds; round++) {
		u32 a[4], b[accumulators][2];
		for (u32 &pair : a) pair = randomPair(state);
		for (auto &matrix : b)
			for (u32 &pair : matrix) pair = randomPair(state);
		float c[accumulators][4] = {};
#pragma unroll 4
		for (int i = 0; i < repeats; i++)
			for (int k = 0; k < accumulators; k++) multiplyAdd(c[k], a, b[k]);
		for (auto &matrix : c)
			for (float value : matrix) digest = digest * 0x01000193 + __float_as_uint(value); // an odd factor loses no bit
	}
	s.digests[blockIdx.x * blockDim.x + threadIdx.x] = digest;
	if (threadIdx.x == 0) s.multiprocessors[blockIdx.x] = multiprocessor();
}

} // namespace tensor
