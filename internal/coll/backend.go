package coll

import (
	"errors"
	"log/slog"
)

// The kinds of failure. Package allsum exports and documents them.
var (
	ErrMismatch = errors.New("ranks disagree")
	ErrPeerLost = errors.New("peer lost")
	ErrTimeout  = errors.New("timed out")
	ErrAborted  = errors.New("aborted")
	ErrClosed   = errors.New("group closed")
	ErrConfig   = errors.New("bad configuration")
	ErrArgument = errors.New("bad argument")
	// ErrUnavailable is exported by package gpu.
	ErrUnavailable = errors.New("no usable GPU")
)

// Errors of NCCL match these, besides any kind above.
var (
	ErrNCCL       = errors.New("NCCL failed")
	ErrNCCLRemote = errors.New("NCCL lost a peer") // often because that one failed first
)

// A Backend moves the data of one group. One goroutine at a time uses it,
// except for Transports.
//
// A backend reports what it saw and blames nobody: the ranks' monitors agree on the
// culprit. An error that wraps ErrPeerLost or ErrMismatch says that the fault may
// lie with another rank. Any other error counts as this rank's own.
type Backend interface {
	// Run carries out prepared calls: the collectives in order, and the sends
	// and receives at the same time. Once it returns, nothing touches their
	// host memory. After an error the group calls only Abort.
	Run(w Watchdog, calls []Call) error
	// Transports names what has carried data so far, such as "shm" and "tcp".
	Transports() []string
	// Close waits until the peers have what was sent to them, and then frees
	// everything. After an error the group calls Abort.
	Close(w Watchdog) error
	// Abort frees everything without waiting for any peer. It can be repeated.
	Abort()
}

// A Watchdog tells a waiting backend when to give up. It owns the deadline, so a
// backend needs no timer: it calls Err at least every 50 ms.
type Watchdog interface {
	// Err returns nil while the wait may go on. The backend returns any other
	// value as it is.
	Err() error
	// Next records that the collective with this Digest begins, with a timeout of
	// its own, and that those before it are over. The first of a Run needs no Next.
	Next(digest uint64)
}

// A PeerError is an error on the link to one rank.
type PeerError struct {
	Peer int   // in the group's numbering
	Err  error // wraps ErrPeerLost or ErrMismatch
}

// WithPeer names the peer in an error that may be the peer's fault.
func WithPeer(peer int, err error) error {
	if errors.Is(err, ErrPeerLost) || errors.Is(err, ErrMismatch) {
		return &PeerError{Peer: peer, Err: err}
	}
	return err
}

func (e *PeerError) Error() string { return e.Err.Error() }
func (e *PeerError) Unwrap() error { return e.Err }

// A Device is a GPU. Its methods are safe from any goroutine, and ordered with
// calls on the device's default stream.
type Device interface {
	// Alloc returns the address of size zeroed bytes. Size may be 0.
	Alloc(size int) (uintptr, error)
	// Free releases what Alloc returned.
	Free(addr uintptr) error
	// Upload and Download copy, and are done with the slice when they return.
	Upload(dst uintptr, src []byte) error
	Download(dst []byte, src uintptr) error
	// Fill repeats a pattern over size bytes, and Holds verifies that. Without the
	// kernels for it, they fail with errors.ErrUnsupported.
	Fill(dst uintptr, size int, pattern []byte) error
	Holds(src uintptr, size int, pattern []byte) (bool, error)
	// Connect returns a backend for calls on this device and on the host. All
	// ranks of the group call it together. If it fails, the caller aborts group.Host.
	Connect(w Watchdog, group GroupInfo) (Backend, error)
}

// A GroupInfo is a group as Device.Connect sees it.
type GroupInfo struct {
	Rank, Size int
	Hosts      []int        // each rank's host, numbered from 0
	Interface  string       // the network interface that the user asked for, if any
	Loopback   bool         // the job is known to be on one host
	Logger     *slog.Logger // never nil

	// Host is the group's CPU backend, which the new backend takes over: it
	// passes on every call, in order, and Close and Abort too. Host carries out the
	// calls on host memory, and for a call on a GPU only compares signatures. In
	// such a call's place it may be given another with the same Digest.
	Host Backend
	// AllGather gathers one message from each rank. It works only within Connect.
	AllGather func(mine []byte) ([][]byte, error)
	// SetMovers gives Host its movers. It is nil unless all ranks share memory.
	SetMovers func(Mover, MessageMover)

	// ShareNCCLID is set only if the other ranks are PyTorch's; then Hosts, Host and
	// the other functions are not. Rank 0 gives it NCCL's unique id, and the others nil.
	// It returns the id on all.
	ShareNCCLID func(id []byte) ([]byte, error)

	// Verdict returns the job's verdict, if there is one. Fail ends the job because of
	// an error outside of any call. Both are safe from any goroutine.
	Verdict func() error
	Fail    func(error)
}
