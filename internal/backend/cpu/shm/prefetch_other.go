//go:build !amd64 || purego

package shm

func prefetchToWrite(*slot) {}

func prefetchToRead(*slot) {}
