package redact

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

func inWord(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }

// leading returns the longest start of a text in which all runes match.
func leading(text string, matches func(rune) bool) string {
	return text[:len(text)-len(strings.TrimLeftFunc(text, matches))]
}

func beginsWord(text string) bool {
	c, _ := utf8.DecodeRuneInString(text)
	return inWord(c)
}

func endsWord(text string) bool {
	c, _ := utf8.DecodeLastRuneInString(text)
	return inWord(c)
}

// A matcher looks at the start of text. It returns how many bytes to replace and
// with what, or 0.
type matcher func(before, text string) (int, string)

// text redacts a text in a single pass, so that no placeholder is itself replaced.
// At each position, the first matcher that matches wins.
func (r *Redactor) text(text string) string {
	matchers := []matcher{
		r.matchIPv4, r.matchIPv6, r.matchHardwareID, r.matchSerial, r.matchPath, r.matchRelativePath, r.matchLogin,
		r.matchList, r.matchDomain, r.matchHost, r.matchUser,
	}
	var b strings.Builder
	for at := 0; at < len(text); {
		length, placeholder := 0, ""
		for i := 0; i < len(matchers) && length == 0 && text[at] != ' '; i++ {
			length, placeholder = matchers[i](tail(text[:at]), text[at:])
		}
		if length == 0 { // keep the whole word, or else one rune
			_, runeBytes := utf8.DecodeRuneInString(text[at:])
			length = max(len(leading(text[at:], inWord)), runeBytes)
			placeholder = text[at : at+length]
		}
		b.WriteString(placeholder)
		at += length
	}
	return b.String()
}

var (
	absolutePath = regexp.MustCompile(`^~?/[\pL_.][^\s:;,"'` + "`" + `()<>]*`)
	systemPath   = regexp.MustCompile(`^/(usr|lib|lib64|bin|sbin|etc|dev|sys|proc|opt/(amazon|nvidia|rocm|hpcx|conda)[-.\d]*)(/|$)`)
	library      = regexp.MustCompile(`^(lib[nrc][a-z-]+\.so[.\d]*|allsum|.+\.py)$`)
	relativePath = regexp.MustCompile(`^((?:[\pL\d_.+-]+/)+)[\pL\d_.-]+\.py\b`)
	login        = regexp.MustCompile(`^(\w[\w.-]{0,63})@[\w\[]`)
)

// matchPath replaces any path but the system's, since the names of users and projects
// can be at any depth. The file's name stays if it is that of a library such as NCCL,
// or of a Python source.
func (r *Redactor) matchPath(before, text string) (int, string) {
	if endsWord(before) || strings.HasSuffix(before, ":/") || strings.HasSuffix(before, "]") { // as in Gbit/s and tcp://a
		return 0, ""
	}
	pathIn := func(text string) string { return strings.TrimRight(absolutePath.FindString(text), ".") }
	// A path that stays is matched again at each later position, so only its start is read.
	if start := pathIn(head(text)); start == "" || systemPath.MatchString(start) {
		return 0, ""
	}
	found := pathIn(text)
	if dir, file := path.Split(found); library.MatchString(file) {
		return len(found), fmt.Sprintf("/path%d/%s", r.number("path", path.Clean(dir)), file)
	}
	return len(found), fmt.Sprintf("/path%d", r.number("path", path.Clean(found)))
}

// matchRelativePath replaces the folders of a Python source, as a stack names it, unless they are PyTorch's.
func (r *Redactor) matchRelativePath(before, text string) (int, string) {
	inLongerPath := endsWord(before) || strings.TrimRight(before, "/_.+-") != before
	if inLongerPath || strings.HasPrefix(text, "torch/") {
		return 0, ""
	}
	m := relativePath.FindStringSubmatch(head(text))
	if m == nil {
		return 0, ""
	}
	return len(m[1]), fmt.Sprintf("path%d/", r.number("path", path.Clean(m[1])))
}

func (r *Redactor) matchLogin(_, text string) (int, string) {
	m := login.FindStringSubmatch(text)
	if m == nil {
		return 0, ""
	}
	return len(m[1]), r.user(m[1])
}

func (r *Redactor) matchUser(before, text string) (int, string) {
	for name := range r.users.prefixes(text) {
		if isName(before, name, text[len(name):]) {
			return len(name), r.user(strings.ToLower(name))
		}
	}
	return 0, ""
}
