package extract

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"rcuda/proto/api"
)

// typeTable gives each C type one name, however many typedefs lead to it, and records its definition.
type typeTable struct {
	ast   *cc.AST
	names map[string]string // by identity
	defs  map[string]*api.TypeDef
	math  bool // the headers are a math library's
}

func newTypeTable(ast *cc.AST, include string, math bool) *typeTable {
	t := &typeTable{ast: ast, names: map[string]string{}, defs: map[string]*api.TypeDef{}, math: math}
	var public []cc.Type
	for _, name := range slices.Sorted(maps.Keys(ast.Scope.Nodes)) {
		for _, node := range ast.Scope.Nodes[name] {
			if !strings.HasPrefix(node.Position().Filename, include) || strings.HasPrefix(name, "PFN_") {
				continue
			}
			typed, ok := node.(interface{ Type() cc.Type })
			if !ok {
				continue
			}
			if d, ok := node.(*cc.Declarator); ok {
				if !d.IsTypename() {
					continue
				}
				id := identity(d.Type())
				if old, ok := t.names[id]; id != "" && (!ok || rank(d.Type(), name) < rank(d.Type(), old)) {
					t.names[id] = name
				}
			}
			if _, enumerator := node.(*cc.Enumerator); !enumerator && t.wanted(name, node) {
				public = append(public, typed.Type())
			}
		}
	}
	for _, typ := range public {
		if identity(typ) != "" && !typ.IsIncomplete() {
			t.spell(typ, "")
		}
	}
	return t
}

// wanted reports whether a type belongs in the snapshot even if no function mentions it.
func (t *typeTable) wanted(name string, node cc.Node) bool {
	if t.math {
		return homeOf(node.Position().Filename) != ""
	}
	return publicName.MatchString(name)
}

// rank is lowest for the typedef that programs use: the one named after the tag, or else the shortest
// (CUDA_MEMCPY2D, not CUDA_MEMCPY2D_v2).
func rank(typ cc.Type, name string) int {
	if typ.Kind() != cc.Ptr && api.Stem(name) == name {
		if rest, ok := strings.CutPrefix(tagOf(typ), name); ok && slices.Contains([]string{"", "_st", "_enum", "_union"}, rest) {
			return 0
		}
	}
	return len(name)
}

// identity is the same for all spellings of a struct, union, enum or opaque pointer, and empty for other types.
func identity(typ cc.Type) string {
	switch typ := typ.(type) {
	case *cc.EnumType:
		if values := typ.Enumerators(); len(values) > 0 {
			return "enum " + values[0].Token.SrcStr()
		}
	case *cc.StructType, *cc.UnionType:
		if fields := fieldsOf(typ); len(fields) > 0 && fields[0].Declarator() != nil {
			return fields[0].Declarator().Position().String()
		}
		return tagOf(typ)
	case *cc.PointerType:
		if elem := typ.Elem(); elem.Kind() == cc.Struct && elem.IsIncomplete() {
			return "*" + tagOf(elem)
		}
	}
	return ""
}

func tagOf(typ cc.Type) string {
	tag := typ.(interface{ Tag() cc.Token }).Tag()
	return tag.SrcStr()
}

func fieldsOf(typ cc.Type) []*cc.Field {
	record := typ.(interface {
		NumFields() int
		FieldByIndex(int) *cc.Field
	})
	fields := make([]*cc.Field, record.NumFields())
	for i := range fields {
		fields[i] = record.FieldByIndex(i)
	}
	return fields
}

func (t *typeTable) declared(name string) *cc.Declarator {
	for _, node := range t.ast.Scope.Nodes[name] {
		if d, ok := node.(*cc.Declarator); ok {
			return d
		}
	}
	return nil
}

func (t *typeTable) function(symbol string) api.Function {
	f := api.Function{Name: symbol}
	// The two default-stream variants share a signature, and headers may declare either.
	plain, _ := api.WithoutPerThread(symbol)
	d := cmp.Or(t.declared(symbol), t.declared(plain), t.declared(plain+"_ptsz"), t.declared(plain+"_ptds"))
	if d == nil {
		return f
	}
	signature := d.Type().(*cc.FunctionType)
	f.Result = t.spell(signature.Result(), "")
	for i, p := range signature.Parameters() {
		if p.Type().Kind() != cc.Void {
			f.Params = append(f.Params, api.Field{Name: cmp.Or(p.Name(), fmt.Sprint("arg", i)), Type: t.spell(p.Type(), "")})
		}
	}
	return f
}

// spell names a type and records it. fallback names a type that has no name in C.
func (t *typeTable) spell(typ cc.Type, fallback string) api.Type {
	if t.math {
		if name := t.spellMath(typ); name != "" {
			return name
		}
	}
	switch typ := typ.(type) {
	case *cc.ArrayType:
		return api.Type(fmt.Sprintf("[%d]", typ.Len())) + t.spell(typ.Elem(), fallback)
	case *cc.PointerType:
		return t.spellPointer(typ)
	case *cc.EnumType, *cc.StructType, *cc.UnionType:
		return t.spellTagged(typ, fallback)
	}
	if d := typ.Typedef(); d != nil && publicName.MatchString(d.Name()) && typ.Kind() != cc.Void && !t.math {
		name := d.Name()
		if stem := t.declared(api.Stem(name)); stem != nil && stem.Type().Size() == typ.Size() {
			name = stem.Name()
		}
		return t.define(typ, api.TypeDef{Name: name, Kind: api.Integer, Of: number(typ), C: name})
	}
	return number(typ)
}

func (t *typeTable) spellPointer(typ *cc.PointerType) api.Type {
	if id := identity(typ); id != "" {
		name := cmp.Or(t.names[id], id[1:])
		return t.define(typ, api.TypeDef{Name: name, Kind: api.Opaque, Tag: id[1:], C: "struct " + id[1:] + " *"})
	}
	if typ.Elem().Kind() == cc.Function {
		name := typ.Typedef().Name()
		return t.define(typ, api.TypeDef{Name: name, Kind: api.Callback, C: name})
	}
	if typ.Elem().Attributes().IsConst() {
		return "*const " + t.spell(typ.Elem(), "")
	}
	return "*" + t.spell(typ.Elem(), "")
}

func (t *typeTable) spellTagged(typ cc.Type, fallback string) api.Type {
	def := api.TypeDef{Kind: map[cc.Kind]api.Kind{cc.Enum: api.Enum, cc.Struct: api.Struct, cc.Union: api.Union}[typ.Kind()]}
	def.C = t.names[identity(typ)]
	def.Name = cmp.Or(def.C, tagOf(typ), fallback)
	if def.C == "" && tagOf(typ) != "" {
		def.C = string(def.Kind) + " " + def.Name
	}
	if t.defs[def.Name] != nil {
		return api.Type(def.Name)
	}
	if enum, ok := typ.(*cc.EnumType); ok {
		def.Of = "uint32"
		for _, e := range enum.Enumerators() {
			value, _ := integer(e.Value())
			if value < 0 {
				def.Of = "int32"
			}
			def.Values = append(def.Values, api.Constant{Name: e.Token.SrcStr(), Value: value})
		}
		return t.define(typ, def)
	}
	t.define(typ, def) // before the members, which may point back at it
	for _, f := range fieldsOf(typ) {
		name := cmp.Or(f.Name(), "anonymous")
		def.Fields = append(def.Fields, api.Field{Name: name, Type: t.spell(f.Type(), def.Name+"_"+name), Offset: int(f.Offset())})
	}
	return t.define(typ, def)
}

func (t *typeTable) define(typ cc.Type, def api.TypeDef) api.Type {
	def.Size, def.Align = int(typ.Size()), typ.Align()
	if t.math && def.Home == "" {
		def.Home = cmp.Or(homeOf(definedIn(typ)), api.CommonPackage)
	}
	t.defs[def.Name] = &def
	return api.Type(def.Name)
}

func (t *typeTable) all() []api.TypeDef {
	var list []api.TypeDef
	for _, name := range slices.Sorted(maps.Keys(t.defs)) {
		list = append(list, *t.defs[name])
	}
	return list
}

func number(typ cc.Type) api.Type {
	bits := 8 * typ.Size()
	switch {
	case typ.Kind() == cc.Void:
		return "void"
	case typ.Kind() == cc.Char:
		return "char"
	case cc.IsFloatingPointType(typ):
		return api.Type(fmt.Sprint("float", bits))
	case cc.IsSignedInteger(typ):
		return api.Type(fmt.Sprint("int", bits))
	}
	return api.Type(fmt.Sprint("uint", bits))
}
