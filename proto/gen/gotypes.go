package gen

import (
	"fmt"
	"go/token"
	"strings"

	"rcuda/proto/api"
)

// goSpeller spells one library's C types in Go.
type goSpeller struct {
	api    *api.API
	lib    *api.Library
	prefix string // "cu.", "cudart." or, inside those packages, ""; for a math library, the package to leave out
}

// newSpeller returns the speller for code outside the ABI packages.
func newSpeller(a *api.API, lib *api.Library) goSpeller {
	if lib == a.Driver {
		return goSpeller{a, lib, "cu."}
	}
	return goSpeller{a, lib, "cudart."}
}

func (s goSpeller) typ(t api.Type) string {
	if elem, ok := t.Pointee(); ok {
		if elem == "void" {
			return "uintptr"
		}
		return "*" + s.typ(elem)
	}
	if n, elem, ok := t.Array(); ok {
		return fmt.Sprintf("[%d]%s", n, s.typ(elem))
	}
	switch {
	case t == "char":
		return "byte"
	case t.IsNumber():
		return string(t)
	case s.lib.Def(t) != nil && s.lib.Def(t).Home != "":
		return strings.TrimPrefix(s.lib.Def(t).Home+"."+api.GoName(string(t)), s.prefix)
	case s.lib == s.api.Runtime12 && s.api.ChangedType(t):
		return s.prefix + api.GoName(string(t)) + api.OldSuffix
	}
	return s.prefix + api.GoName(string(t))
}

// params spells a parameter list.
func (s goSpeller) params(params []api.Field) string {
	return join(params, func(_ int, p api.Field) string { return goParam(p.Name) + " " + s.typ(p.Type) })
}

func goParam(name string) string {
	if token.IsKeyword(name) || len(name) == 1 {
		return name + "_" // single letters are the receivers'
	}
	return name
}

func join[T any](items []T, spell func(int, T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = spell(i, item)
	}
	return strings.Join(parts, ", ")
}
