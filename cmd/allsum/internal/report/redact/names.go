package redact

import (
	"iter"
	"slices"
	"strings"
	"unicode"
)

// A lexicon maps names to numbers, and finds them in text.
type lexicon struct {
	numbers map[string]int
	lengths []int // of the names, ascending
}

// wordlike reports whether a name could be a word of a sentence.
func wordlike(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
}

// key ignores case as DNS does, except where a host gpu would then be every GPU.
func key(name string) string {
	if len(name) <= 4 && wordlike(name) {
		return name
	}
	return strings.ToLower(name)
}

func (l *lexicon) add(name string, n int) {
	if name == "" {
		return
	}
	if l.numbers == nil {
		l.numbers = map[string]int{}
	}
	l.numbers[key(name)] = n
	if i, found := slices.BinarySearch(l.lengths, len(name)); !found {
		l.lengths = slices.Insert(l.lengths, i, len(name))
	}
}

func (l *lexicon) get(name string) (int, bool) {
	n, ok := l.numbers[key(name)]
	return n, ok
}

// prefixes yields the names with which text begins, the longest first.
func (l *lexicon) prefixes(text string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, length := range slices.Backward(l.lengths) {
			if length > len(text) {
				continue
			}
			if n, ok := l.get(text[:length]); ok && !yield(text[:length], n) {
				return
			}
		}
	}
}
