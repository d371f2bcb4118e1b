package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/allsum-go/allsum/internal/job/env"
	"github.com/allsum-go/allsum/internal/lists"
)

// mentions are the phrases in which messages name a host. The report of a job that did
// not form has no list of hosts, so their names can be learned only from these.
var mentions = sync.OnceValue(func() (all []*regexp.Regexp) {
	const name = `([\pL\d][\pL\d_.-]*[\pL\d]|\pL)`
	const list = `([\pL\d][\pL\d_.,\[\]-]*[\pL\d\]]|\pL)`
	for _, phrase := range []string{
		`\b(?:pid \d+|port \d+|launcher|cannot start|master port) on NAME`,
		`NAME \((?:pid|local rank) \d`,
		`\blost node \d+ \(NAME\)`,
		`\b(?:at|tcp|to|in|store) NAME:\d{2,5}\b`,
		`(?:^|=|//)NAME:\d{4,5}\b`,
		`\blookup NAME(?::| on )`,
		`\w@NAME`,
		`\bthe master NAME (?:has|differ) `,
		`\b(?:resolve hostname|connect to host) NAME`,
		`(?:--exclude|--nodelist|--hosts)=LIST`,
		`_ADDR will be "NAME"`,
		`\brank \d+ on NAME`,
		`\branks [\d,-]+ on NAME(?:, NAME)?(?:, NAME)?(?:, NAME)?`,
		`\breached port \d+ on \S+ \(([^()]+)\)`,
	} {
		all = append(all, regexp.MustCompile(strings.NewReplacer("NAME", name, "LIST", list).Replace(phrase)))
	}
	return all
})

// learnMentioned learns the hosts that a text mentions.
func (r *Redactor) learnMentioned(text string) {
	for _, mention := range mentions() {
		for _, m := range mention.FindAllStringSubmatch(text, -1) {
			for name := range strings.SplitSeq(strings.Join(m[1:], ", "), ", ") {
				if isCommonWord(name) || sourceFile.MatchString(name) { // as in "at train.py:21"
					break
				}
				r.learnList(name)
			}
		}
	}
}

// expand returns the names in a list, or none if it is no list. A few bytes of a list can
// stand for a million hosts, so it reports false for one that would bring their number
// past a limit. Such a list is replaced whole.
func (r *Redactor) expand(list string) (names []string, ok bool) {
	const maxHosts = 1 << 17
	names, _ = env.ExpandHosts(list)
	if r.hostCount+len(names) > maxHosts {
		return nil, false
	}
	return names, true
}

func (r *Redactor) learnList(list string) {
	names, _ := r.expand(list)
	if len(names) == 0 {
		names = []string{list}
	}
	for _, name := range names {
		r.learn(name)
	}
}

var (
	foldedList = regexp.MustCompile(`^[\pL\d][\pL\d_.#-]*(\[[\d,-]+\]([\pL\d_.-]*[\pL\d])?){1,8}`)
	brackets   = regexp.MustCompile(`^\[[\d,-]+\]`)
	dotted     = regexp.MustCompile(`^[\pL\d][\pL\d_-]*(\.[\pL\d_-]*[\pL\d])+`)
	topLevel   = regexp.MustCompile(`(?i)\.(com|net|org|edu|gov|mil|int|info|cloud|dev|internal|local|localdomain|lan|corp|cluster|svc|arpa|home|hpc|[a-z]{2})$`)
	extension  = regexp.MustCompile(`\.(so|ko|sh|md|gz|log|txt|out|err|conf|json|html|xml|prom|csv|\d+|\pL)$`)
	sourceFile = regexp.MustCompile(`\.(py|pyx|ipynb|go|c|cc|cpp|cu|h|hpp)$`)
	port       = regexp.MustCompile(`^:\d{2,5}\b`)
)

// matchList replaces a folded list, such as gpu[01-08], with a folded list of placeholders.
func (r *Redactor) matchList(_, text string) (int, string) {
	if !strings.Contains(head(text), "[") {
		return 0, ""
	}
	found := foldedList.FindString(text)
	names, ok := r.expand(found)
	// A known stem may have characters that Slurm's lists do not allow, as in pod#[1-3].
	// Then only the numbers are expanded.
	for stem := range r.stems.prefixes(text) {
		if numbers := brackets.FindString(text[len(stem):]); numbers != "" && len(names) == 0 {
			found = stem + numbers
			names, ok = r.expand("x" + numbers)
			for i := range names {
				names[i] = stem + names[i][1:]
			}
		}
	}
	if !ok && found != "" {
		return len(found), r.secret(found)
	}
	if !slices.ContainsFunc(names, r.isHostOrSibling) { // as with dst[10] and mlx5_[0-3]
		return 0, ""
	}
	for i, name := range names {
		names[i] = r.placeholder(r.learn(name))
	}
	return len(found), strings.ReplaceAll(lists.Names(names), ", ", ",")
}

// isHostOrSibling reports whether a name is a host's, or differs from one only in its number.
func (r *Redactor) isHostOrSibling(name string) bool {
	if _, known := r.hosts.get(name); known {
		return true
	}
	stem := strings.TrimRight(name, "0123456789")
	digits, ok := r.stems.get(stem)
	return ok && len(name)-len(stem) >= digits
}

// matchDomain replaces a name with dots, unless it looks more like a file or a sysctl.
func (r *Redactor) matchDomain(_, text string) (int, string) {
	found := dotted.FindString(head(text))
	if found == "" {
		return 0, ""
	}
	for known := range r.hosts.prefixes(text) {
		if len(known) >= len(found) {
			return 0, "" // matchHost replaces it
		}
	}
	short, domain, _ := strings.Cut(found, ".")
	_, knownHost := r.hosts.get(short)
	switch {
	case r.numbers["domain"][strings.ToLower(found)] > 0, r.numbers["domain"][strings.ToLower(domain)] > 0:
	case extension.MatchString(found), sourceFile.MatchString(found), strings.HasPrefix(found, "net."), strings.Contains(found, ".so."):
		return 0, ""
	case topLevel.MatchString(found), knownHost, port.MatchString(text[len(found):]):
	default:
		return 0, ""
	}
	if n := r.learn(found); n > 0 {
		return len(found), r.placeholder(n)
	}
	return 0, ""
}

func (r *Redactor) matchHost(before, text string) (int, string) {
	for name, n := range r.hosts.prefixes(text) {
		if isName(before, name, text[len(name):]) {
			return len(name), r.placeholder(n)
		}
	}
	word := leading(head(text), func(c rune) bool { return inWord(c) || c == '-' })
	if len(word) > 3 && endsInDigit(word) && r.isHostOrSibling(word) { // a host that is not in the job
		return len(word), r.placeholder(r.learn(word))
	}
	return 0, ""
}

const maxNameBytes = 256

// head and tail return as much of a text as one name can take.
func head(text string) string { return text[:min(len(text), maxNameBytes)] }
func tail(text string) string { return text[max(len(text)-maxNameBytes, 0):] }
