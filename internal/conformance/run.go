package conformance

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"unsafe"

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
	Elements int     // that were wrong
	Wrong    []Wrong // the first few cases with any
	// Senders are the ranks from which wrong data came straight to this one,
	// passing no third rank.
	Senders []int
}

// mostWrong is how many wrong cases a Result describes.
const mostWrong = 3

// A Wrong is the first wrong element of a case on one rank.
type Wrong struct {
	Case      int // its place among the cases
	Call      string
	Buffer    string // "dst", or "src", which must not change
	Index     int    // out of the buffer's range for a write beside it
	Want, Got string
	Elements  int // that were wrong in the case
}

func (w Wrong) String() string {
	return fmt.Sprintf("%s: %s[%d] is %s, expected %s (%d wrong)", w.Call, w.Buffer, w.Index, w.Got, w.Want, w.Elements)
}

// A batch of cases shares one buffer and one Do, since a GPU that ranks share
// is slow to launch. All ranks cut batches alike: by their cases alone.
const (
	batchBytes = 16 << 20
	batchCases = 256
)

// Run verifies cases on all ranks of a group together, and then the calls that
// have no element type. It adds what it sees to res. An error is the group's.
func (res *Result) Run(ctx context.Context, g *allsum.Group, memory Memory, cases []Case) error {
	r := runner{Result: res, ctx: ctx, g: g, memory: memory}
	for len(cases) > 0 {
		n, total := 0, 0
		for n < min(len(cases), batchCases) && cases[n].Type == cases[0].Type && total < batchBytes {
			size := 2 * cases[n].N * cases[n].Type.Size()
			if hasParts(cases[n].Kind) {
				size *= g.Size()
			}
			n, total = n+1, total+size
		}
		if err := r.batch(cases[:n]); err != nil {
			return err
		}
		cases = cases[n:]
	}
	return r.untyped()
}

type runner struct {
	*Result
	ctx       context.Context
	g         *allsum.Group
	memory    Memory
	got, want []uint64 // the memory of each batch's two images
}

func image(words *[]uint64, size int) []byte {
	if len(*words)*8 <= size {
		*words = make([]uint64, size/8+size/32+1)
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&(*words)[0])), size)
}

// A batch is cases in one arena.
type batch struct {
	typ           elem.Type
	n             int // elements in the arena
	layouts       []*layout
	before, after []stroke // what the arena holds, and what the calls then write
}

func (r *runner) batch(cases []Case) error {
	b := &batch{typ: cases[0].Type, before: make([]stroke, 1)}
	for i, c := range cases {
		l := newLayout(data{Case: c, size: r.g.Size(), salt: coll.Mix(0, uint64(r.Cases+i)) >> 1}, r.g.Rank())
		b.n, b.layouts = l.place(b.n), append(b.layouts, l)
		b.before = append(b.before, l.srcStroke())
		for _, p := range l.pieces {
			b.after = append(b.after, l.stroke(p))
		}
	}
	b.before[0] = stroke{stretch{0, b.n}, 0, func(pos int) uint64 { return coll.Mix(7, uint64(pos)) }}

	got, want, onGPU, err := executors[b.typ](r, b)
	if err != nil {
		return err
	}
	from, size := 0, b.typ.Size()
	for _, l := range b.layouts {
		if got != nil && !bytes.Equal(got[from*size:l.end()*size], want[from*size:l.end()*size]) {
			r.compare(l, stretch{from, l.end() - from}, got, want, onGPU)
		}
		r.Cases, from = r.Cases+1, l.end()
	}
	return nil
}

// images returns the arena as it is before the calls, and as it should be after.
func (r *runner) images(b *batch) (got, want []byte) {
	got, want = image(&r.got, b.n*b.typ.Size()), image(&r.want, b.n*b.typ.Size())
	paint(got, b.typ, b.before)
	copy(want, got)
	paint(want, b.typ, b.after)
	return got, want
}

var executors = map[elem.Type]func(*runner, *batch) (got, want []byte, onGPU bool, err error){
	elem.Int8: execute[int8], elem.Uint8: execute[uint8], elem.Int32: execute[int32], elem.Uint32: execute[uint32],
	elem.Int64: execute[int64], elem.Uint64: execute[uint64], elem.Float16: execute[allsum.Float16],
	elem.BFloat16: execute[allsum.BFloat16], elem.Float32: execute[float32], elem.Float64: execute[float64],
}

// execute runs a batch, and returns what its arena then holds and should hold. It
// returns neither if the GPU has found them equal.
func execute[T allsum.Elem](r *runner, b *batch) (got, want []byte, onGPU bool, err error) {
	arena := func() []T { return unsafe.Slice((*T)(unsafe.Pointer(&got[0])), b.n) }
	do := func(view func(stretch) allsum.Raw) error {
		var calls []allsum.Call
		for _, l := range b.layouts {
			calls = append(calls, l.calls(view)...)
		}
		return r.g.Do(r.ctx, calls...)
	}
	if r.memory == Slices {
		got, want = r.images(b)
		return got, want, false, do(func(s stretch) allsum.Raw { return allsum.RawOf(arena()[s.off:][:s.n]) })
	}
	array, err := allsum.Alloc[T](r.g, b.n)
	if err != nil {
		return nil, nil, false, err
	}
	defer func() { err = cmp.Or(err, array.Free()) }()
	view := func(s stretch) allsum.Raw { return array.Slice(s.off, s.off+s.n).Raw() }
	var painted bool
	if b.n*b.typ.Size() >= strokeBytes*(len(b.before)+len(b.after)) {
		painted, err = paintDevice(view, b.before)
	}
	if !painted && err == nil {
		got, want = r.images(b)
		err = array.CopyFrom(arena())
	}
	if err == nil {
		err = do(view)
	}
	if err != nil {
		return nil, nil, false, err
	}
	if painted {
		if right, err := rightOnDevice(view, visible(slices.Concat(b.before, b.after))); right || err != nil {
			return nil, nil, true, err
		}
		got, want = r.images(b)
	}
	return got, want, array.Host() == nil, array.CopyTo(arena())
}

// untyped verifies Barrier and the calls that carry messages of unknown length.
func (r *runner) untyped() error {
	message := func(rank int) []byte {
		mem := make([]byte, (rank+1)%3*(rank%16+50))
		fill(mem, elem.Uint8, 0, func(pos int) uint64 { return coll.Mix(uint64(rank), uint64(pos)) })
		return mem
	}
	root := min(1, r.g.Size()-1)
	one, all := message(r.g.Rank()), [][]byte(nil)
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
