package report

import (
	"bytes"
	"encoding/json"
	"math/bits"
	"reflect"
	"strings"
	"unicode/utf8"
)

// The length of JSON says little of what it decodes to: the three bytes "{}," can
// be a finding of 144. So a report is weighed first.

// A scale adds up the memory that json.Unmarshal would keep of valid JSON.
type scale struct {
	data []byte
	at   int

	bytes   int            // in all
	longest int            // of the strings and numbers, as written
	lists   map[string]int // the lengths of the outermost object's lists, by the field's name

	fields map[reflect.Type]map[string]reflect.StructField // by their keys
}

// What Go's runtime adds.
const (
	perMap      = 400
	perMapEntry = 112
	perZone     = 512 // of an IPv6 address
)

// weigh takes valid JSON, and the struct that it is for.
func weigh(data []byte, t reflect.Type) *scale {
	s := &scale{data: data, lists: map[string]int{}, fields: map[reflect.Type]map[string]reflect.StructField{}}
	s.value(t, 0)
	return s
}

// makeRoom sizes the outermost lists of an empty struct. They are weighed as if
// they never grew.
func (s *scale) makeRoom(v reflect.Value) {
	for name, n := range s.lists {
		v.FieldByName(name).Grow(n)
	}
}

// value passes one value, which is thrown away if t is nil. It returns the length of a list.
func (s *scale) value(t reflect.Type, depth int) (length int) {
	if t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
		s.bytes += int(t.Size())
	}
	switch s.peek() {
	case '{':
		s.object(t, depth)
	case '[':
		return s.list(t, depth)
	default:
		if text := s.token(); t != nil && text[0] == '"' {
			s.text(text)
			if t.Kind() == reflect.Struct && bytes.ContainsAny(text, `%\`) {
				s.bytes += perZone
			}
		}
	}
	return 0
}

func is(t reflect.Type, kind reflect.Kind) bool { return t != nil && t.Kind() == kind }

func (s *scale) object(t reflect.Type, depth int) {
	if is(t, reflect.Map) {
		s.bytes += perMap
	}
	for s.at++; s.peek() != '}'; {
		var field reflect.StructField
		switch key := s.token(); {
		case is(t, reflect.Map):
			s.text(key)
			field.Type, s.bytes = t.Elem(), s.bytes+perMapEntry
		case is(t, reflect.Struct):
			field = s.field(t, key)
		}
		if n := s.value(field.Type, depth+1); n > 0 && depth == 0 {
			s.lists[field.Name] = max(s.lists[field.Name], n)
		}
	}
	s.at++
}

func (s *scale) list(t reflect.Type, depth int) (length int) {
	var item reflect.Type
	if is(t, reflect.Slice) {
		item = t.Elem()
	}
	for s.at++; s.peek() != ']'; length++ {
		s.value(item, depth+1)
	}
	if s.at++; item == nil {
		return 0
	}
	switch size := length * int(item.Size()); {
	case depth == 1, length == 0:
		s.bytes += size
	case length <= 256: // it doubles
		s.bytes += int(item.Size()) << bits.Len(uint(length-1))
	default: // it grows by quarters, and what it leaves behind is too small to use again
		s.bytes += 6 * size
	}
	return length
}

func (s *scale) text(quoted []byte) {
	n := len(quoted) - 2
	if !utf8.Valid(quoted) {
		n *= 3 // as each bad byte is replaced
	}
	s.bytes += (n + 7) &^ 7
}

// field finds a key's as encoding/json does, which heeds neither case nor escapes.
func (s *scale) field(t reflect.Type, quoted []byte) reflect.StructField {
	if s.fields[t] == nil {
		s.fields[t] = map[string]reflect.StructField{}
		for _, f := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); key != "" {
				s.fields[t][key] = f
			}
		}
	}
	const longestKey = 256 // escaped throughout
	f, ok := s.fields[t][string(quoted[1:len(quoted)-1])]
	if ok || len(quoted) > longestKey {
		return f
	}
	var written string
	_ = json.Unmarshal(quoted, &written) // it is valid
	for key, f := range s.fields[t] {
		if strings.EqualFold(key, written) {
			return f
		}
	}
	return f
}

// peek returns the first byte of the next value, or the bracket that ends the values.
func (s *scale) peek() byte {
	for s.data[s.at] <= ' ' || s.data[s.at] == ',' || s.data[s.at] == ':' {
		s.at++
	}
	return s.data[s.at]
}

// token passes a string, a number or a word.
func (s *scale) token() []byte {
	from := s.at
	if s.data[from] == '"' {
		for s.at++; s.data[s.at] != '"'; s.at++ {
			if s.data[s.at] == '\\' {
				s.at++
			}
		}
		s.at++
	} else {
		s.at += bytes.IndexAny(s.data[from:], ",]} \t\r\n") // the outermost object has yet to end
	}
	s.longest = max(s.longest, s.at-from)
	return s.data[from:s.at]
}
