package store

import "sync/atomic"

// ownLen is what each client may have pending however much the others have, so
// that small requests are always served.
const ownLen = 4 << 10

// An allowance is one client's part of a server's limit on pending bytes. A nil
// one allows anything. Only the goroutine that reads the client uses it.
type allowance struct {
	pool *atomic.Int64 // what is left for all clients
	held int
}

// take reserves n more bytes.
func (a *allowance) take(n int) error {
	if a == nil {
		return nil
	}
	a.hold(a.held + n)
	if a.held > ownLen && a.pool.Load() < 0 {
		return tooLarge("a total of pending requests", uint64(MaxPendingLen-a.pool.Load()), MaxPendingLen)
	}
	return nil
}

// hold sets how much is reserved.
func (a *allowance) hold(n int) {
	if change := max(a.held, ownLen) - max(n, ownLen); change != 0 {
		a.pool.Add(int64(change))
	}
	a.held = n
}
