package shm

import (
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/wire/auth"
)

// fileHeaps returns two ranks' handles of one heap.
func fileHeaps(t *testing.T) (first, second *fileHeap) {
	first, err := newFileHeap()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { first.Close() })
	fd, err := unix.FcntlInt(uintptr(first.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		second, err = openFileHeap(fd)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { second.Close() })
	return first, second
}

func reserveAndMap(t *testing.T, heap Heap, size int) (base uint64, mem []byte) {
	t.Helper()
	base, err := heap.Reserve(size)
	if err == nil {
		mem, err = heap.Map(base, size)
	}
	if err != nil {
		t.Fatal(err)
	}
	return base, mem
}

func TestPeerSeesRangesAcrossWindows(t *testing.T) {
	owner, peer := fileHeaps(t)
	for _, size := range []int{1, MaxView, 40 << 20, MaxView, 3*windowStep + 1, 1} {
		base, mem := reserveAndMap(t, owner, size)
		for off := 0; off < size; off += MaxView - granule {
			n := min(MaxView, size-off)
			mem[off], mem[off+n-1] = 7, 7
			if view, err := peer.View(base, off, n); err != nil || view[0] != 7 || view[n-1] != 7 {
				t.Fatalf("%d bytes at %d of %d: %v", n, off, size, err)
			}
		}
		if _, err := peer.View(base, size, 1); err == nil {
			t.Error("a view ends beyond the file")
		}
		if err := owner.Unmap(base, mem, false); err != nil || len(owner.mapper.windows) != 1 {
			t.Errorf("Unmap = %v, and leaves %d windows", err, len(owner.mapper.windows))
		}
	}
}

// The receiver is stopped, and goes on only after the sender has given up, closed
// the group, freed its Array, and filled other allocations.
func TestLateReaderOfAReusedRangeIsTold(t *testing.T) {
	first, second := fileHeaps(t)
	region, err := first.Reserve(RegionSize(2))
	sender, senderErr := Open(first, region, 0, 2)
	receiver, receiverErr := Open(second, region, 1, 2)
	if err := errors.Join(err, senderErr, receiverErr); err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	base, mem := reserveAndMap(t, first, granule)
	mem[0] = 1
	sender.Peer(1).SendZeroCopy(1, BlockRef{base, granule, 0}, granule)
	sender.Fail()
	if err := errors.Join(sender.Close(), first.Unmap(base, mem, true)); err != nil {
		t.Fatal(err)
	}
	again, mem := reserveAndMap(t, first, granule)
	defer first.Unmap(again, mem, true) //nolint:errcheck // it is only a clean-up
	if again != base || slices.Max(mem) != 0 {
		t.Errorf("the next range is at %d, not %d, or is not zero", again, base)
	}
	in := receiver.Peer(0)
	if _, _, err := in.Peek(); !in.Ready() || err != nil || in.Release() {
		t.Errorf("the message was lost or trusted (%v)", err)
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
