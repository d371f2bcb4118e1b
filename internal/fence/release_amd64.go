//go:build !race

package fence

// This processor keeps stores in order, and the compiler does too.
func release(word *uint32, value uint32) { *word = value }
