//go:build !amd64 || purego

package shm

func prefetchToWrite(*letter) {}

func prefetchToRead(*letter) {}
