// Package redact replaces what identifies a site, so that a report can be shown
// in public: host and user names, addresses, hardware ids and private paths.
// Equal things get equal placeholders, so the report still makes sense.
package redact

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// A Redactor remembers the placeholders that it has given out. It is not safe for
// concurrent use.
type Redactor struct {
	hosts nameTable // each host's number
	stems nameTable // for the stem "gpu" of the host gpu07, its number of digits: 2
	users nameTable // each user's number

	hostCount int
	digits    int // in a host's placeholder; 0 until one has been written

	hints   []string
	numbers map[string]map[string]int // see [Redactor.number]
}

// New returns a Redactor. Hints are host names, or lists such as gpu[01-08], that
// a text may hold although no field names them.
func New(hints ...string) *Redactor {
	return &Redactor{hints: hints, numbers: map[string]map[string]int{}}
}

// Here is like New, and also knows the names of this host and of its user.
func Here(hints ...string) *Redactor {
	host, _ := os.Hostname() // without one, there is none to hide
	r := New(append(hints, host)...)
	if u, err := user.Current(); err == nil {
		r.user(u.Username)
	}
	return r
}

// number numbers the distinct things of a kind from 1, in the order of their appearance.
func (r *Redactor) number(kind, thing string) int {
	seen := r.numbers[kind]
	if seen == nil {
		seen = map[string]int{}
		r.numbers[kind] = seen
	}
	if seen[thing] == 0 {
		seen[thing] = len(seen) + 1
	}
	return seen[thing]
}

// user returns a user's placeholder.
func (r *Redactor) user(name string) string {
	if name == "" || name == "root" {
		return name
	}
	n := r.number("user", name)
	r.users.add(name, n)
	return "user" + strconv.Itoa(n)
}

// learn notes that name is a host's, and returns its number. It returns 0 for
// localhost, for an address, and for user@host, whose host it learns.
func (r *Redactor) learn(name string) int {
	if n, ok := r.hosts.get(name); ok {
		return n
	}
	if _, host, isLogin := strings.Cut(name, "@"); isLogin && login.MatchString(name) {
		r.learn(host)
		return 0
	}
	if name == "" || strings.EqualFold(name, "localhost") || isAddress(name) {
		return 0
	}
	// n1 and n1.east are one host, if east is the first domain seen for n1. Then n1.west is another.
	short, domain, _ := strings.Cut(name, ".")
	domainNumber := func() int { return r.number("domain of "+strings.ToLower(short), strings.ToLower(domain)) }
	n, known := r.hosts.get(short)
	if !known || domainNumber() > 1 {
		r.hostCount++
		n = r.hostCount
	}
	if !known && domain != "" {
		domainNumber() // makes it the first
		r.hosts.add(short, n)
	}
	r.hosts.add(name, n)
	if strings.Contains(domain, ".") {
		r.number("domain", strings.ToLower(domain))
	}
	for _, form := range []string{name, short} {
		if stem := strings.TrimRight(form, "0123456789"); stem != form {
			r.stems.add(stem, len(form)-len(stem))
		}
	}
	return n
}

// placeholder returns the name of host n. All have the same length if the hosts were
// learned first, so that they sort, and fold into lists such as anon[01-08].
func (r *Redactor) placeholder(n int) string {
	if r.digits == 0 {
		r.digits = len(strconv.Itoa(r.hostCount))
	}
	return fmt.Sprintf("anon%0*d", r.digits, n)
}
