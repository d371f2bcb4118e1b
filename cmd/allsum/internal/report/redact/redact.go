// Package redact replaces what identifies a site, so that a report can be shown
// in public: host and user names, addresses, hardware ids and private paths.
// Equal things get equal stand-ins, so the report still makes sense.
package redact

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// A Redactor remembers the stand-ins that it has given out. It is not safe for
// concurrent use.
type Redactor struct {
	hosts  lexicon // to each host's number
	stems  lexicon // of numbered hosts, to the count of their digits
	users  lexicon
	count  int // of hosts
	digits int // in a host's stand-in; 0 until one has been written

	expanded int // names that folded lists have stood for

	hints   []string
	numbers map[string]map[string]int // for each kind of thing, in order of appearance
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

// number counts the distinct things of a kind, from 1.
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

// user returns a user's stand-in.
func (r *Redactor) user(name string) string {
	if name == "" || name == "root" {
		return name
	}
	n := r.number("user", name)
	r.users.add(name, n)
	return "user" + strconv.Itoa(n)
}

// learn notes that name is a host's, and returns its number. Names that everyone
// has, addresses and logins get 0.
func (r *Redactor) learn(name string) int {
	if n, ok := r.hosts.get(name); ok {
		return n
	}
	if _, host, isLogin := strings.Cut(name, "@"); isLogin && login.MatchString(name) { // as ssh takes it
		r.learn(host)
		return 0
	}
	if name == "" || strings.EqualFold(name, "localhost") || isAddress(name) {
		return 0
	}
	// A short name stands for the first host that has it.
	short, domain, _ := strings.Cut(name, ".")
	n, known := r.hosts.get(short)
	if !known || r.number("domain of "+strings.ToLower(short), strings.ToLower(domain)) > 1 {
		r.count++
		n = r.count
	}
	if !known && domain != "" {
		r.number("domain of "+strings.ToLower(short), strings.ToLower(domain))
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

// standIn returns the name of host n. All have the same length if the hosts were
// learned first, so that they sort and fold.
func (r *Redactor) standIn(n int) string {
	if r.digits == 0 {
		r.digits = len(strconv.Itoa(r.count))
	}
	return fmt.Sprintf("anon%0*d", r.digits, n)
}
