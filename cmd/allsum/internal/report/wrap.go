package report

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// longList matches a folded list of numbers with more than six items.
var longList = regexp.MustCompile(`\b((?:\d+(?:-\d+)?,){5})(?:\d+(?:-\d+)?,)+`)

// shortenLists returns [Plain] text in which long lists of numbers lack their middle.
func shortenLists(text string) string { return longList.ReplaceAllString(Plain(text), "$1...,") }

// rows returns how many rows of the screen a text takes.
func rows(text string) (n int) {
	for line := range strings.Lines(text) {
		n += 1 + max(utf8.RuneCountInString(line)-2, 0)/width
	}
	return n
}

func roomAfter(label string) int { return max(width-utf8.RuneCountInString(label), 20) }

// wrap writes a label and then text, whose further lines are indented to its start.
// What does not fit in maxLines is cut off.
func wrap(b *strings.Builder, label, text string, maxLines int) {
	const more = " ..."
	room := roomAfter(label)
	rest := []rune(strings.Join(strings.Fields(shortenLists(text)), " "))
	for ; len(rest) > room; maxLines-- {
		end := room
		if maxLines == 1 {
			end -= len(more)
		}
		line := string(rest[:end+1])
		if space := strings.LastIndexByte(line, ' '); space > 0 {
			end = utf8.RuneCountInString(line[:space])
		}
		if maxLines == 1 {
			rest = []rune(string(rest[:end]) + more)
			break
		}
		b.WriteString(label + string(rest[:end]) + "\n")
		label = strings.Repeat(" ", len(label))
		rest = []rune(strings.TrimPrefix(string(rest[end:]), " "))
	}
	b.WriteString(strings.TrimRight(label+string(rest), " ") + "\n")
}

// unbreakable matches what a reader copies in one piece: a command in backquotes, or a word
// with the settings after it, as in --exclude=c, --port 80 and NAME=value.
var unbreakable = regexp.MustCompile("(?:[^ `]*`[^`]*`)+[^ ]*|[^ ]+(?: +[^ =`]+=[^ `]*| +--[a-z-]+ +[^ `]+)*")

// WrapWhole writes a label and then text, whose further lines are indented, and cuts nothing.
// A command that does not fit is left for the terminal to wrap, so that it can be copied.
func WrapWhole(b *strings.Builder, label, text string) {
	b.WriteString(label)
	room := roomAfter(label)
	used := 0
	for _, piece := range unbreakable.FindAllString(Plain(text), -1) {
		length := utf8.RuneCountInString(piece)
		switch {
		case used == 0:
		case used+1+length > room:
			b.WriteString("\n" + strings.Repeat(" ", len(label)))
			used = 0
		default:
			b.WriteString(" ")
			used++
		}
		b.WriteString(piece)
		used += length
	}
	b.WriteString("\n")
}
