package redact

import (
	"iter"
	"slices"
	"strings"
	"unicode"
)

// A nameTable maps names to numbers, and finds the names with which a text begins.
type nameTable struct {
	numbers map[string]int
	lengths []int // of the names, ascending
}

// onlyLetters reports whether a name has only letters, and so could be an ordinary word.
func onlyLetters(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
}

// foldCase ignores case as DNS does, except in short words: a host called gpu must
// not match the word GPU.
func foldCase(name string) string {
	if len(name) <= 4 && onlyLetters(name) {
		return name
	}
	return strings.ToLower(name)
}

func (l *nameTable) add(name string, n int) {
	if name == "" {
		return
	}
	if l.numbers == nil {
		l.numbers = map[string]int{}
	}
	l.numbers[foldCase(name)] = n
	if i, found := slices.BinarySearch(l.lengths, len(name)); !found {
		l.lengths = slices.Insert(l.lengths, i, len(name))
	}
}

func (l *nameTable) get(name string) (int, bool) {
	n, ok := l.numbers[foldCase(name)]
	return n, ok
}

// prefixes yields the names with which text begins, the longest first.
func (l *nameTable) prefixes(text string) iter.Seq2[string, int] {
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
