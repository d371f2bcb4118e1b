// Package ipc lets ranks that share a GPU use each other's memory through CUDA IPC.
// An [Exporter] hands out handles to a device's blocks, an [Importer] maps them, and a
// [Leader] turns a collective on that memory into tasks for one kernel.
//
// Exporters and importers talk on Unix sockets of their own, apart from the groups'
// traffic, and on their own goroutines. So a rank can free a block at any time, in a
// call or not, and the driver gets it only when no other process maps it.
package ipc

import (
	"fmt"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// maxMessage is the limit on a request or a response, in bytes.
const maxMessage = 64 << 10

// An Endpoint says how to reach an Exporter.
type Endpoint struct {
	Socket string // anyone on the host can see it
	// Token is the secret of the handshake. Only the job's ranks learn it, so the
	// job's own token protects this memory too.
	Token string
}

// A request goes from an importer to an exporter, and asks how to map a block.
type request struct {
	ID    uint64
	Block uint64
	Local bool // both ends are in one process, and need no handle

	// Unmapped asks for nothing, but confirms that a revoked block is unmapped.
	Unmapped bool
}

// A response goes from an exporter to an importer, and answers the request with its ID.
type response struct {
	ID     uint64
	Error  string
	Addr   uintptr // in the exporter's process
	Size   int
	Handle driver.Handle

	// Revoke, if not 0, answers nothing, but names a block that is to be unmapped.
	Revoke uint64
}

// An UnreachableError says that another rank's memory cannot be mapped. It wraps
// coll.ErrPeerLost, since the usual cause is that the rank has died.
type UnreachableError struct{ Reason error }

func (e *UnreachableError) Error() string   { return coll.ErrPeerLost.Error() + ": " + e.Reason.Error() }
func (e *UnreachableError) Unwrap() []error { return []error{coll.ErrPeerLost, e.Reason} }

func unreachable(format string, args ...any) error {
	return &UnreachableError{fmt.Errorf(format, args...)}
}
