// Package ranges writes sets of ranks compactly, for people.
package ranges

import (
	"slices"
	"strconv"
	"strings"
)

// Fold writes numbers in ascending order with runs folded: "0-3,5,7,8".
func Fold(numbers []int) string {
	sorted := slices.Compact(slices.Sorted(slices.Values(numbers)))
	var parts []string
	for i := 0; i < len(sorted); i++ {
		first := i
		for i+1 < len(sorted) && sorted[i+1] == sorted[i]+1 {
			i++
		}
		text := strconv.Itoa(sorted[first])
		switch i - first {
		case 0:
		case 1:
			text += "," + strconv.Itoa(sorted[i])
		default:
			text += "-" + strconv.Itoa(sorted[i])
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ",")
}

// Ranks names a set of ranks: "rank 2", "ranks 0-3,5" or "no rank".
func Ranks(ranks []int) string {
	switch text := Fold(ranks); {
	case text == "":
		return "no rank"
	case strings.ContainsAny(text[1:], ",-"):
		return "ranks " + text
	default:
		return "rank " + text
	}
}
