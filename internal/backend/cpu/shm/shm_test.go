package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func ports(t *testing.T, members int) (*GoHeap, []*Port) {
	heap, all := NewGoHeap(), make([]*Port, members)
	base, _ := heap.Reserve(RegionSize(members))
	for m := range all {
		var err error
		if all[m], err = Open(heap, base, m, members); err != nil {
			t.Fatal(err)
		}
	}
	return heap, all
}

func TestHomeIsBounded(t *testing.T) {
	for members := 2; members <= 2048; members++ {
		if home := layoutFor(members).home; home > 7200<<10 {
			t.Fatalf("with %d members, a home has %d bytes", members, home)
		}
	}
}

// Readers lag by different amounts, so the ring fills and wraps under them. The
// counters start just short of wrapping.
func TestBodiesSurviveUntilAllHaveRead(t *testing.T) {
	_, all := ports(t, 3)
	const start = 1<<32 - 100
	for m := 1; m < 3; m++ {
		out, in := all[0].Peer(m), all[m].Peer(0)
		out.posted, out.readSeen, out.outDesk.read, in.taken = start, start, start, start
		for i := range in.in {
			in.in[i].stamp = start
		}
	}
	rng := rand.New(rand.NewPCG(5, 6))
	var bodies [][]byte
	var read [3]int
	readOne := func(m int) {
		in := all[m].Peer(0)
		if ready := in.Ready(); !ready {
			return
		}
		tag, body, err := in.Peek()
		if err != nil || int(tag) != read[m] || !bytes.Equal(body, bodies[read[m]]) {
			t.Fatalf("member %d, letter %d: got letter %d of %d bytes, %v", m, read[m], tag, len(body), err)
		}
		read[m]++
		in.Release()
	}
	full := 0
	for n := range 3000 {
		bodies = append(bodies, bytes.Repeat([]byte{byte(n)}, rng.IntN([]int{100, 5000, 200_000}[n/100%3])))
		for m := 1; m < 3; m++ {
			for !all[0].Peer(m).Post(uint64(n), bodies[n], m == 2) {
				full++
				readOne(1 + rng.IntN(2))
			}
			readOne(1)
		}
	}
	for range 3000 {
		readOne(1)
		readOne(2)
	}
	if read != [3]int{0, 3000, 3000} || full == 0 {
		t.Errorf("read %v letters; the sender had to wait %d times", read, full)
	}
}

func TestLoanOfFailedPeerIsNotTrusted(t *testing.T) {
	heap, all := ports(t, 2)
	base, _ := heap.Reserve(64)
	block, _ := heap.Map(base, 64)
	copy(block[8:], "lent")
	out, in := all[0].Peer(1), all[1].Peer(0)
	for _, failed := range []bool{false, true} {
		out.Lend(1, Loan{base, 64, 8}, 4)
		if _, body, err := in.Peek(); string(body) != "lent" || err != nil || out.Repaid() {
			t.Fatalf("Peek = %q, %v; repaid %v", body, err, out.Repaid())
		}
		if failed {
			all[0].Fail()
		}
		if intact := in.Release(); intact == failed || !out.Repaid() {
			t.Errorf("failed %v: intact %v, repaid %v", failed, intact, out.Repaid())
		}
	}
	out.Lend(1, Loan{base, 64, 62}, 4)
	if _, _, err := in.Peek(); err == nil {
		t.Error("a loan that ends beyond its block was accepted")
	}
}

func TestOnlyTheAwaitedPeerRings(t *testing.T) {
	_, all := ports(t, 3)
	all[0].Peer(2).Ready()
	all[0].Arm()
	for m, want := range map[int]bool{1: true, 2: false} {
		all[0].Arm()
		if all[m].Peer(0).Post(0, nil, false); all[0].Armed() != want {
			t.Errorf("after a letter from member %d, still asleep: %v", m, !want)
		}
	}
}

// sizedHeap maps without memory behind it, and counts.
type sizedHeap struct {
	Heap
	mem          []byte
	mapped, maps int
}

func (h *sizedHeap) Map(_ uint64, size int) ([]byte, error) {
	h.mapped, h.maps = h.mapped+size, h.maps+1
	return h.mem[:size], nil
}

func (*sizedHeap) Vacant(uint64, int) bool { return false }

func (h *sizedHeap) Unmap(_ uint64, mem []byte, _ bool) error {
	h.mapped -= len(mem)
	return nil
}

func TestBlocksOutOfUseAreUnmapped(t *testing.T) {
	_, all := ports(t, 2)
	heap := &sizedHeap{mem: make([]byte, 32<<20)}
	p := all[0]
	p.heap = heap
	const rounds, steady = 1000, 1 << 40
	for base := range uint64(rounds) {
		_, _ = p.loans.borrow(heap, base, len(heap.mem))
		_, _ = p.loans.borrow(heap, steady, len(heap.mem))
		if p.Tidy(); heap.mapped > 3*sweepAfter {
			t.Fatalf("%d bytes are mapped after %d blocks", heap.mapped, base)
		}
	}
	if heap.maps != rounds+1 {
		t.Errorf("the block in steady use was mapped %d times", heap.maps-rounds)
	}
}
