package mesh

import "time"

// Watch has [Endpoint.Stalls] look at a data connection to a peer, by its descriptor.
func (e *Endpoint) Watch(fd, peer int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watched[fd] = peer
}

// Unwatch undoes Watch. Call it before the descriptor is closed.
func (e *Endpoint) Unwatch(fd int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.watched, fd)
}

// Stalls returns the peers whose hosts do not acknowledge the packets of a data connection,
// and for how long at least that has been so. A peer that is only slow to read is not among them.
func (e *Endpoint) Stalls() map[int]time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	stalls := map[int]time.Duration{}
	for fd, peer := range e.watched {
		if d := unacknowledgedFor(fd); d > stalls[peer] {
			stalls[peer] = d
		}
	}
	return stalls
}
