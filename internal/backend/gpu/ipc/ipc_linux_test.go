package ipc

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// A mapper is a GPU that counts what it maps, all at address 1000.
type mapper struct {
	driver.GPU
	mapped atomic.Int32
}

func (m *mapper) Import(driver.Handle) (uintptr, error) { m.mapped.Add(1); return 1000, nil }
func (m *mapper) Unmap(uintptr) error                   { m.mapped.Add(-1); return nil }

type watch struct {
	coll.Watchdog
	ctx context.Context
}

func (w watch) Err() error { return w.ctx.Err() }

func TestLoan(t *testing.T) {
	lender, err := NewExporter(func(uintptr) (driver.Handle, error) { return driver.Handle{}, nil })
	if err != nil {
		t.Fatal(err)
	}
	defer lender.Close()
	gpu, idle, asked := new(mapper), new(atomic.Bool), make(chan struct{}, 1)
	borrower := NewImporter(gpu, func(f func()) bool {
		if idle.Load() {
			f()
			return true
		}
		select {
		case asked <- struct{}{}:
		default:
		}
		return false
	})
	defer borrower.Close()
	defer borrower.Stop()
	expect := func(name string, p coll.Location, size int, want uintptr, trouble string) {
		t.Helper()
		owner, err := borrower.Connect(name, false)
		if err != nil {
			t.Fatal(err)
		}
		got, err := owner.Address(watch{ctx: t.Context()}, p, size)
		if got != want || (err == nil) != (trouble == "") || err != nil && !strings.Contains(err.Error(), trouble) {
			t.Errorf("%d bytes at %+v are at %d (%v); want %d (%s)", size, p, got, err, want, trouble)
		}
	}
	first := lender.Export(64, 10)
	expect(lender.Name+"x", coll.Location{Block: first}, 1, 0, "password")
	expect(lender.Name, coll.Location{Block: first, Offset: 4}, 6, 1004, "")
	expect(lender.Name, coll.Location{Block: first, Offset: 4}, 7, 0, "outside")

	back := lender.Revoke(64)
	select {
	case <-back:
		t.Error("the block came back while it was in use")
	case <-asked:
	}
	idle.Store(true)
	if <-back; gpu.mapped.Load() != 0 {
		t.Error("the block came back, and is still mapped")
	}
	second := lender.Export(64, 10) // a new block at the same address
	expect(lender.Name, coll.Location{Block: first}, 1, 0, "freed")
	expect(lender.Name, coll.Location{Block: second}, 1, 1000, "")
}

func TestLenderHangsUpOnAnEndlessMessage(t *testing.T) {
	lender, err := NewExporter(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer lender.Close()
	socket, _, _ := strings.Cut(lender.Name, " ")
	conn, err := net.Dial("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if n, err := conn.Write([]byte(`{"Pass":"` + strings.Repeat("x", 32<<20))); err == nil {
		t.Errorf("the lender took all %d bytes", n)
	}
}
