package lists

import (
	"fmt"
	"strconv"
	"strings"
)

// Fold writes numbers in ascending order with runs folded: "0-3,5,7,8".
func Fold(numbers []int) string { return fold(numbers, 0) }

func fold(numbers []int, width int) string {
	padded := func(n int) string { return fmt.Sprintf("%0*d", width, n) }
	sorted := Distinct(numbers)
	var parts []string
	for i := 0; i < len(sorted); i++ {
		first := i
		for i+1 < len(sorted) && sorted[i+1] == sorted[i]+1 {
			i++
		}
		text := padded(sorted[first])
		switch i - first {
		case 0:
		case 1:
			text += "," + padded(sorted[i])
		default:
			text += "-" + padded(sorted[i])
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ",")
}

// Unfold undoes Fold. It returns at most limit numbers, and none above it. It skips the
// "..." of a list that was shortened.
func Unfold(list string, limit int) (numbers []int) {
	for run := range strings.SplitSeq(list, ",") {
		from, to, isRun := strings.Cut(run, "-")
		if !isRun {
			to = from
		}
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to) // too many digits give the largest int
		for n := first; err == nil && n <= min(last, limit) && len(numbers) < limit; n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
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

// RanksOn names a set of ranks with their hosts, if those are known: "ranks 4-7 on b".
func RanksOn(ranks []int, hosts []string) string {
	switch {
	case len(hosts) == 0:
		return Ranks(ranks)
	case len(hosts) > 4:
		return fmt.Sprintf("%s on %d hosts", Ranks(ranks), len(hosts))
	}
	return Ranks(ranks) + " on " + strings.Join(hosts, ", ")
}

// Names writes host names with numbered runs folded: "a, gpu[08-11]".
func Names(names []string) string {
	type family struct {
		stem  string
		width int // of the numbers; 0 if there are none
	}
	var order []family
	numbers := map[family][]int{}
	for _, name := range names {
		stem := strings.TrimRight(name, "0123456789")
		n, err := strconv.Atoi(name[len(stem):])
		f := family{stem, len(name) - len(stem)}
		if err != nil {
			f = family{stem: name}
		}
		if numbers[f] == nil {
			order = append(order, f)
		}
		numbers[f] = append(numbers[f], n)
	}
	parts := make([]string, len(order))
	for i, f := range order {
		switch text := fold(numbers[f], f.width); {
		case f.width == 0:
			parts[i] = f.stem
		case len(text) == f.width:
			parts[i] = f.stem + text
		default:
			parts[i] = f.stem + "[" + text + "]"
		}
	}
	return strings.Join(parts, ", ")
}
