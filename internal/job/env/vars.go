package env

import (
	"fmt"
	"strconv"
	"strings"
)

// vars looks up environment variables. A blank value counts as unset.
type vars func(string) string

func (v vars) get(name string) string { return strings.TrimSpace(v(name)) }
func (v vars) has(name string) bool   { return v.get(name) != "" }

// firstSet returns the first of the names that is set, or else the first.
func (v vars) firstSet(names ...string) string {
	for _, name := range names {
		if v.has(name) {
			return name
		}
	}
	return names[0]
}

// quote returns NAME=value, with the value in quotes unless it is short and plain.
func (v vars) quote(name string) string {
	const longest = 200
	value := v(name)
	if len(value) > longest {
		return fmt.Sprintf("%s=%.*q...", name, longest, value)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
		value = strconv.Quote(value)
	}
	return name + "=" + value
}

// number returns a variable's value, from least to most, or 0 if it is unset.
func (v vars) number(name string, least, most int) (int, error) {
	if !v.has(name) {
		return 0, nil
	}
	n, err := strconv.Atoi(v.get(name))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s: want a whole number from %d to %d", v.quote(name), least, most)
	}
	return n, nil
}
