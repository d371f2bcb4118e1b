package redact

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	determiners = strings.Fields("the a an each every any no its this their another")
	// followers come after a name, and never after the article.
	followers = strings.Fields("and or but nor to from on in at by as over with than via through for if when while then too alone only " +
		"also still itself never both did do can cannot could will would may must had have are were fell got gave left lost sent took saw " +
		"died failed chose differ send receive reach use share get until")
	nextWord = regexp.MustCompile(`^ ([\pL\d]+|[-/"` + "`" + `])`)
)

// commonWord reports whether what stands where a name might is only more of the sentence.
func commonWord(word string) bool {
	others := []string{"host", "hosts", "all", "both", "one", "other", "which", "who", "whose", "so", "not", "last", "alive", "GPU"}
	return word != "a" && (strings.Trim(word, "0123456789.") == "" || slices.Contains(slices.Concat(determiners, followers, others), word))
}

// isName reports whether a known name, between two texts, stands for its owner.
// One made of letters alone may also be a word: hosts are called a, gpu and master.
func isName(before, name, after string) bool {
	if beginsWord(after) {
		return false
	}
	if !wordlike(name) {
		return strings.Trim(name, "0123456789") != "" || before == "" && after == "" || strings.HasSuffix(before, "host ")
	}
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
	if m == nil || slices.Contains(followers, m[1]) {
		return false
	}
	word := m[1]
	verb := strings.HasSuffix(word, "s") && !strings.HasSuffix(word, "ss") && !strings.HasSuffix(word, "us")
	return !verb
}
