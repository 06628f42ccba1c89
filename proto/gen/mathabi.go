package gen

import (
	"fmt"
	"regexp"
	"slices"

	"rcuda/proto/api"
)

// emitMathABI writes the types and constants of the math libraries, each in the package of the header that defines it.
func emitMathABI(a *api.API, out *output) error {
	homes := map[string]string{api.CommonPackage: "NVIDIA's math libraries in common"}
	for _, m := range a.Math {
		homes[m.Name] = m.Title
	}
	for home, title := range homes {
		w := abiWriter{new(file), goSpeller{api: a, prefix: home + "."}, map[string]bool{}}
		for _, m := range a.Math {
			w.lib = m.Library
			for i := range m.Types {
				if def := &m.Types[i]; def.Home == home {
					name := w.typ(api.Type(def.Name))
					if w.first(name) {
						w.definition(name, def)
					}
					w.constants(name, def.Values)
				}
			}
			if m.Name == home {
				w.constants("", m.Macros)
			}
		}
		f := out.create(fmt.Sprintf("proto/abi/%s/types.gen.go", home))
		f.line("// Package %s holds the types and constants of %s, under NVIDIA's names and with C's layouts.", home, title)
		f.goSource(a, home, w.file)
	}
	return nil
}

var qualifier = regexp.MustCompile(`\b([a-z]+)\.[A-Z]`)

// goSource writes a package clause, and then body behind the imports of the ABI and the others that it needs.
func (f *file) goSource(a *api.API, name string, body *file) {
	paths := map[string]string{
		"unsafe": "unsafe", "cu": "rcuda/proto/abi/cu", api.CommonPackage: "rcuda/proto/abi/" + api.CommonPackage,
		"libcall": "rcuda/proto/libcall",
	}
	for _, m := range a.Math {
		paths[m.Name] = "rcuda/proto/abi/" + m.Name
	}
	var imports []string
	for _, match := range qualifier.FindAllSubmatch(body.Bytes(), -1) {
		if path := paths[string(match[1])]; path != "" && !slices.Contains(imports, path) {
			imports = append(imports, path)
		}
	}
	f.line("package %s\n", name)
	if len(imports) > 0 {
		f.line("import (")
		if i := slices.Index(imports, "unsafe"); i >= 0 {
			imports = slices.Delete(imports, i, i+1)
			f.line("%q\n", "unsafe")
		}
		for _, path := range imports {
			f.line("%q", path)
		}
		f.line(")\n")
	}
	f.Write(body.Bytes())
}
