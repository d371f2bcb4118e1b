package env

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Limits of a host list. It also has at most MaxSize hosts, each of at most maxHostLen bytes.
const (
	maxListLen     = 1 << 20  // bytes as written
	maxExpandedLen = 64 << 20 // bytes of all names together
)

var errLongName = fmt.Errorf("a host name is longer than %d bytes", maxHostLen)

// ExpandHosts expands a host list as Slurm writes it: "login,gpu[08-10,12]" is
// login, gpu08, gpu09, gpu10 and gpu12. Order, repeats and zero padding are
// kept. Several brackets in a name multiply, the last varying fastest. Commas
// or white space separate names.
//
// A list of no host, or of more than MaxSize, is an error. Errors do not quote
// the whole list: that is left to the caller, with the name of its source.
func ExpandHosts(list string) ([]string, error) {
	patterns, count, err := parseHosts(list)
	if err != nil {
		return nil, err
	}
	hosts := make([]string, 0, count)
	for _, p := range patterns {
		hosts = p.expand(hosts, nil)
	}
	return hosts, nil
}

// A pattern is one item of a list.
type pattern []part

// A part is literal text and the bracket after it. The last part of a pattern has no bracket.
type part struct {
	text  string
	spans []span
}

// A span is the numbers from first to last, padded to width.
type span struct {
	first, last uint64
	width       int
}

// parseHosts returns the patterns of a list that is within the limits, and how
// many hosts they stand for.
func parseHosts(list string) (patterns []pattern, count int, err error) {
	if len(list) > maxListLen {
		return nil, 0, fmt.Errorf("the list is longer than %d bytes", maxListLen)
	}
	bytes := 0
	for {
		list = strings.TrimLeftFunc(list, isSeparator)
		if list == "" {
			break
		}
		var p pattern
		if p, list, err = parsePattern(list); err != nil {
			return nil, 0, err
		}
		hosts, longest := p.measure()
		if longest > maxHostLen {
			return nil, 0, errLongName
		}
		count += hosts
		if count > MaxSize {
			return nil, 0, fmt.Errorf("the list has more than %d hosts", MaxSize)
		}
		bytes += hosts * longest
		if bytes > maxExpandedLen {
			return nil, 0, fmt.Errorf("the list expands to more than %d bytes", maxExpandedLen)
		}
		patterns = append(patterns, p)
	}
	if count == 0 {
		return nil, 0, errors.New("the list has no host")
	}
	return patterns, count, nil
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// parsePattern parses the first item of s.
func parsePattern(s string) (p pattern, rest string, err error) {
	for {
		end := strings.IndexFunc(s, func(r rune) bool { return r == '[' || r == ']' || isSeparator(r) })
		if end < 0 {
			end = len(s)
		}
		next := part{text: s[:end]}
		s = s[end:]
		switch {
		case strings.ContainsFunc(next.text, unicode.IsControl):
			return nil, "", errors.New("a host name has a control character")
		case strings.HasPrefix(s, "]"):
			return nil, "", errors.New(`a "]" has no "["`)
		case !strings.HasPrefix(s, "["):
			return append(p, next), s, nil
		}
		inside, after, closed := strings.Cut(s[1:], "]")
		if !closed {
			return nil, "", errors.New(`a "[" is not closed`)
		}
		for text := range strings.SplitSeq(inside, ",") {
			span, err := parseSpan(strings.TrimSpace(text))
			if err != nil {
				return nil, "", err
			}
			next.spans = append(next.spans, span)
		}
		p = append(p, next)
		s = after
		if len(p) > maxHostLen { // each bracket adds at least one digit to the name
			return nil, "", errLongName
		}
	}
}

func parseSpan(s string) (span, error) {
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 63)
	last, errLast := strconv.ParseUint(to, 10, 63)
	if errFirst != nil || errLast != nil {
		return span{}, fmt.Errorf("%.40q in brackets is not a number or a range", s)
	}
	if first > last {
		return span{}, fmt.Errorf("the range %.40q runs backwards", s)
	}
	return span{first, last, len(from)}, nil
}

// measure returns the number of hosts, or MaxSize+1 if there are more, and the
// length of the longest name.
func (p pattern) measure() (hosts, longest int) {
	const tooMany = MaxSize + 1
	product := uint64(1)
	for _, part := range p {
		numbers, digits := uint64(0), 0
		for _, s := range part.spans {
			numbers = min(numbers+s.last-s.first+1, tooMany)
			digits = max(digits, s.width, len(strconv.FormatUint(s.last, 10)))
		}
		product = min(product*max(numbers, 1), tooMany)
		longest += len(part.text) + digits
	}
	return int(product), longest
}

// expand appends the pattern's names, each after the prefix, to hosts.
func (p pattern) expand(hosts []string, prefix []byte) []string {
	prefix = append(prefix, p[0].text...)
	if len(p) == 1 {
		return append(hosts, string(prefix))
	}
	for _, s := range p[0].spans {
		for n := s.first; n <= s.last; n++ {
			hosts = p[1:].expand(hosts, fmt.Appendf(prefix, "%0*d", s.width, n))
		}
	}
	return hosts
}
