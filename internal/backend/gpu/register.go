package gpu

import (
	"errors"

	"github.com/allsum-go/allsum/internal/coll"
)

// A registration is memory that a communicator can use without a copy.
type registration struct{ addr, handle uintptr }

// Alloc returns zeroed memory from NCCL's allocator, registered with the communicator.
func (s *Stream) Alloc(size int) (*coll.Block, error) {
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := s.usable(); err != nil {
		return nil, err
	}
	var r registration
	var err error
	r.addr, err = s.dev.alloc(s.dev.Lib, size)
	if err == nil && size > 0 {
		err = s.dev.runBound(func() (err error) {
			r.handle, err = s.comm.Register(r.addr, size)
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.dev.Free(r.addr))
	}
	free := func() error { return s.free(r) }
	return &coll.Block{Size: size, Device: s.dev, Addr: r.addr, ForStreams: true, Free: free}, nil
}

// free never waits: memory that the stream may still use is freed at its next wait.
func (s *Stream) free(r registration) error {
	s.freedMu.Lock()
	s.freed = append(s.freed, r)
	s.freedMu.Unlock()
	if !s.busy.TryLock() {
		return nil
	}
	defer s.busy.Unlock()
	if s.blocksFrees && !s.detached {
		return nil
	}
	return s.releaseFreed()
}

// releaseFreed deregisters and frees the memory that the user has freed.
func (s *Stream) releaseFreed() (err error) {
	s.freedMu.Lock()
	freed := s.freed
	s.freed = nil
	s.freedMu.Unlock()
	for _, r := range freed {
		if s.usable() == nil && r.handle != 0 {
			err = errors.Join(err, s.dev.runBound(func() error { return s.comm.Deregister(r.handle) }))
		}
		err = errors.Join(err, s.dev.Free(r.addr))
	}
	return err
}
