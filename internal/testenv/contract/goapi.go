package contract

import (
	"go/types"
	"slices"
	"strings"
)

// AddAPI adds the exported names of every package that another module can import.
func (r Record) AddAPI(m *Module) error {
	for dir, p := range m.packages {
		if p.Name == "main" || slices.Contains(strings.Split(dir, "/"), "internal") {
			continue
		}
		pkg, err := m.declarations(p)
		if err != nil {
			return err
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				r.addObject("go "+pkg.Name()+"."+name, object)
			}
		}
	}
	return nil
}

func (r Record) addObject(name string, object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		r[name] = "const " + typeString(o.Type()) + " = " + o.Val().ExactString()
	case *types.Var:
		r[name] = "var " + typeString(o.Type())
	case *types.Func:
		r[name] = typeString(o.Type())
	case *types.TypeName:
		r.addType(name, types.Unalias(o.Type()))
	}
}

// addType gives each field and method a name of its own, so that a new one is an
// addition. An interface stays whole: a new method breaks those who implement it.
func (r Record) addType(name string, t types.Type) {
	definition := "type"
	if named, ok := t.(*types.Named); ok {
		definition += typeParameters(named.TypeParams())
	}
	if s, ok := t.Underlying().(*types.Struct); ok {
		r[name] = definition + " struct"
		r.addFields(name, s)
	} else {
		r[name] = definition + " " + typeString(t.Underlying())
	}
	onValues := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if o := method.Obj(); o.Exported() {
			receiver := "method "
			if onValues.Lookup(o.Pkg(), o.Name()) == nil {
				receiver = "pointer method "
			}
			r[name+"."+o.Name()] = receiver + typeString(o.Type())
		}
	}
}

func (r Record) addFields(name string, s *types.Struct) {
	for field := range s.Fields() {
		if field.Exported() {
			r[name+"."+field.Name()] = "field " + typeString(field.Type())
		}
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			r.addFields(name, inner)
		}
	}
}

// typeString formats a type. It leaves out the names of a function's parameters, on
// which no caller depends.
func typeString(t types.Type) string {
	f, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	params := typeStrings(f.Params())
	results := strings.Join(typeStrings(f.Results()), ", ")
	if f.Variadic() {
		last := len(params) - 1
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	if f.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("func" + typeParameters(f.TypeParams()) + "(" + strings.Join(params, ", ") + ") " + results)
}

func typeStrings(list *types.Tuple) []string {
	var words []string
	for v := range list.Variables() {
		words = append(words, typeString(v.Type()))
	}
	return words
}

func typeParameters(list *types.TypeParamList) string {
	var words []string
	for p := range list.TypeParams() {
		words = append(words, p.Obj().Name()+" "+typeString(p.Constraint()))
	}
	if words == nil {
		return ""
	}
	return "[" + strings.Join(words, ", ") + "]"
}
