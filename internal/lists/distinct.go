package lists

import (
	"cmp"
	"slices"
)

// Distinct returns the items of a list in ascending order, each once.
func Distinct[T cmp.Ordered](s []T) []T { return slices.Compact(slices.Sorted(slices.Values(s))) }
