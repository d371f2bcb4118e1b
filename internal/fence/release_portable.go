//go:build go1.27 || purego || race || !amd64

package fence

import "sync/atomic"

func release(word *uint32, value uint32) { atomic.StoreUint32(word, value) }
