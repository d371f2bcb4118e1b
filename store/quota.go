package store

import "sync/atomic"

// guaranteedLen is how many bytes each client may have pending even when the shared
// pool is empty, so that small requests are always served.
const guaranteedLen = 4 << 10

// A quota is one client's part of a server's limit on pending bytes. A nil
// one allows anything. Only the goroutine that reads the client uses it.
type quota struct {
	pool *atomic.Int64 // what is left for all clients
	held int
}

// take reserves n more bytes.
func (q *quota) take(n int) error {
	if q == nil {
		return nil
	}
	q.hold(q.held + n)
	if q.held > guaranteedLen && q.pool.Load() < 0 {
		return tooLarge("a total of pending requests", uint64(MaxPendingLen-q.pool.Load()), MaxPendingLen)
	}
	return nil
}

// hold sets how much is reserved.
func (q *quota) hold(n int) {
	if change := max(q.held, guaranteedLen) - max(n, guaranteedLen); change != 0 {
		q.pool.Add(int64(change))
	}
	q.held = n
}
