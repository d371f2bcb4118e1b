package shm

import (
	"crypto/rand"
	"errors"
	"net"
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
	e := &Endpoint{heap: heap, mappings: mappings{blocks: map[uint64]*mapping{}}}
	defer e.mappings.unmapAll(heap)
	var live uint64
	for i := range 10 * scanAfter {
		base, _ := heap.Reserve(granule)
		mem, err := heap.Map(base, granule)
		if _, peerErr := e.mappings.get(heap, base, granule); err != nil || peerErr != nil {
			t.Fatal(err, peerErr)
		}
		mem[0] = 1
		if i == 0 {
			live = base
		}
		_ = heap.Unmap(base, mem, i > 0)
		e.TrimMappings()
		if len(e.mappings.blocks) > scanAfter+1 || e.mappings.blocks[live] == nil {
			t.Fatalf("after %d blocks, %d are mapped, and the live one is %v", i, len(e.mappings.blocks), e.mappings.blocks[live])
		}
	}
}

// The socket's name is visible to every user, in /proc/net/unix.
func TestMemoryGoesOnlyToHoldersOfTheKey(t *testing.T) {
	key := auth.FromToken(rand.Text())
	first, stop, err := HostHeap(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	defer stop()
	addr := heapAddr(key.Derive(keyPurpose))
	if _, err := fetchHeap(t.Context(), addr, auth.FromToken("")); !errors.Is(err, auth.ErrWrongKey) {
		t.Errorf("with another key, fetchHeap = %v", err)
	}

	conn, err := net.DialUnix("unix", nil, addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	second, _, err := HostHeap(t.Context(), key) // while conn is silent
	if err != nil || second.ID() != first.ID() {
		t.Fatalf("HostHeap = %v, %v", second, err)
	}
	second.Close()
	_, err = conn.Write(make([]byte, 32)) // a challenge and a wrong proof
	for err == nil {
		var control int
		_, control, _, _, err = conn.ReadMsgUnix(make([]byte, 64), make([]byte, unix.CmsgSpace(4)))
		if control > 0 {
			t.Fatal("a wrong proof got the descriptor")
		}
	}
}

// A dropsFirst closes its first connection, as wire.Serve may when too many are pending.
type dropsFirst struct {
	net.Listener
	dropped bool
}

func (l *dropsFirst) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && !l.dropped {
		l.dropped = true
		conn.Close()
	}
	return conn, err
}

func TestRankDialsAgainIfItsConnectionIsDropped(t *testing.T) {
	key := auth.FromToken(rand.Text())
	listener, err := net.ListenUnix("unix", heapAddr(key.Derive(keyPurpose)))
	if err != nil {
		t.Fatal(err)
	}
	first, stop, err := serveHeap(&dropsFirst{Listener: listener}, key.Derive(keyPurpose))
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	defer stop()
	second, _, err := HostHeap(t.Context(), key)
	if err != nil || second.ID() != first.ID() {
		t.Fatalf("HostHeap = %v, %v", second, err)
	}
	second.Close()
}
