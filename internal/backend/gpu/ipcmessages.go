package gpu

import (
	"sync"

	"github.com/allsum-go/allsum/internal/coll"
)

// ipcMessages is the coll.MessageMover of an ipcBackend: the receiver of a message copies it from
// the sender's buffer. It has a stream of its own, so that messages and collectives do not wait for each other.
type ipcMessages struct {
	backend *ipcBackend // only what never changes is read

	mu     sync.Mutex
	worker *ipcWorker // nil until needed
	err    error      // after one, the stream is not used again
}

func (m *ipcMessages) Locate(src *coll.Buf) coll.Location { return m.backend.locate(src) }

func (m *ipcMessages) AwaitKernels(w coll.Watchdog) error {
	return m.use(func(k *ipcWorker) error { return k.awaitKernels(w) })
}

func (m *ipcMessages) Receive(w coll.Watchdog, dst *coll.Buf, from int, at coll.Location) error {
	return m.use(func(k *ipcWorker) error {
		if dst.Len == 0 {
			return nil
		}
		return k.launchAndWait(w, func() (bool, error) {
			src, err := k.address(from, at, dst.Size())
			if err == nil {
				err = k.orderAfterKernels() // they may still use dst
			}
			if err != nil {
				return false, err
			}
			return true, k.dev.GPU.Copy(dst.Addr(), src, dst.Size(), k.stream)
		})
	})
}

func (m *ipcMessages) use(f func(*ipcWorker) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backend.used.Store(true)
	if m.err == nil && m.worker == nil {
		m.worker, m.err = m.newWorker()
	}
	if m.err != nil {
		return m.err
	}
	m.err = f(m.worker)
	if m.err != nil { // the caller gets its buffer back now, so a copy on the stream must end first
		m.worker.abortGPU()
		m.worker = nil
	}
	return m.err
}

func (m *ipcMessages) newWorker() (*ipcWorker, error) {
	k := new(ipcWorker)
	for i := range m.backend.peers {
		p := &m.backend.peers[i]
		k.peers = append(k.peers, ipcPeer{exporter: p.exporter, local: p.local})
	}
	if err := k.attach(m.backend.dev, &coll.GroupInfo{}, nil); err != nil {
		return nil, err
	}
	return k, nil
}

// takeWorker ends all use of the worker, and returns it if there is one.
func (m *ipcMessages) takeWorker() *ipcWorker {
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.worker
	m.worker, m.err = nil, coll.ErrClosed
	return k
}

func (m *ipcMessages) close() error {
	if k := m.takeWorker(); k != nil {
		return k.detach()
	}
	return nil
}

func (m *ipcMessages) abort() {
	if k := m.takeWorker(); k != nil {
		k.abortGPU()
	}
}
