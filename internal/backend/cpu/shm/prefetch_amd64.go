//go:build !purego

package shm

//go:noescape
func prefetchToWrite(s *slot)

//go:noescape
func prefetchToRead(s *slot)
