//go:build !amd64 || race

package fence

import "sync/atomic"

func release(word *uint32, value uint32) { atomic.StoreUint32(word, value) }
