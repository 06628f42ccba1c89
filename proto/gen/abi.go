package gen

import "rcuda/proto/api"

// emitABI writes NVIDIA's types and constants as Go.
func emitABI(a *api.API, out *output) error {
	driver := abiWriter{out.create("proto/abi/cu/types.gen.go"), goSpeller{a, a.Driver, ""}, map[string]bool{}}
	driver.line("package cu\n\nimport \"unsafe\"\n")
	driver.library()
	driver.names("CUresult", "resultNames")

	runtime := abiWriter{out.create("proto/abi/cudart/types.gen.go"), goSpeller{a, a.Runtime13, ""}, map[string]bool{}}
	runtime.line("package cudart\n\nimport (\n\"unsafe\"\n\n\"rcuda/proto/abi/cu\"\n)\n")
	runtime.library()
	runtime.names("cudaError_t", "errorNames")
	runtime.lib = a.Runtime12
	runtime.library()
	return nil
}

type abiWriter struct {
	*file
	goSpeller
	written map[string]bool
}

// first reports whether name is new: CUDA 12 adds only what CUDA 13 lacks.
func (w abiWriter) first(name string) bool {
	seen := w.written[name]
	w.written[name] = true
	return !seen
}

func (w abiWriter) library() {
	for i := range w.lib.Types {
		def := &w.lib.Types[i]
		name := w.typ(api.Type(def.Name))
		if w.first(name) {
			w.definition(name, def)
		}
		w.constants(name, def.Values)
	}
	w.constants("", w.lib.Macros)
}

func (w abiWriter) constants(typ string, values []api.Constant) {
	var lines file
	for _, v := range values {
		if name := api.GoName(v.Name); w.first(name) {
			lines.line("%s %s = %d", name, typ, v.Value)
		}
	}
	if lines.Len() > 0 {
		w.line("const (\n%s)\n", lines.String())
	}
}

func (w abiWriter) definition(name string, def *api.TypeDef) {
	switch def.Kind {
	case api.Integer, api.Enum:
		w.line("type %s %s\n", name, def.Of)
	case api.Opaque, api.Callback:
		w.line("type %s %s\n", name, w.pointer(def))
	case api.Struct:
		w.line("type %s struct {", name)
		for _, f := range def.Fields {
			if f.Name == "anonymous" {
				w.line("%s", w.typ(f.Type))
			} else {
				w.line("%s %s", api.GoName(f.Name), w.typ(f.Type))
			}
		}
		w.line("}\n")
		// Go pads as C does except under alignas; this stops the build if the two ever part.
		w.line("var _ [%d]byte = [unsafe.Sizeof(%s{})]byte{}\n", def.Size, name)
	case api.Union:
		w.line("type %s struct {\n_ [0]uint%d\nRaw [%d]byte\n}\n", name, 8*min(def.Align, 8), def.Size)
		for _, f := range def.Fields {
			w.line("func (u *%s) %s() *%s { return (*%[3]s)(unsafe.Pointer(u)) }\n", name, api.GoName(f.Name), w.typ(f.Type))
		}
	}
}

// pointer makes a runtime handle the same Go type as the driver's where C does, as with cudaStream_t and CUstream.
func (w abiWriter) pointer(def *api.TypeDef) string {
	for _, other := range w.api.Driver.Types {
		if w.lib != w.api.Driver && def.Kind == api.Opaque && def.Tag != "" && other.Tag == def.Tag {
			return "= cu." + other.Name
		}
	}
	return "uintptr"
}

func (w abiWriter) names(enum api.Type, variable string) {
	w.line("var %s = map[%s]string{", variable, w.typ(enum))
	for _, v := range w.lib.Def(enum).Values {
		w.line("%d: %q,", v.Value, v.Name)
	}
	w.line("}\n")
}
