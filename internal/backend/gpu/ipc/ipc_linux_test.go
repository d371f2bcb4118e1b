package ipc

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

// A countingGPU counts what it maps, all at address 1000.
type countingGPU struct {
	driver.GPU
	mapped atomic.Int32
}

func (g *countingGPU) Import(driver.Handle) (uintptr, error) {
	g.mapped.Add(1)
	return 1000, nil
}

func (g *countingGPU) Unmap(uintptr) error {
	g.mapped.Add(-1)
	return nil
}

// A watchdog fails when its context ends.
type watchdog struct {
	coll.Watchdog
	ctx context.Context
}

func (w watchdog) Err() error { return w.ctx.Err() }

func newExporter(t *testing.T) *Exporter {
	t.Helper()
	e, err := NewExporter(func(uintptr) (driver.Handle, error) { return driver.Handle{}, nil })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func newImporter(t *testing.T, gpu driver.GPU, tryIdle func(func()) bool) *Importer {
	im := NewImporter(gpu, tryIdle)
	t.Cleanup(func() {
		im.Stop()
		im.Close()
	})
	return im
}

func neverIdle(func()) bool { return false }

func address(ctx context.Context, im *Importer, from Endpoint, at coll.Location, size int) (uintptr, error) {
	remote, err := im.Connect(from, false)
	if err != nil {
		return 0, err
	}
	return remote.Address(watchdog{ctx: ctx}, at, size)
}

func dial(t *testing.T, e *Exporter) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", e.Endpoint.Socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestExportAndRevoke(t *testing.T) {
	exporter := newExporter(t)
	gpu, idle, tried := new(countingGPU), new(atomic.Bool), make(chan struct{}, 1)
	importer := newImporter(t, gpu, func(f func()) bool {
		if idle.Load() {
			f()
			return true
		}
		select {
		case tried <- struct{}{}:
		default:
		}
		return false
	})
	expect := func(at coll.Location, size int, want uintptr, wantErr string) {
		t.Helper()
		got, err := address(t.Context(), importer, exporter.Endpoint, at, size)
		if got != want || (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
			t.Errorf("%d bytes at %+v are at %d (%v); want %d (%s)", size, at, got, err, want, wantErr)
		}
	}
	first := exporter.Export(64, 10)
	expect(coll.Location{Block: first, Offset: 4}, 6, 1004, "")
	expect(coll.Location{Block: first, Offset: 4}, 7, 0, "outside")

	unmapped := exporter.Revoke(64)
	select {
	case <-unmapped:
		t.Error("the block counts as unmapped while it is in use")
	case <-tried:
	}
	idle.Store(true)
	<-unmapped
	if gpu.mapped.Load() != 0 {
		t.Error("the block counts as unmapped, and is still mapped")
	}
	second := exporter.Export(64, 10) // a new block at the same address
	expect(coll.Location{Block: first}, 1, 0, "freed")
	expect(coll.Location{Block: second}, 1, 1000, "")
}

func TestOnlyTheImportersHangUpMeansUnmapped(t *testing.T) {
	for _, closer := range []string{"importer", "exporter"} {
		exporter, importer := newExporter(t), newImporter(t, new(countingGPU), neverIdle)
		if _, err := address(t.Context(), importer, exporter.Endpoint, coll.Location{Block: exporter.Export(64, 10)}, 1); err != nil {
			t.Fatal(err)
		}
		unmapped := exporter.Revoke(64)
		if closer == "importer" {
			importer.Stop()
			importer.Close()
			<-unmapped
			continue
		}
		exporter.Close()
		select {
		case <-unmapped:
			t.Error("the block counts as unmapped because its exporter closed")
		default:
		}
	}
}

func TestWrongTokenIsRefused(t *testing.T) {
	exporter := newExporter(t)
	block := exporter.Export(64, 10)
	wrong := Endpoint{Socket: exporter.Endpoint.Socket, Token: "wrong"}
	_, err := address(t.Context(), newImporter(t, new(countingGPU), neverIdle), wrong, coll.Location{Block: block}, 1)
	if !errors.Is(err, auth.ErrWrongKey) || !errors.Is(err, coll.ErrPeerLost) {
		t.Errorf("Address = %v, want a wrong key", err)
	}

	// A client without a handshake gets the exporter's challenge, and no response.
	conn := dial(t, exporter)
	if err := wire.NewWriter[request](conn).Write(request{ID: 1, Block: block}); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(conn); len(got) > auth.AnswerSize {
		t.Errorf("the exporter sent %q", got)
	}
}

func TestFrozenExporterDoesNotHangTheImporter(t *testing.T) {
	frozen := Endpoint{Socket: "@allsum-test-" + rand.Text()}
	listener, err := net.Listen("unix", frozen.Socket) // it never accepts
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = address(ctx, newImporter(t, new(countingGPU), neverIdle), frozen, coll.Location{Block: 1}, 1)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Address = %v, want the watchdog's error", err)
	}
}

func TestExporterHangsUpOnAnEndlessMessage(t *testing.T) {
	exporter := newExporter(t)
	conn := dial(t, exporter)
	if err := auth.FromToken(exporter.Endpoint.Token).Connect(conn, nil); err != nil {
		t.Fatal(err)
	}
	if n, err := conn.Write([]byte(`{"ID":"` + strings.Repeat("x", 32<<20))); err == nil {
		t.Errorf("the exporter took all %d bytes", n)
	}
}
