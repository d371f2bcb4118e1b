package redact

import (
	"iter"
	"regexp"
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

// A host can have a name that is also an English word, such as a, gpu or master. What
// follows tells the name from the word, by the words around it.

var (
	determiners = strings.Fields("the a an each every any no its this their another")
	// afterNames are words that can follow a name, and never follow the article "a".
	afterNames = strings.Fields("and or but nor to from on in at by as over with than via through for if when while then too alone only " +
		"also still itself never both did do can cannot could will would may must had have are were fell got gave left lost sent took saw " +
		"died failed chose differ send receive reach use share get until")
	nextWord = regexp.MustCompile(`^ ([\pL\d]+|[-/"` + "`" + `])`)
)

// isCommonWord reports whether a word, in a place where a host's name could be, is
// only a number or an ordinary part of the sentence.
func isCommonWord(word string) bool {
	others := []string{"host", "hosts", "all", "both", "one", "other", "which", "who", "whose", "so", "not", "last", "alive", "GPU"}
	isNumber := strings.Trim(word, "0123456789.") == ""
	return word != "a" && (isNumber || slices.Contains(slices.Concat(determiners, afterNames, others), word))
}

// isName reports whether a known name, with this text before and after it, means that
// host or user.
func isName(before, name, after string) bool {
	if beginsWord(after) {
		return false
	}
	if !onlyLetters(name) {
		// A name that is only digits counts if it is the whole text, or follows "host".
		isNumber := strings.Trim(name, "0123456789") == ""
		return !isNumber || before == "" && after == "" || strings.HasSuffix(before, "host ")
	}
	// The name may be a later part of a longer token, such as --master-addr.
	token := before[strings.LastIndexFunc(before, func(c rune) bool { return !inWord(c) && c != '-' && c != '_' })+1:]
	joined := token != "" || len(after) > 1 && strings.ContainsRune("-_", rune(after[0]))
	previous := ""
	if rest, ok := strings.CutSuffix(before, " "); ok {
		previous = strings.ToLower(rest[strings.LastIndexAny(rest, " `(")+1:])
	}
	switch {
	case strings.HasPrefix(token, "-"), joined && (len(name) <= 4 || name == strings.ToUpper(name)): // --master-addr, x-ray, MASTER_ADDR
		return false
	case previous != "a" && slices.Contains(determiners, previous): // the master
		return false
	case previous == "host" || previous == "ssh":
		return true
	case name == "a":
		return !isArticle(after)
	case name == "s" || name == "x": // 19 s, Gbit/s, NCCL's, 8 x H100
		return !strings.HasSuffix(before, "/") && !strings.HasSuffix(before, "'") && !endsInDigit(previous)
	}
	return true
}

func endsInDigit(word string) bool { return word != "" && unicode.IsDigit(rune(word[len(word)-1])) }

// isArticle reports whether the "a" before a text is the article, as in "a quarter"
// but not in "a and b" or "a sends".
func isArticle(after string) bool {
	m := nextWord.FindStringSubmatch(after)
	if m == nil || slices.Contains(afterNames, m[1]) {
		return false
	}
	word := m[1]
	isVerb := strings.HasSuffix(word, "s") && !strings.HasSuffix(word, "ss") && !strings.HasSuffix(word, "us")
	return !isVerb
}
