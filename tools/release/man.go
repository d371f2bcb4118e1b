package main

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The man pages are made from --help. Cobra's own generator would put a Markdown
// converter among the requirements of every module that imports the library.

var (
	heading = regexp.MustCompile(`(?m)^(Usage|Examples|Available Commands|Flags):\n`)
	// An entry is a command or a flag, and after a gap what it does.
	entry = regexp.MustCompile(`(?m)^ +(\S.*?)  +(\S.*)$`)
)

// A help is the sections of a command's --help, by heading. What comes before the first is under "".
type help map[string]string

func parseHelp(text string) help {
	parts := heading.Split(text, -1)
	h := help{"": strings.TrimSpace(parts[0])}
	for i, match := range heading.FindAllStringSubmatch(text, -1) {
		h[match[1]], _, _ = strings.Cut(parts[i+1], "\n\n")
	}
	return h
}

// manPages returns a page for the program and for each of its commands, by file name.
func (s source) manPages(program string) (map[string]string, error) {
	text, err := s.Output(nil, program, "--help")
	if err != nil {
		return nil, err
	}
	root := parseHelp(text)
	pages := map[string]string{}
	var others []string
	for _, command := range entry.FindAllStringSubmatch(root["Available Commands"], -1) {
		if command[1] == "help" || command[1] == "completion" {
			continue
		}
		if text, err = s.Output(nil, program, command[1], "--help"); err != nil {
			return nil, err
		}
		name := "allsum-" + command[1]
		pages["share/man/man1/"+name+".1.gz"] = s.manPage(name, command[2], parseHelp(text), "allsum(1)")
		others = append(others, name+"(1)")
	}
	summary, _, _ := strings.Cut(root[""], "\n")
	pages["share/man/man1/allsum.1.gz"] = s.manPage("allsum", summary, root, strings.Join(others, ", "))
	return pages, nil
}

func (s source) manPage(name, summary string, h help, seeAlso string) string {
	var b strings.Builder
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&b, ".SH %s\n%s", title, body)
		}
	}
	fmt.Fprintf(&b, ".TH %s 1 %s \"allsum %s\"\n.nh\n.ad l\n", strings.ToUpper(name), s.Time.Format(time.DateOnly), s.Version)
	section("NAME", roff(name+" - "+summary))
	section("SYNOPSIS", verbatim(h["Usage"]))
	section("DESCRIPTION", paragraphs(h[""]))
	section("COMMANDS", entries(h["Available Commands"]))
	section("OPTIONS", entries(h["Flags"]))
	section("EXAMPLES", verbatim(h["Examples"]))
	section("SEE ALSO", roff(seeAlso))
	return b.String()
}

// roff escapes a line, so that it prints unchanged and a command in it can be pasted.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`).Replace(strings.TrimSpace(text))
	if strings.HasPrefix(text, ".") {
		text = `\&` + text
	}
	return text + "\n"
}

func verbatim(text string) string {
	if text == "" {
		return ""
	}
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(roff(line))
	}
	return ".nf\n" + b.String() + ".fi\n"
}

// paragraphs lets text flow, but keeps each indented line apart.
func paragraphs(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		switch {
		case line == "\n":
			b.WriteString(".PP\n")
		case line[0] == ' ':
			b.WriteString(".RS 2\n" + roff(line) + ".RE\n")
		default:
			b.WriteString(roff(line))
		}
	}
	return b.String()
}

func entries(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if e := entry.FindStringSubmatch(line); e != nil {
			b.WriteString(".TP\n.B " + roff(e[1]) + roff(e[2]))
		} else {
			b.WriteString(roff(line))
		}
	}
	return b.String()
}
