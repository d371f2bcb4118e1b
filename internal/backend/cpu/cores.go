package cpu

import "math/bits"

// CountCores returns the number of cores in the union of some results of Cores.
func CountCores(sets [][]byte) int {
	var union []byte
	for _, set := range sets {
		union = append(union, make([]byte, max(0, len(set)-len(union)))...)
		for i, b := range set {
			union[i] |= b
		}
	}
	n := 0
	for _, b := range union {
		n += bits.OnesCount8(b)
	}
	return n
}

// Cores returns the cores on which this process may run, one bit for each.
func Cores() []byte {
	var set []byte
	for _, core := range allowedCores() {
		set = append(set, make([]byte, core/8+1-len(set))...)
		set[core/8] |= 1 << (core % 8)
	}
	return set
}
