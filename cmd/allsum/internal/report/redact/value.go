package redact

import (
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Value returns a copy of v with all its text and addresses redacted, at any
// depth. A string of a named type is one of a few constants, and stays. Fields can
// say more in a tag:
//
//	redact:"host"    holds host names, which are then replaced everywhere
//	redact:"secret"  is replaced whole
//	redact:"-"       stays
//
// Without a tag, a field's name decides: Host, Hosts, Hostname and FQDN hold host
// names, as does the Name of a Host, and a Serial is a secret.
func Value[T any](r *Redactor, v T) T {
	// First learn all hosts, so that each is replaced also where it appears earlier.
	value := reflect.ValueOf(&v).Elem()
	scan := func(wanted role, do func(string)) {
		walker{text: func(text string, as role) string {
			if as == wanted {
				do(text)
			}
			return text
		}}.copy(value, freeText)
	}
	scan(hostName, func(name string) { r.learn(name) })
	scan(hostSetting, func(name string) { r.learn(name) }) // later, so that the job's own hosts get consecutive numbers
	for _, hint := range r.hints {
		r.learnList(hint)
	}
	r.hints = nil
	scanned := map[string]bool{}
	scan(freeText, func(text string) {
		if !scanned[text] {
			scanned[text] = true
			r.learnMentioned(text)
		}
	})

	done := map[string]string{} // a cache, since most hosts have the same texts
	replace := func(text string, as role) string {
		switch {
		case text == "":
			return ""
		case as == secret:
			return r.secret(text)
		case as == hostName, as == hostSetting:
			if n := r.learn(text); n > 0 {
				return r.placeholder(n)
			}
		}
		if _, ok := done[text]; !ok {
			done[text] = r.text(text)
		}
		return done[text]
	}
	var out T
	reflect.ValueOf(&out).Elem().Set(walker{replace, r.address}.copy(value, freeText))
	return out
}

// A role says how a string is redacted.
type role string

const (
	freeText    role = ""
	hostName    role = "host"
	hostSetting role = "a variable that names a host"
	secret      role = "secret"
	constant    role = "-"
)

func roleOf(owner reflect.Type, field reflect.StructField) role {
	switch tag, tagged := field.Tag.Lookup("redact"); {
	case tagged:
		return role(tag)
	case slices.Contains([]string{"Host", "Hosts", "Hostname", "FQDN"}, field.Name),
		owner.Name() == "Host" && field.Name == "Name":
		return hostName
	case strings.HasPrefix(field.Name, "Serial"):
		return secret
	}
	return freeText
}

// A walker copies values, and passes their strings and addresses through functions.
type walker struct {
	text    func(string, role) string
	address func(netip.Addr) netip.Addr // nil: they stay
}

func (w walker) copy(v reflect.Value, as role) reflect.Value {
	if as == constant || v.IsZero() {
		return v
	}
	switch v.Kind() {
	case reflect.String:
		if v.Type() == reflect.TypeFor[string]() {
			return reflect.ValueOf(w.text(v.String(), as))
		}
	case reflect.Interface:
		return w.copy(v.Elem(), as)
	case reflect.Pointer:
		out := reflect.New(v.Type().Elem())
		out.Elem().Set(w.copy(v.Elem(), as))
		return out
	case reflect.Slice, reflect.Array:
		out := reflect.New(v.Type()).Elem()
		if v.Kind() == reflect.Slice {
			out.Set(reflect.MakeSlice(v.Type(), v.Len(), v.Len()))
		}
		for i := range v.Len() {
			out.Index(i).Set(w.copy(v.Index(i), as))
		}
		return out
	case reflect.Map:
		return w.copyMap(v, as)
	case reflect.Struct:
		return w.copyStruct(v)
	}
	return v
}

// hostVariable matches the variables whose value is a host's name.
var hostVariable = regexp.MustCompile(`(_ADDR|HOSTNAME|_HOSTID)$`)

// copyMap goes in the order of the keys, so that the placeholders are the same each time.
func (w walker) copyMap(v reflect.Value, as role) reflect.Value {
	out := reflect.MakeMap(v.Type())
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, k := range keys {
		valueAs := as
		if hostVariable.MatchString(k.String()) {
			valueAs = hostSetting
		}
		out.SetMapIndex(w.copy(k, as), w.copy(v.MapIndex(k), valueAs))
	}
	return out
}

func (w walker) copyStruct(v reflect.Value) reflect.Value {
	if w.address != nil {
		switch a := v.Interface().(type) {
		case netip.Addr:
			return reflect.ValueOf(w.address(a))
		case netip.Prefix:
			return reflect.ValueOf(netip.PrefixFrom(w.address(a.Addr()), a.Bits()))
		case netip.AddrPort:
			return reflect.ValueOf(netip.AddrPortFrom(w.address(a.Addr()), a.Port()))
		}
	}
	out := reflect.New(v.Type()).Elem()
	out.Set(v)
	for i := range v.NumField() {
		if field := v.Type().Field(i); field.IsExported() {
			out.Field(i).Set(w.copy(v.Field(i), roleOf(v.Type(), field)))
		}
	}
	return out
}
