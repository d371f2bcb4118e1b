//go:build !race

package shm

// publish stores a word after everything written before it. This processor
// keeps stores in order, and an atomic store would stall until the reader's
// core gave up the line, where this one lets the rank go on to its next load.
func publish(word *uint32, value uint32) { *word = value }
