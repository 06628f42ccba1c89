// Package extract reads signatures, layouts and constants out of an installed CUDA toolkit, to make the snapshot.
package extract

import (
	"cmp"
	"debug/elf"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"modernc.org/cc/v4"

	"rcuda/proto/api"
)

// Source says where a library's facts come from.
type Source struct {
	Soname  string
	Include string // the toolkit's header directory
	Object  string // the shared object, or its stub, that lists the exports
}

// The private macro uncovers the prototypes of older symbol versions, which the libraries still export.
const (
	driverUnit = `#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudaProfiler.h>
#include <cudaProfilerTypedefs.h>
`
	runtimeUnit = `#define __CUDA_API_VERSION_INTERNAL
#include <cuda_runtime_api.h>
#include <cuda_profiler_api.h>
`
)

var publicName = regexp.MustCompile(`^(CU|cu[A-Zd]|CUDART_VERSION$)`)

// Library reads one library.
func Library(src Source) (*api.Library, error) {
	unit, versionMacro := runtimeUnit, "CUDART_VERSION"
	if src.Soname == api.DriverSoname {
		unit, versionMacro = driverUnit, "CUDA_VERSION"
	}
	ast, err := parse(unit, src.Include)
	if err != nil {
		return nil, fmt.Errorf("parsing the headers of %s: %w", src.Soname, err)
	}
	symbols, err := Exports(src.Object)
	if err != nil {
		return nil, err
	}
	types := newTypeTable(ast, src.Include, false)
	lib := &api.Library{Soname: src.Soname, Macros: macros(ast, func(name, file string) bool {
		return publicName.MatchString(name) && strings.HasPrefix(file, src.Include)
	})}
	for _, symbol := range symbols {
		lib.Functions = append(lib.Functions, types.function(symbol))
	}
	for _, m := range lib.Macros {
		if m.Name == versionMacro {
			lib.Version = int(m.Value)
		}
	}
	lib.Types = types.all()
	return lib, setProcVersions(lib, ast)
}

// Exports lists the functions that a shared object defines, sorted.
func Exports(path string) ([]string, error) {
	f, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	symbols, err := f.DynamicSymbols()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var names []string
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Name != "_init" && s.Name != "_fini" {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Merge adds to lib what only an older release of the same library has. The driver has one SONAME for all releases.
func Merge(lib, older *api.Library) {
	lib.Functions = merge(lib.Functions, older.Functions, func(f api.Function) string { return f.Name })
	lib.Types = merge(lib.Types, older.Types, func(d api.TypeDef) string { return d.Name })
	lib.Macros = merge(lib.Macros, older.Macros, func(c api.Constant) string { return c.Name })
	for i := range lib.Functions {
		f := &lib.Functions[i]
		if old := older.Function(f.Name); old != nil && f.Result == "" {
			*f = *old
		} else if old != nil && f.Since == 0 {
			f.Since = old.Since
		}
	}
}

func merge[T any](newer, older []T, key func(T) string) []T {
	all := slices.Concat(newer, older)
	slices.SortStableFunc(all, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	return slices.CompactFunc(all, func(a, b T) bool { return key(a) == key(b) })
}

func parse(unit, include string) (*cc.AST, error) {
	cfg, err := cc.NewConfig("linux", "amd64")
	if err != nil {
		return nil, err
	}
	cfg.SysIncludePaths = append([]string{include}, cfg.SysIncludePaths...)
	cfg.IncludePaths = append([]string{"", include}, cfg.IncludePaths...)
	cfg.EvalAllMacros = true
	return cc.Translate(cfg, []cc.Source{
		{Name: "<predefined>", Value: cfg.Predefined},
		{Name: "<builtin>", Value: cc.Builtin},
		{Name: "unit.c", Value: unit},
	})
}

func macros(ast *cc.AST, wanted func(name, file string) bool) []api.Constant {
	var list []api.Constant
	for _, name := range slices.Sorted(maps.Keys(ast.Macros)) {
		m := ast.Macros[name]
		if m.IsFnLike || !wanted(name, m.Position().Filename) {
			continue
		}
		// An alias of an enumerator would evaluate to 0 here, as it does in #if.
		if body := m.ReplacementList(); len(body) == 1 && body[0].Ch == rune(cc.IDENTIFIER) {
			continue
		}
		if value, ok := integer(m.Value()); ok {
			list = append(list, api.Constant{Name: name, Value: value})
		}
	}
	return list
}

func integer(v cc.Value) (int64, bool) {
	switch v := v.(type) {
	case cc.Int64Value:
		return int64(v), true
	case cc.UInt64Value:
		return int64(v), true
	}
	return 0, false
}
