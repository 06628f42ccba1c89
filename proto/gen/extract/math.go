package extract

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"rcuda/proto/api"
)

var mathHeaders = map[string]string{
	"cublas": "cublas.h", "cublaslt": "cublasLt.h", "cufft": "cufftXt.h", "curand": "curand.h", "cusparse": "cusparse.h",
	"cusolver": "cusolverDn.h cusolverSp_LOWLEVEL_PREVIEW.h cusolverRf.h", "cudnn": "cudnn.h",
}

// MathUnit is C that declares a math library's functions, given the headers that Gather has prepared.
func MathUnit(m *api.MathLibrary) string {
	return "#include <stdbool.h>\ntypedef unsigned short __half, __nv_bfloat16;\n#define CUBLASAPI\n#include <" +
		strings.ReplaceAll(mathHeaders[m.Name], " ", ">\n#include <") + ">\n"
}

// forCPlusPlus starts a run of prototypes that take half-precision numbers, which only C++ is shown.
var forCPlusPlus = regexp.MustCompile(`#if defined\(__cplusplus\)(\s+(CUBLASAPI|cublasStatus_t|CUSPARSE_DEPRECATED))`)

// places are the directories of an installation that may hold headers, or libraries. Conda has two of each.
func places(root, name string) []string {
	return []string{filepath.Join(root, name), filepath.Join(root, "targets/x86_64-linux", name)}
}

// Gather fills a directory with the headers of an installation, changed so that C sees every exported function.
func Gather(root, into string) error {
	for _, dir := range places(root, "include") {
		files, _ := os.ReadDir(dir) // most layouts have only one of them
		for _, file := range files {
			from, to := filepath.Join(dir, file.Name()), filepath.Join(into, file.Name())
			if homeOf(from) == "" {
				if err := os.Symlink(from, to); err != nil && !errors.Is(err, os.ErrExist) {
					return err
				}
				continue
			}
			text, err := os.ReadFile(from)
			if err == nil {
				err = os.WriteFile(to, forCPlusPlus.ReplaceAll(text, []byte("#if 1$1")), 0o644)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// homeOf gives the ABI package for what a header defines, or "" if the header is no math library's.
func homeOf(header string) string {
	name := strings.ToLower(strings.Replace(filepath.Base(header), "cudalibxt", "cufft", 1))
	if name == "library_types.h" {
		return api.CommonPackage
	}
	home := ""
	for _, m := range api.MathLibraries() {
		if strings.HasPrefix(name, m.Name) {
			home = m.Name // cublaslt comes after cublas
		}
	}
	return home
}

func definedIn(typ cc.Type) string {
	switch typ := typ.(type) {
	case *cc.EnumType:
		return typ.Enumerators()[0].Position().Filename
	case *cc.StructType, *cc.UnionType:
		if fields := fieldsOf(typ); len(fields) > 0 && fields[0].Declarator() != nil {
			return fields[0].Declarator().Position().Filename
		}
	}
	if d := typ.Typedef(); d != nil {
		return d.Position().Filename
	}
	return ""
}

// driverTypes are the driver's names for the handles that math libraries take, by their tags.
var driverTypes = map[string]string{"*CUstream_st": "CUstream", "*CUgraph_st": "CUgraph"}

// spellMath spells the types that the driver's rules would get wrong, and gives "" for any other.
func (t *typeTable) spellMath(typ cc.Type) api.Type {
	name, ours := "", false
	if d := typ.Typedef(); d != nil {
		name, ours = d.Name(), homeOf(d.Position().Filename) != ""
	}
	switch typ := typ.(type) {
	case *cc.StructType:
		return map[string]api.Type{"float2": "complex64", "double2": "complex128", "_IO_FILE": "void"}[tagOf(typ)]
	case *cc.PointerType:
		id := identity(typ)
		if own := driverTypes[id]; own != "" {
			return t.define(typ, api.TypeDef{Name: own, Kind: api.Opaque, Tag: id[1:], C: "struct " + id[1:] + " *", Home: "cu"})
		}
		// Some handles point to void, or to a struct of reserved words. A const one is the same handle.
		plain := strings.Replace(name, "Const", "", 1)
		if kind := typ.Elem().Kind(); ours && (kind == cc.Void || kind == cc.Struct) && t.declared(plain) != nil {
			return t.define(typ, api.TypeDef{Name: plain, Kind: api.Opaque, C: plain})
		}
	case *cc.PredefinedType:
		if ours && cc.IsIntegerType(typ) && name != "cusolver_int_t" {
			return t.define(typ, api.TypeDef{Name: name, Kind: api.Integer, Of: number(typ), C: name})
		}
	}
	return ""
}

// Math reads both releases of a math library from the installations of CUDA 12 and 13, and merges them.
func Math(m *api.MathLibrary, roots [2]string) (*api.Library, error) {
	var releases [2]*api.Library
	for i, root := range roots {
		var err error
		if releases[i], err = mathRelease(m, root, m.Sonames[i]); err != nil {
			return nil, fmt.Errorf("%s of CUDA %d: %w", m.Title, api.Majors[i], err)
		}
	}
	for i, lib := range releases {
		for j := range lib.Functions {
			f, other := &lib.Functions[j], releases[1-i]
			twin := other.Function(f.Name)
			if twin == nil {
				f.Only = api.Majors[i]
			} else if f.Result != "" && twin.Result != "" && !slices.EqualFunc(f.Params, twin.Params, func(p, q api.Field) bool {
				return lib.SameLayout(p.Type, other, q.Type)
			}) {
				return nil, fmt.Errorf("the releases disagree on the parameters of %s", f.Name)
			}
		}
	}
	old, lib := releases[0], releases[1]
	for _, def := range old.Types {
		if now := lib.Def(api.Type(def.Name)); now != nil {
			for _, value := range def.Values {
				if !slices.ContainsFunc(now.Values, func(c api.Constant) bool { return c.Name == value.Name }) {
					now.Values = append(now.Values, value)
				}
			}
		}
	}
	Merge(lib, old)
	return lib, nil
}

func mathExports(root, soname string) (names []string, err error) {
	for _, dir := range places(root, "lib") {
		if names, err = Exports(filepath.Join(dir, soname)); err == nil {
			break
		}
	}
	return names, err
}

func mathRelease(m *api.MathLibrary, root, soname string) (*api.Library, error) {
	include, err := os.MkdirTemp("", "headers")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(include) }()
	if err := Gather(root, include); err != nil {
		return nil, err
	}
	ast, err := parse(MathUnit(m), include)
	if err != nil {
		return nil, err
	}
	symbols, err := mathExports(root, soname)
	if err != nil {
		return nil, err
	}
	types := newTypeTable(ast, include, true)
	lib := &api.Library{Soname: soname, Macros: macros(ast, func(name, file string) bool {
		return homeOf(file) == m.Name && strings.HasPrefix(name, "CU") && !strings.HasSuffix(name, "_")
	})}
	for _, symbol := range symbols {
		lib.Functions = append(lib.Functions, types.function(symbol))
	}
	for _, part := range m.Parts {
		if symbols, err = mathExports(root, part); err != nil {
			return nil, err
		}
		for _, symbol := range symbols {
			if f := lib.Function(symbol); f != nil {
				f.Part = part
			}
		}
	}
	lib.Types = types.all()
	return lib, nil
}
