// The kernels that test a GPU's memory. Each 16-byte unit gets bits that look random and
// depend on its number, so that a write to a wrong address shows too.

namespace memtest {

typedef unsigned long long u64;

struct alignas(16) Unit { u64 low, high; };

// Errors has the layout of MemoryErrors in memtest.go.
struct Errors { u64 words, lastOffset, bits; };

// Args is the kernels' argument. It has the layout of memtestArgs in memtest.go.
struct Args {
	Unit *begin;
	u64 units;
	u64 first;  // the number of the first unit
	u64 invert; // no bits, or all
	Errors *errors;
};

static __device__ __forceinline__ Unit expected(const Args &a, u64 i) {
	u64 x = (a.first + i + 1) * 0x9e3779b97f4a7c15;
	x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
	x ^= x >> 29;
	return {x ^ a.invert, (x * 0x94d049bb133111eb) ^ a.invert};
}

template <class F> static __device__ __forceinline__ void eachUnit(const Args &a, F f) {
	const u64 step = u64(gridDim.x) * blockDim.x;
	for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < a.units; i += step) f(i);
}

extern "C" __global__ void write_units(const Args a) {
	eachUnit(a, [&](u64 i) { a.begin[i] = expected(a, i); });
}

extern "C" __global__ void verify_units(const Args a) {
	Errors mine = {};
	auto compare = [&](u64 got, u64 want, u64 offset) {
		if (got == want) return;
		mine.words++;
		mine.lastOffset = offset;
		mine.bits |= got ^ want;
	};
	eachUnit(a, [&](u64 i) {
		const Unit got = a.begin[i], want = expected(a, i);
		compare(got.low, want.low, 16 * i);
		compare(got.high, want.high, 16 * i + 8);
	});
	if (mine.words == 0) return;
	atomicAdd(&a.errors->words, mine.words);
	atomicMax(&a.errors->lastOffset, mine.lastOffset);
	atomicOr(&a.errors->bits, mine.bits);
}

} // namespace memtest
