package contract

import (
	"cmp"
	"fmt"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// AddJSON adds the keys of a document, which encoding/json makes from the named
// type of the package in dir.
func (r Record) AddJSON(m *Module, document, dir, typeName string) error {
	pkg, err := m.declarations(m.packages[dir])
	if err != nil {
		return err
	}
	object := pkg.Scope().Lookup(typeName)
	if object == nil {
		return fmt.Errorf("%s has no type %s, from which to read the JSON keys of %s", dir, typeName, document)
	}
	r.addValue("json "+document+" ", object.Type(), nil)
	return nil
}

// addValue adds the keys within a value, and returns the value's JSON type. Outer has
// the types that enclose it.
func (r Record) addValue(path string, t types.Type, outer []types.Type) string {
	methods := types.NewMethodSet(types.NewPointer(t))
	switch {
	case methods.Lookup(nil, "MarshalText") != nil:
		return "string"
	case methods.Lookup(nil, "MarshalJSON") != nil:
		return typeString(t)
	case slices.Contains(outer, t):
		return "recursive"
	}
	outer = append(outer, t)
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return r.addValue(path, t.Elem(), outer)
	case *types.Slice:
		return "list of " + r.addValue(path+"[]", t.Elem(), outer)
	case *types.Array:
		return "list of " + r.addValue(path+"[]", t.Elem(), outer)
	case *types.Map:
		return "map of " + r.addValue(path+".*", t.Elem(), outer)
	case *types.Struct:
		r.addKeys(path, t, outer)
		return "object"
	case *types.Basic:
		switch {
		case t.Info()&types.IsInteger != 0:
			return "integer"
		case t.Info()&types.IsFloat != 0:
			return "number"
		}
	}
	return typeString(t.Underlying())
}

func (r Record) addKeys(path string, s *types.Struct, outer []types.Type) {
	for i := range s.NumFields() {
		field, tag := s.Field(i), reflect.StructTag(s.Tag(i)).Get("json")
		key, options, _ := strings.Cut(tag, ",")
		switch {
		case tag == "-":
		case field.Embedded() && key == "":
			r.addValue(path, field.Type(), outer)
		case field.Exported():
			name := path + "." + cmp.Or(key, field.Name())
			definition := r.addValue(name, field.Type(), outer)
			if strings.Contains(options, "omit") {
				definition += ", optional"
			}
			r[name] = definition
		}
	}
}
