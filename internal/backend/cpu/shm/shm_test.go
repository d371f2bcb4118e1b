package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func endpoints(t *testing.T, members int) (*GoHeap, []*Endpoint) {
	heap, all := NewGoHeap(), make([]*Endpoint, members)
	base, _ := heap.Reserve(RegionSize(members))
	for m := range all {
		e, err := Open(heap, base, m, members)
		if err != nil {
			t.Fatal(err)
		}
		all[m] = e
	}
	return heap, all
}

func TestSectionIsBounded(t *testing.T) {
	for members := 2; members <= 2048; members++ {
		if section := layoutFor(members).section; section > 8<<20 {
			t.Fatalf("with %d members, a section has %d bytes", members, section)
		}
	}
}

// Readers lag by different amounts, so the ring fills and wraps under them. The
// counters start just short of wrapping.
func TestBodiesSurviveUntilAllHaveConsumedThem(t *testing.T) {
	_, all := endpoints(t, 3)
	const start = 1<<32 - 100
	for m := 1; m < 3; m++ {
		out, in := all[0].Peer(m), all[m].Peer(0)
		out.sent, out.consumed = start, start
		out.outCounters.consumed, in.received = start, start
		for i := range in.in {
			in.in[i].seq = start
		}
	}
	rng := rand.New(rand.NewPCG(5, 6))
	var bodies [][]byte
	var read [3]int
	readOne := func(m int) {
		in := all[m].Peer(0)
		if !in.Ready() {
			return
		}
		digest, body, err := in.Peek()
		if err != nil || int(digest) != read[m] || !bytes.Equal(body, bodies[read[m]]) {
			t.Fatalf("member %d, message %d: got message %d of %d bytes, %v", m, read[m], digest, len(body), err)
		}
		read[m]++
		in.Release()
	}
	full := 0
	for n := range 3000 {
		bodies = append(bodies, bytes.Repeat([]byte{byte(n)}, rng.IntN([]int{100, 5000, 200_000}[n/100%3])))
		for m := 1; m < 3; m++ {
			for !all[0].Peer(m).Send(uint64(n), bodies[n], m == 2) {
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
		t.Errorf("read %v messages; the sender had to wait %d times", read, full)
	}
}

func TestZeroCopySendOfFailedPeerIsNotTrusted(t *testing.T) {
	heap, all := endpoints(t, 2)
	base, _ := heap.Reserve(64)
	block, _ := heap.Map(base, 64)
	copy(block[8:], "body")
	out, in := all[0].Peer(1), all[1].Peer(0)
	for _, failed := range []bool{false, true} {
		out.SendZeroCopy(1, BlockRef{base, 64, 8}, 4)
		if _, body, err := in.Peek(); string(body) != "body" || err != nil || out.Consumed() {
			t.Fatalf("Peek = %q, %v; consumed %v", body, err, out.Consumed())
		}
		if failed {
			all[0].Fail()
		}
		if intact := in.Release(); intact == failed || !out.Consumed() {
			t.Errorf("failed %v: intact %v, consumed %v", failed, intact, out.Consumed())
		}
	}
	out.SendZeroCopy(1, BlockRef{base, 64, 62}, 4)
	if _, _, err := in.Peek(); err == nil {
		t.Error("a body that ends beyond its block was accepted")
	}
}

func TestOnlyTheAwaitedPeerWakes(t *testing.T) {
	_, all := endpoints(t, 3)
	all[0].Peer(2).Ready()
	all[0].Arm()
	for m, want := range map[int]bool{1: true, 2: false} {
		all[0].Arm()
		all[m].Peer(0).Send(0, nil, false)
		if all[0].Armed() != want {
			t.Errorf("after a message from member %d, still asleep: %v", m, !want)
		}
	}
}

func TestSmallBodiesStayInTheSmallRingWhileItHasRoom(t *testing.T) {
	_, all := endpoints(t, 2)
	out, in := all[0].Peer(1), all[1].Peer(0)
	body := make([]byte, maxSmallBody)
	const fit = smallRingSize / maxSmallBody
	for range 10 * fit {
		out.Send(0, body, false)
		in.Release()
	}
	if all[0].largeRing.head != 0 {
		t.Error("the large ring was used although the reader kept up")
	}
	for n := range 2 * fit {
		body[0] = byte(n)
		if !out.Send(0, body, false) {
			t.Fatalf("no room for message %d, which the large ring could hold", n)
		}
	}
	for n := range 2 * fit {
		if got := in.Expect(0, len(body), false); got == nil || *(*byte)(got) != byte(n) {
			t.Fatalf("message %d is lost", n)
		}
		in.Release()
	}
}

func TestExpectLeavesAllThatIsUnusualToPeek(t *testing.T) {
	heap, all := endpoints(t, 2)
	base, _ := heap.Reserve(64)
	out, in := all[0].Peer(1), all[1].Peer(0)
	if in.Expect(0, 0, true) != nil {
		t.Error("it took a message that was never sent")
	}
	out.SendInline(7, []byte("8 bytes."))
	if in.Expect(6, 8, false) != nil || in.Expect(7, 4, false) != nil {
		t.Error("it took a message with another digest or size")
	}
	if got := in.Expect(7, 8, false); got == nil || *(*[8]byte)(got) != [8]byte([]byte("8 bytes.")) {
		t.Error("it did not return the right message")
	}
	in.Release()
	out.SendZeroCopy(7, BlockRef{base, 64, 0}, 8)
	if in.Expect(7, 8, false) != nil {
		t.Error("it took a zero-copy send, whose sender may have failed")
	}
}

func TestCopyIsTriedNowAndThenUnlessItIsKnownToBeFaster(t *testing.T) {
	_, all := endpoints(t, 2)
	copies := func(size int) (n int) {
		for range 320 {
			if all[0].CopyIsFaster(size) {
				n++
			}
		}
		return n
	}
	c := &all[0].largeRing.copier
	c.ordinary, c.nonTemporal = 0.05, 0.1
	if n := copies(1 << 20); n != 10 {
		t.Errorf("with a shared cache, %d of 320 bodies are copied", n)
	}
	c.ordinary = 0.2
	if long, short := copies(1<<20), copies(4<<10); long != 320 || short != 0 {
		t.Errorf("without a shared cache, %d long and %d short bodies of 320 are copied", long, short)
	}
}
