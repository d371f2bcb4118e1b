// The kernels that carry out collectives for ranks that share a GPU.
//
// No thread waits for another, so tests can also compile this as plain C++ and
// run the threads one after another.

#include "elem.cuh"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// A Table holds tasks of one shape, end to end: a length in bytes, the addresses
// of the sources, and those of the destinations. Row y of the grid does task y.
// The struct in table.go has the same layout.
struct Table {
	u32 srcs, dsts, op, divisor;
	u64 words[254];
};

template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

#define INLINE static __device__ __forceinline__

struct Task {
	const Table &table;
	u32 first;
	__device__ Task(const Table &t) : table(t), first(blockIdx.y * (1 + t.srcs + t.dsts)) {}
	__device__ u64 bytes() const { return table.words[first]; }
	__device__ u64 src(u32 i) const { return table.words[first + 1 + i]; }
	__device__ u64 dst(u32 i) const { return src(table.srcs + i); }

	// skew returns those of the four lowest bits in which the task's addresses differ.
	__device__ u32 skew() const {
		u32 bits = 0;
#pragma unroll 1
		for (u32 i = 1; i < table.srcs + table.dsts; i++) bits |= u32(src(i) ^ src(0));
		return bits & 15;
	}

	// middle finds the bytes [from, to) that are whole, aligned units.
	__device__ void middle(u32 unit, u64 &from, u64 &to) const {
		from = -src(0) & (unit - 1);
		if (from > bytes()) from = bytes();
		to = from + ((bytes() - from) & -u64(unit));
	}
};

INLINE u64 thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE u64 threads() { return u64(gridDim.x) * blockDim.x; }

template <class T> INLINE T &global(u64 addr) { return *(T *)__cvta_global_to_generic(addr); }

// Ahead is how many loads a thread issues before it uses the first. That hides their latency.
const int Ahead = 4;

template <class T> INLINE void copyUnits(const Task &task, u64 from, u64 to) {
	const u64 step = blockDim.x * sizeof(T);
	for (u64 at = from + blockIdx.x * Ahead * step + threadIdx.x * sizeof(T); at < to; at += gridDim.x * Ahead * step) {
		T unit[Ahead];
#pragma unroll
		for (int k = 0; k < Ahead; k++)
			if (at + k * step < to) unit[k] = global<T>(task.src(0) + at + k * step);
#pragma unroll 1
		for (u32 d = 0; d < task.table.dsts; d++)
#pragma unroll
			for (int k = 0; k < Ahead; k++)
				if (at + k * step < to) global<T>(task.dst(d) + at + k * step) = unit[k];
	}
}

// copy gives each task's one source to all its destinations.
extern "C" __global__ void copy(const __grid_constant__ Table table) {
	const Task task(table);
	const u32 skew = task.skew();
	u64 from = 0, to = 0;
	if (skew == 0) {
		task.middle(16, from, to);
		copyUnits<Vector<u32, 4>>(task, from, to);
	} else if (skew % 4 == 0) {
		task.middle(4, from, to);
		copyUnits<u32>(task, from, to);
	}
#pragma unroll 1
	for (int end = 0; end < 2; end++) copyUnits<u8>(task, end ? to : 0, end ? task.bytes() : from);
}

// Each of these structs says how the values of an element type are stored, in what they
// accumulate, and how each operator combines them. The tables of package elem name the
// structs and their methods, and that package defines the bits that must come out.

enum Class { IntegerClass, FloatClass, ComplexClass, LogicalClass };

template <class S, class A, class Unsigned> struct Integer {
	typedef S Stored;
	typedef A Wide;
	static const Class kind = IntegerClass;
	INLINE A widen(S x) { return x; }
	INLINE A sum(A a, A b) { return A(Unsigned(a) + Unsigned(b)); }
	INLINE A prod(A a, A b) { return A(Unsigned(a) * Unsigned(b)); }
	INLINE A least(A a, A b) { return a < b ? a : b; }
	INLINE A most(A a, A b) { return a > b ? a : b; }
	static __device__ __noinline__ A divide(A a, u32 n) { return A(S(a)) / A(n); }
	INLINE S narrow(A a) { return S(a); }
};

// Bits does the bitwise work of all types, on their bytes.
struct Bits {
	typedef u8 Stored;
	typedef u32 Wide;
	static const Class kind = LogicalClass;
	INLINE u32 widen(u8 x) { return x; }
	INLINE u32 bitAnd(u32 a, u32 b) { return a & b; }
	INLINE u32 bitOr(u32 a, u32 b) { return a | b; }
	INLINE u32 bitXor(u32 a, u32 b) { return a ^ b; }
	INLINE u8 narrow(u32 a) { return a; }
};

template <class To, class From> INLINE To cast(From from) {
	union { From from; To to; } both = {from};
	return both.to;
}

template <class F, class Word> struct Float {
	typedef F Wide;
	static const Class kind = FloatClass;
	INLINE F sum(F a, F b) { return a + b; }
	INLINE F prod(F a, F b) { return a * b; }
	// NaN wins, and -0 is less than +0.
	INLINE F least(F a, F b) { return a < b ? a : b < a ? b : cast<F>(Word(cast<Word>(a) | cast<Word>(b))); }
	INLINE F most(F a, F b) { return -least(-a, -b); }
	static __device__ __noinline__ F divide(F a, u32 n) { return a / F(n); }
};

struct Float32 : Float<float, u32> {
	typedef u32 Stored;
	INLINE float widen(u32 x) { return cast<float>(x); }
	INLINE u32 narrow(float a) { return a == a ? cast<u32>(a) : 0x7fc00000; }
};

struct Float64 : Float<double, u64> {
	typedef u64 Stored;
	INLINE double widen(u64 x) { return cast<double>(x); }
	INLINE u64 narrow(double a) { return a == a ? cast<u64>(a) : 0x7ff8000000000000; }
};

struct BFloat16 : Float<float, u32> {
	typedef u16 Stored;
	INLINE float widen(u16 x) { return cast<float>(u32(x) << 16); }
	INLINE u16 narrow(float a) {
		const u32 bits = cast<u32>(a);
		return a == a ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
	}
};

struct Float16 : Float<float, u32> {
	typedef u16 Stored;
#ifdef __CUDA_ARCH__
	INLINE float widen(u16 x) { float a; asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(x)); return a; }
	INLINE u16 round(float a) { u16 x; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(a)); return x; }
#else
	INLINE float widen(u16 x) { return cast<_Float16>(x); }
	INLINE u16 round(float a) { return cast<u16>(_Float16(a)); }
#endif
	INLINE u16 narrow(float a) { return a == a ? round(a) : 0x7e00; }
};

// Complex only multiplies: the kernel of its Part sums.
template <class Part> struct Complex {
	typedef typename Part::Wide F;
	struct Stored { typename Part::Stored re, im; };
	struct Wide { F re, im; };
	static const Class kind = ComplexClass;
	INLINE Wide widen(Stored x) { return {Part::widen(x.re), Part::widen(x.im)}; }
	INLINE Wide prod(Wide a, Wide b) {
		return {F(double(a.re) * b.re - double(a.im) * b.im), F(double(a.re) * b.im + double(a.im) * b.re)};
	}
	INLINE Stored narrow(Wide a) { return {Part::narrow(a.re), Part::narrow(a.im)}; }
};

#define EACH(i, N) _Pragma("unroll") for (int i = 0; i < N; i++)

#ifdef __CUDA_ARCH__
#define TRAP __trap
#else
#define TRAP __builtin_trap
#endif

template <class E> INLINE bool hasOp(u32 op) {
#define OR_IS(code, method) || op == code
	switch (E::kind) {
	case IntegerClass: return false INTEGER_OPS(OR_IS);
	case FloatClass: return false FLOAT_OPS(OR_IS);
	case ComplexClass: return false COMPLEX_OPS(OR_IS);
	default: return false LOGICAL_OPS(OR_IS);
	}
}

// combine needs an operator that hasOp accepts.
template <class E, int N> INLINE void combine(u32 op, typename E::Wide (&acc)[N], const Vector<typename E::Stored, N> &in) {
#define CASE(code, method) if (op == code) { EACH(i, N) acc[i] = E::method(acc[i], E::widen(in.at[i])); } else
	if constexpr (E::kind == IntegerClass) {
		INTEGER_OPS(CASE) __builtin_unreachable();
	} else if constexpr (E::kind == FloatClass) {
		FLOAT_OPS(CASE) __builtin_unreachable();
	} else if constexpr (E::kind == ComplexClass) {
		COMPLEX_OPS(CASE) __builtin_unreachable();
	} else {
		LOGICAL_OPS(CASE) __builtin_unreachable();
	}
}

// reduceUnits folds the sources from left to right, N elements at a time. A thread
// reads all of them before it writes, so a destination may be one of the sources.
template <class E, int N, int Loads> INLINE void reduceUnits(const Task &task, u64 from, u64 to) {
	typedef Vector<typename E::Stored, N> Unit;
	const Table &table = task.table;
#pragma unroll 1
	for (u64 at = from + thread() * sizeof(Unit); at < to; at += threads() * sizeof(Unit)) {
		typename E::Wide acc[N];
#pragma unroll 1
		for (u32 s = 0; s < table.srcs; s += Loads) {
			Unit in[Loads];
			EACH(k, Loads) if (s + k < table.srcs) in[k] = global<Unit>(task.src(s + k) + at);
			EACH(k, Loads) {
				if (k == 0 && s == 0) {
					EACH(i, N) acc[i] = E::widen(in[0].at[i]);
				} else if (s + k < table.srcs) {
					combine<E, N>(table.op, acc, in[k]);
				}
			}
		}
		if constexpr (E::kind == IntegerClass || E::kind == FloatClass) {
			if (table.divisor > 1) EACH(i, N) acc[i] = E::divide(acc[i], table.divisor);
		}
		Unit out;
		EACH(i, N) out.at[i] = E::narrow(acc[i]);
#pragma unroll 1
		for (u32 d = 0; d < table.dsts; d++) global<Unit>(task.dst(d) + at) = out;
	}
}

template <class E> INLINE void reduce(const Table &table) {
	if (!hasOp<E>(table.op)) TRAP();
	const Task task(table);
	u64 from = 0, to = 0;
	if (task.skew() == 0) {
		task.middle(16, from, to);
		reduceUnits<E, 16 / sizeof(typename E::Stored), Ahead>(task, from, to);
	}
#pragma unroll 1
	for (int end = 0; end < 2; end++) reduceUnits<E, 1, 1>(task, end ? to : 0, end ? task.bytes() : from);
}

#define REDUCE(name, ...) \
	extern "C" __global__ void reduce_##name(const __grid_constant__ Table table) { reduce<__VA_ARGS__>(table); }

ELEMENT_TYPES(REDUCE)
