package env

import (
	"fmt"
	"strconv"
	"strings"
)

// An env looks up variables. Blank counts as unset.
type env func(string) string

func (e env) get(name string) string { return strings.TrimSpace(e(name)) }
func (e env) has(name string) bool   { return e.get(name) != "" }

// firstSet returns the first of the names that is set, or else the first.
func (e env) firstSet(names ...string) string {
	for _, name := range names {
		if e.has(name) {
			return name
		}
	}
	return names[0]
}

// quote returns NAME=value, with the value in quotes unless it is short and plain.
func (e env) quote(name string) string {
	const longest = 200
	value := e(name)
	if len(value) > longest {
		return fmt.Sprintf("%s=%.*q...", name, longest, value)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
		value = strconv.Quote(value)
	}
	return name + "=" + value
}

// number returns a variable's value, from least to most, or 0 if it is unset.
func (e env) number(name string, least, most int) (int, error) {
	if !e.has(name) {
		return 0, nil
	}
	n, err := strconv.Atoi(e.get(name))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s: want a whole number from %d to %d", e.quote(name), least, most)
	}
	return n, nil
}
