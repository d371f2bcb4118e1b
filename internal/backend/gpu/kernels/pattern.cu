// The kernels that write test data into GPU memory, and verify it there.
//
// The data repeats a tile, which is a whole number of 16-byte units. The byte at
// an address a is byte (a - origin) % tileBytes of the tile, where origin is the
// buffer's start, rounded down to a unit. The grid's threads are a multiple of the
// tile's units, or else cover the buffer, so each needs only one unit of the tile.

namespace pattern {

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

struct alignas(16) Unit { u64 low, high; };

// Args is the kernels' argument. It has the layout of patternArgs in pattern.go.
struct Args {
	u8 *begin, *end;
	const Unit *tile;
	u32 *differs; // compare sets it to 1
	u64 tileUnits;
};

// visit calls whole for this thread's units that lie within the buffer, and part
// for the bytes of those that lie across one of its ends.
template <class Whole, class Part> static __device__ __forceinline__ void visit(const Args &s, Whole whole, Part part) {
	const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
	const u64 step = u64(gridDim.x) * blockDim.x * sizeof(Unit);
	const Unit *mine = s.tile + thread % u32(s.tileUnits);
	const Unit unit = *mine;
	u8 *at = s.begin - u64(s.begin) % sizeof(Unit) + u64(thread) * sizeof(Unit);
	auto edge = [&] {
#pragma unroll 1
		for (u32 i = 0; i < sizeof(Unit); i++)
			if (at + i >= s.begin && at + i < s.end) part(at[i], ((const u8 *)mine)[i]);
	};
	if (at < s.begin) {
		edge();
		at += step;
	}
	for (; at + 3 * step + sizeof(Unit) <= s.end; at += 4 * step) {
#pragma unroll
		for (int k = 0; k < 4; k++) whole(*(Unit *)(at + k * step), unit);
	}
#pragma unroll 1
	for (; at + sizeof(Unit) <= s.end; at += step) whole(*(Unit *)at, unit);
	if (at < s.end) edge();
}

extern "C" __global__ void fill(const Args s) {
	visit(s, [](Unit &mem, Unit want) { mem = want; }, [](u8 &mem, u8 want) { mem = want; });
}

extern "C" __global__ void compare(const Args s) {
	u64 wrong = 0;
	visit(s, [&](Unit mem, Unit want) { wrong |= (mem.low ^ want.low) | (mem.high ^ want.high); },
		[&](u8 mem, u8 want) { wrong |= mem ^ want; });
	if (wrong) *s.differs = 1;
}

} // namespace pattern
