package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// Memory says where a run keeps its buffers.
type Memory int

// The kinds of memory. Arrays are on the GPU if the group has one.
const (
	Slices Memory = iota
	Arrays
)

func (m Memory) String() string { return [...]string{"slices", "Arrays"}[m] }

// A Result is what one rank saw.
type Result struct {
	Cases    int
	Elements int     // how many were wrong
	Wrong    []Wrong // the first few cases with wrong elements
	// Senders are the ranks that sent wrong data directly to this one,
	// with no third rank in between.
	Senders []int
}

// maxWrong is how many wrong cases a Result describes.
const maxWrong = 3

// A Wrong is the first wrong element of a case on one rank.
type Wrong struct {
	Case      int // its index among the cases
	Call      string
	Buffer    string // "dst", or "src", which must not change
	Index     int    // it is out of range if the call wrote outside the buffer
	Want, Got string
	Elements  int // how many were wrong in the case
}

func (w Wrong) String() string {
	return fmt.Sprintf("%s: %s[%d] is %s, expected %s (%d wrong)", w.Call, w.Buffer, w.Index, w.Got, w.Want, w.Elements)
}

// The cases of a batch share one arena and one Do, since launches are slow on a GPU that
// ranks share. Where a batch ends depends only on the cases, so all ranks agree on it.
const (
	batchBytes = 16 << 20
	batchCases = 256
)

// Run verifies cases on all ranks of a group together, and then the calls that
// have no element type. It adds what it sees to res. It returns an error only if a call fails.
func (res *Result) Run(ctx context.Context, g *allsum.Group, memory Memory, cases []Case) (err error) {
	r := runner{Result: res, ctx: ctx, g: g, memory: memory}
	defer func() { err = cmp.Or(err, r.freeArray()) }()
	for len(cases) > 0 {
		n := batchLength(cases, g.Size())
		if err := r.runBatch(cases[:n]); err != nil {
			return err
		}
		cases = cases[n:]
	}
	return r.untyped()
}

// batchLength returns how many of the first cases make a batch. They have one type, and NCCL has all or none.
func batchLength(cases []Case, ranks int) int {
	total := 0
	for n, c := range cases {
		alike := c.Type == cases[0].Type && c.beyondNCCL() == cases[0].beyondNCCL()
		if !alike || n == batchCases || total >= batchBytes {
			return n
		}
		size := 2 * c.N * c.Type.Size()
		if hasParts(c.Kind) {
			size *= ranks
		}
		total += size
	}
	return len(cases)
}

// A runner is one rank's state during Run.
type runner struct {
	*Result
	ctx    context.Context
	g      *allsum.Group
	memory Memory

	// All batches reuse this memory, since the first touch of a page costs more than a call on it.
	got, want []byte              // for hostCopies
	array     *allsum.Array[byte] // for the arenas
}

// withRoom returns how much to allocate for a batch of some size, so that the next ones fit too.
func withRoom(size int) int { return size + min(size, batchBytes) }

// arrayArena returns an arena for a batch in the runner's Array, which it replaces if that is too short.
func (r *runner) arrayArena(b *batch) (_ Arena, err error) {
	if r.array.Len() < b.bytes() {
		if err := r.freeArray(); err != nil {
			return nil, err
		}
		if r.array, err = allsum.Alloc[byte](r.g, withRoom(b.bytes())); err != nil {
			return nil, err
		}
	}
	return ArrayArena(b.typ, r.array), nil
}

func (r *runner) freeArray() error {
	array := r.array
	if array == nil {
		return nil
	}
	r.array = nil
	return array.Free()
}

// A batch is cases of one type in one arena.
type batch struct {
	typ     elem.Type
	n       int // elements in the arena
	layouts []*layout
	before  []pattern // what the arena holds before the calls
	after   []pattern // what the calls must write over that
}

func (b *batch) bytes() int { return b.n * b.typ.Size() }

func (r *runner) runBatch(cases []Case) error {
	b := &batch{typ: cases[0].Type}
	var sources []pattern
	for i, c := range cases {
		seed := coll.Mix(0, uint64(r.Cases+i)) >> 1
		l := newLayout(newData(c, r.g.Size(), seed, nil), r.g.Rank())
		b.n = l.place(b.n)
		b.layouts = append(b.layouts, l)
		sources = append(sources, l.srcPattern())
		b.after = append(b.after, l.dstPatterns()...)
	}
	background := pattern{span{0, b.n}, 0, func(index int) uint64 { return coll.Mix(7, uint64(index)) }}
	b.before = append([]pattern{background}, sources...)

	got, want, onGPU, err := r.execute(b, r.memory)
	if errors.Is(err, allsum.ErrArgument) && r.memory == Arrays && cases[0].beyondNCCL() {
		// Only the refusal tells that the group's Arrays go through NCCL. Slices work in every group.
		got, want, onGPU, err = r.execute(b, Slices)
	}
	if err != nil {
		return err
	}
	size := b.typ.Size()
	from := 0
	for _, l := range b.layouts {
		to := l.end()
		if got != nil && !bytes.Equal(got[from*size:to*size], want[from*size:to*size]) {
			r.compare(l, span{from, to - from}, got, want, onGPU)
		}
		r.Cases++
		from = to
	}
	return nil
}

// hostCopies returns the arena as it is before the calls, and as it should be after them.
func (r *runner) hostCopies(b *batch) (got, want []byte) {
	if len(r.got) < b.bytes() {
		size := withRoom(b.bytes())
		r.got, r.want = make([]byte, size), make([]byte, size) // unlike slices.Grow, the runtime can preempt this
	}
	got, want = r.got[:b.bytes()], r.want[:b.bytes()]
	fillOnHost(got, b.typ, b.before)
	coll.Copy(want, got)
	fillOnHost(want, b.typ, b.after)
	return got, want
}

// execute makes the calls of a batch, and returns what its arena then holds and what it
// should hold. Both are nil if the GPU's kernels have already found them equal.
func (r *runner) execute(b *batch, memory Memory) (got, want []byte, onGPU bool, err error) {
	if memory == Slices {
		got, want = r.hostCopies(b)
		return got, want, false, r.call(b, SliceArena(b.typ, got))
	}
	arena, err := r.arrayArena(b)
	if err != nil {
		return nil, nil, false, err
	}
	byKernels := false
	if b.bytes() >= minKernelBytes*(len(b.before)+len(b.after)) {
		byKernels, err = fillOnGPU(arena, b.before)
	}
	if !byKernels && err == nil {
		got, want = r.hostCopies(b)
		err = arena.Write(0, got)
	}
	if err == nil {
		err = r.call(b, arena)
	}
	if err != nil {
		return nil, nil, false, err
	}
	if byKernels {
		if right, err := verifyOnGPU(arena, visible(slices.Concat(b.before, b.after))); right || err != nil {
			return nil, nil, true, err
		}
		got, want = r.hostCopies(b)
	}
	return got, want, arena.OnGPU(), arena.Read(got, 0)
}

// call makes all calls of a batch in one Do.
func (r *runner) call(b *batch, arena Arena) error {
	var calls []allsum.Call
	for _, l := range b.layouts {
		calls = append(calls, l.calls(arena)...)
	}
	return r.g.Do(r.ctx, calls...)
}

// untyped verifies Barrier and the calls that carry messages of unknown length.
func (r *runner) untyped() error {
	message := func(rank int) []byte {
		mem := make([]byte, (rank+1)%3*(rank%16+50))
		fill(mem, elem.Uint8, 0, func(pos int) uint64 { return coll.Mix(uint64(rank), uint64(pos)) })
		return mem
	}
	root := min(1, r.g.Size()-1)
	one := message(r.g.Rank())
	var all [][]byte
	err := r.g.Do(r.ctx, allsum.Barrier(), allsum.AllGatherBytes(&all, message(r.g.Rank())), allsum.BroadcastBytes(&one, root))
	if err != nil {
		return err
	}
	r.Cases++
	for rank := range r.g.Size() {
		r.compareBytes(fmt.Sprintf("allgatherbytes(), the message of rank %d", rank), all[rank], message(rank))
	}
	r.Cases++
	r.compareBytes(fmt.Sprintf("broadcastbytes(root %d)", root), one, message(root))
	r.Cases++
	return nil
}
