// Package fence has the one memory ordering that sync/atomic lacks.
package fence

// Release stores a word after everything written before it, for a reader that
// loads it atomically. Unlike an atomic store it does not hold up later loads,
// which costs a trip to another core whenever that is reading the same line.
func Release(word *uint32, value uint32) { release(word, value) }
