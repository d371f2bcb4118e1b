//go:build !go1.27 && !purego && !race

package fence

// This processor keeps stores in order. Go does not promise that its compiler
// does too, so this file is built only for the Go release that was tested.
func release(word *uint32, value uint32) { *word = value }
