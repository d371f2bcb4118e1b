package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

func TestFreedBlocksAreUnmappedSoon(t *testing.T) {
	heap, err := newFileHeap()
	if err != nil {
		t.Fatal(err)
	}
	defer heap.Close()
	p := &Port{heap: heap, loans: loans{blocks: map[uint64]*borrowed{}}}
	defer p.loans.sweep(heap, true)
	var live uint64
	for i := range 10 * lookAfter {
		base, _ := heap.Reserve(granule)
		mem, err := heap.Map(base, granule)
		if _, lendErr := p.loans.borrow(heap, base, granule); err != nil || lendErr != nil {
			t.Fatal(err, lendErr)
		}
		if mem[0] = 1; i == 0 {
			live = base
		}
		_ = heap.Unmap(base, mem, i > 0)
		if p.Tidy(); len(p.loans.blocks) > lookAfter+1 || p.loans.blocks[live] == nil {
			t.Fatalf("after %d blocks, %d are mapped, and the live one is %v", i, len(p.loans.blocks), p.loans.blocks[live])
		}
	}
}

// The socket's name is there for all to see, in /proc/net/unix.
func TestMemoryGoesOnlyToHoldersOfTheKey(t *testing.T) {
	key := auth.FromToken(rand.Text())
	first, stop, err := HostHeap(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	defer stop()
	addr := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@allsum-%d-%x", os.Geteuid(), key.ID())}
	if _, err := fetch(t.Context(), addr, auth.FromToken("")); !errors.Is(err, auth.ErrWrongKey) {
		t.Errorf("with another key, fetch = %v", err)
	}

	conn, err := net.DialUnix("unix", nil, addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	second, _, err := HostHeap(t.Context(), key) // while that one says nothing
	if err != nil || second.ID() != first.ID() {
		t.Fatalf("Meet = %v, %v", second, err)
	}
	second.Close()
	_, err = conn.Write(make([]byte, auth.AnswerSize))
	for control := 0; err == nil; {
		if _, control, _, _, err = conn.ReadMsgUnix(make([]byte, 64), make([]byte, unix.CmsgSpace(4))); control > 0 {
			t.Fatal("a wrong proof got the descriptor")
		}
	}
}
