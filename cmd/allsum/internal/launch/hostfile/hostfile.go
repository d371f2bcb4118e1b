// Package hostfile reads lists of hosts, as they are written for Open MPI,
// MPICH, DeepSpeed, PBS and Slurm.
package hostfile

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/allsum-go/allsum/internal/job/env"
)

// Limits on a list.
const (
	MaxHosts = 1 << 16
	MaxSlots = 4096    // on one host
	maxBytes = 4 << 20 // of a file
	maxLine  = 1 << 20
	// maxEntries counts a host each time that it is named.
	maxEntries = env.MaxSize
)

// A Host is a place to start ranks.
type Host struct {
	Name  string // as ssh takes it, perhaps with user@
	Slots int    // the number of ranks; zero if not given
	Port  int    // of its sshd; zero if not given
}

// ParseList reads hosts separated by commas or spaces, each of which may have a
// range and a count: "a,b[1-4]:8". A host named twice gets the sum of its
// counts, where none is 1.
func ParseList(text string) ([]Host, error) {
	var l list
	for item := range split(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if err := l.add(item, settings{}); err != nil {
			return nil, err
		}
	}
	return l.result()
}

// Parse reads a host file. A line holds what ParseList takes, without spaces,
// and then perhaps a count or settings such as slots=8. Errors name the line.
func Parse(r io.Reader) ([]Host, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("longer than %d MiB", maxBytes>>20)
	}
	// PowerShell writes UTF-16, with a byte-order mark.
	text, _, err := transform.String(textunicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, err
	}
	var l list
	number := 0
	for line := range strings.Lines(withoutComments(normalize.Replace(text))) {
		number++
		if len(line) > maxLine {
			return nil, fmt.Errorf("line %d: longer than %d MiB", number, maxLine>>20)
		}
		if err := l.addLine(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	return l.result()
}

// normalize unifies line ends and drops invisible characters. Files that were
// joined have byte-order marks in the middle.
var normalize = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\x1a", "")

// withoutComments drops what follows # or // on a line, and what is between /* and */.
// Lines keep their numbers.
func withoutComments(text string) string {
	var kept strings.Builder
	for text != "" {
		var comment string
		switch {
		case text[0] == '#' || strings.HasPrefix(text, "//"):
			comment, _, _ = strings.Cut(text, "\n")
			text = text[len(comment):]
		case strings.HasPrefix(text, "/*"):
			var closed bool
			if comment, text, closed = strings.Cut(text[2:], "*/"); !closed {
				return kept.String() + "/*" // which is then refused, so that no host is silently dropped
			}
			kept.WriteString(" " + strings.Repeat("\n", strings.Count(comment, "\n")))
		default:
			kept.WriteByte(text[0])
			text = text[1:]
		}
	}
	return kept.String()
}

// split is strings.FieldsFuncSeq, except that it does not split inside brackets.
func split(text string, separator func(rune) bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, inside := 0, false
		for i, r := range text + "," { // the added rune ends the last item
			inside = r == '[' || inside && r != ']'
			if i == len(text) || !inside && separator(r) {
				if item := strings.TrimFunc(text[start:i], separator); item != "" && !yield(item) {
					return
				}
				start = i
			}
		}
	}
}

// A list collects hosts, each once.
type list struct {
	hosts   []Host
	index   map[Host]int // by name and port, into hosts
	entries int
}

// looseSpaces matches the spaces that people put around "=" and ",", and after the colon of a count.
var looseSpaces = regexp.MustCompile(`\s*([=,])\s*|([^:\s])\s*(:)\s+`)

func (l *list) addLine(line string) error {
	line = strings.TrimSpace(line)
	if strings.ContainsFunc(line, unicode.IsSpace) {
		line = looseSpaces.ReplaceAllString(line, "$1$2$3")
	}
	fields := strings.Fields(line)
	if len(fields) == 0 {
		return nil
	}
	s, err := parseSettings(fields[1:])
	if err != nil || s.unused {
		return err
	}
	for item := range split(fields[0], func(r rune) bool { return r == ',' }) {
		if err := l.add(item, s); err != nil {
			return err
		}
	}
	return nil
}

// settings are what follows the hosts on a line.
type settings struct {
	slots, port int
	user        string // with its @
	unused      bool   // slots=0, by which Open MPI keeps ranks off a login host
}

// settingNames gives the usual name for each spelling of Open MPI's and MPICH's, with _ for -.
var settingNames = map[string]string{
	"slots": "slots", "slot": "slots", "cpu": "slots", "count": "slots",
	"max_slots": "max_slots", "max_cpu": "max_slots", "max_count": "max_slots",
	"slots_max": "max_slots", "cpu_max": "max_slots", "count_max": "max_slots",
	"user": "user", "username": "user", "user_name": "user",
	"port": "port", "binding": "binding",
}

func parseSettings(fields []string) (s settings, err error) {
	seen := map[string]bool{}
	for _, field := range fields {
		setting := field
		if unicode.IsDigit(rune(field[0])) && !strings.Contains(field, "=") {
			setting = "slots=" + field
		}
		key, value, isSetting := strings.Cut(setting, "=")
		name := settingNames[strings.ReplaceAll(strings.ToLower(key), "-", "_")]
		switch {
		case !isSetting:
			err = fmt.Errorf("%s after the host: want one host on a line, then perhaps slots=N", quote(field))
		case name == "" || seen[name]:
			err = fmt.Errorf("%s: the settings are slots, max_slots, user, port and binding, once each", quote(field))
		case name == "slots" && value == "0":
			s.unused = true
		case name == "slots":
			s.slots, err = parseSlots(value)
		case name == "max_slots": // allsum never goes beyond slots
		case name == "user":
			s.user = value + "@"
		case name == "port":
			s.port, err = parsePort(value)
		}
		if err != nil {
			return s, err
		}
		seen[name] = true
	}
	return s, nil
}

func parsePort(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%s is not a port from 1 to 65535", quote(text))
	}
	return int(n), nil
}

func parseSlots(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > MaxSlots {
		return 0, fmt.Errorf("%s is not a number of ranks from 1 to %d", quote(text), MaxSlots)
	}
	return n, nil
}

// add takes one "name", "name:count", "[IPv6]:count", or Slurm's "name*count".
func (l *list) add(item string, s settings) error {
	user, slots := s.user, s.slots
	if before, after, ok := strings.Cut(item, "@"); ok && user == "" {
		user = before + "@"
		item = after
	}
	if user != "" && !safeForSSH(strings.TrimSuffix(user, "@")) {
		return fmt.Errorf("%s is not a user name", quote(strings.TrimSuffix(user, "@")))
	}
	if i := strings.LastIndexAny(item, ":*"); i >= 0 && ipv6(item) == "" {
		count, err := parseSlots(item[i+1:])
		if err != nil {
			return fmt.Errorf("%s: %w", quote(item), err)
		}
		if slots != 0 && slots != count {
			return fmt.Errorf("%s also has slots=%d", quote(item), slots)
		}
		item = item[:i]
		slots = count
	}
	if ip := ipv6(item); ip != "" {
		return l.addEntry(Host{Name: user + ip, Port: s.port}, slots)
	}
	names, err := env.ExpandHosts(item)
	if err != nil {
		return fmt.Errorf("%s: %w", quote(item), err)
	}
	for _, name := range names {
		if !validName(name) {
			return fmt.Errorf("%s is not a host name", quote(name))
		}
		if err := l.addEntry(Host{Name: user + name, Port: s.port}, slots); err != nil {
			return err
		}
	}
	return nil
}

// safeForSSH reports whether text is safe as an argument of ssh, whose %h and %r may
// pass it on to a shell: it is no option, and holds no shell syntax.
func safeForSSH(text string) bool {
	const maxName = 255
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	return text != "" && len(text) <= maxName && text[0] != '-' && text[0] != '.' && strings.Trim(text, allowed) == ""
}

func validName(name string) bool {
	if strings.Trim(name, "0123456789.") == "" { // ssh would read "4" as 0.0.0.4
		_, err := netip.ParseAddr(name)
		return err == nil
	}
	return safeForSSH(name)
}

// ipv6 returns the IPv6 address that text is, with or without brackets, or "".
func ipv6(text string) string {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	if ip, err := netip.ParseAddr(text); err != nil || !ip.Is6() || ip.Zone() != "" && !safeForSSH(ip.Zone()) {
		return ""
	}
	return text
}

// addEntry counts one name with two ports as two hosts, as containers are.
func (l *list) addEntry(host Host, slots int) error {
	l.entries++
	if l.entries > maxEntries {
		return fmt.Errorf("more than %d entries", maxEntries)
	}
	if i, ok := l.index[host]; ok {
		h := &l.hosts[i]
		h.Slots = max(h.Slots, 1) + max(slots, 1)
		if h.Slots > MaxSlots {
			return fmt.Errorf("%s has more than %d ranks", host.Name, MaxSlots)
		}
		return nil
	}
	if len(l.hosts) == MaxHosts {
		return fmt.Errorf("more than %d hosts", MaxHosts)
	}
	if l.index == nil {
		l.index = map[Host]int{}
	}
	l.index[host] = len(l.hosts)
	host.Slots = slots
	l.hosts = append(l.hosts, host)
	return nil
}

func (l *list) result() ([]Host, error) {
	if len(l.hosts) == 0 {
		return nil, errors.New("no host is named")
	}
	return l.hosts, nil
}

func quote(text string) string { return fmt.Sprintf("%.80q", text) }
