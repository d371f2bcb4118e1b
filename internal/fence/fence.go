// Package fence has a store with release ordering, which sync/atomic lacks, and a
// spin lock that is built on it.
package fence

// Release stores a word after everything that was written before it, for a reader
// that loads the word atomically. An atomic store would also hold up later loads,
// which costs a trip to another core whenever that core reads the same cache line.
func Release(word *uint32, value uint32) { release(word, value) }
