//go:build !purego

package shm

//go:noescape
func prefetchToWrite(l *letter)

//go:noescape
func prefetchToRead(l *letter)
