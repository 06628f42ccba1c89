package forwarding

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"rcuda/client/library"
	"rcuda/proto/abi"
	"rcuda/proto/api"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/gen/extract"
	"rcuda/proto/libcall"
	"rcuda/server/native"
	"rcuda/test/headers"
	"rcuda/test/loopback"
	"rcuda/test/toolkit"
)

// fact is what gcc says of one parameter.
type fact struct{ class, size, signed, pointee, readOnly int32 }

// The macros give a fact. gcc's classes are 1 for an integer, 5 for a pointer, 8 for a float and 12 for a struct.
const factMacros = `
#define IS(x, type) __builtin_types_compatible_p(__typeof__(x), type)
#define VALUE(x) __builtin_classify_type(x), sizeof(x), IS(x, int) || IS(x, char) || IS(x, signed char), 0, 0
#define POINTER(x) __builtin_classify_type(x), sizeof(x), 0, sizeof(*x), IS(&*x, const __typeof__(*x) *)
`

// recordedFunction is a function with the prototype that NVIDIA's header gives it.
type recordedFunction struct {
	address uintptr
	facts   []fact
	enums   [][]api.Constant // by parameter
	retyped map[string]bool  // the parameters whose notes replace the header's element
}

func (r *recordedFunction) checkFacts(t *testing.T, f *libcall.Function) {
	for i, p := range f.Params {
		got := r.facts[i]
		want := map[libcall.Class][3]int32{
			libcall.Char: {1, 1, 1}, libcall.Signed: {1, 4, 1}, libcall.SmallObject: {1, 4, 1}, libcall.Unsigned: {1, 4}, libcall.Long: {1, 8},
			libcall.Pointer: {5, 8}, libcall.Object: {5, 8}, libcall.Stream: {5, 8},
			libcall.Float: {8, 4}, libcall.Double: {8, 8}, libcall.Complex: {12, 8}, libcall.DoubleComplex: {12, 16},
		}[p.Class]
		if [3]int32{got.class, got.size, got.signed} != want {
			t.Errorf("%s is of class %q, and gcc says %+v", p.Name, p.Class, got)
		}
		for _, use := range p.Uses {
			if !r.retyped[p.Name] && !use.Lent && int32(use.Size) != got.pointee || got.readOnly != 0 && (use.Writes() || use.Op == codec.NewHandle) {
				t.Errorf("%s is %+v, and gcc says %+v", p.Name, use, got)
			}
		}
	}
}

var listener struct {
	sync.Mutex
	hear func(f *libcall.Function, args []int64) uint64
}

func listen(hear func(f *libcall.Function, args []int64) uint64) {
	listener.Lock()
	defer listener.Unlock()
	listener.hear = hear
}

// core stands where the client's Go half would.
var core = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(code uint32, at unsafe.Pointer) uintptr {
		f, _ := library.Decode(code)
		frame, args := (*library.Frame)(at), make([]int64, f.Words)
		frame.Gather(f, args)
		listener.Lock()
		defer listener.Unlock()
		frame.Result[0] = listener.hear(f, args)
		return 0
	})
})

var mathPrototype = regexp.MustCompile(`\b(\w+)\s*(\([^;{}()]*\))\s*;`)

// buildMathLibraries compiles a function for each one that is not refused. It has the header's own parameter list, and calls
// our export, as the header declares it.
func buildMathLibraries(t *testing.T, a *api.API) map[*libcall.Function]*recordedFunction {
	dir, all := t.TempDir(), map[*libcall.Function]*recordedFunction{}
	k := toolkit.Get(t, 13)
	// The way into the core, without the exports of librcuda.so.
	entry, err := os.ReadFile(toolkit.Path("interpose", "libraries.S"))
	loopback.Must(t, err)
	loopback.Must(t, os.WriteFile(filepath.Join(dir, "entry.S"), []byte(strings.Replace(string(entry), `#include "libraries.gen.h"`, "", 1)), 0o600))
	way := filepath.Join(dir, "libway.so")
	headers.GCC(t, k, "void (*core)(unsigned, void *); void forward_to(unsigned code, void *frame) { core(code, frame); }",
		"-x", "none", filepath.Join(dir, "entry.S"), "-shared", "-fPIC", "-o", way)
	*abi.At[uintptr](symbol(t, way, "core")) = core()

	for release, major := range api.Majors {
		k, include := toolkit.Get(t, major), t.TempDir()
		loopback.Must(t, extract.Gather(filepath.Dir(headers.Math(t, major)), include))
		for i, m := range a.Math {
			// The snapshot has checked that the releases agree on the functions that both have.
			var functions []*libcall.Function
			for j, declared := range m.Functions {
				if f := calls.Libraries[i].Function(j); f.Refusal == "" && (declared.Only == 12) == (major == 12) {
					functions = append(functions, f)
				}
			}
			if functions == nil {
				continue
			}
			// The toolkit may have other releases of these headers, so it comes second.
			with := *k
			with.Include = include
			header := headers.GCC(t, &with, extract.MathUnit(m), "-I", k.Include, "-E", "-P")
			path := filepath.Join(dir, fmt.Sprint(m.Name, major, ".so"))
			headers.GCC(t, k, header+recorderSource(t, m, header, functions), "-x", "none", "-DSHIM="+m.Sonames[release],
				toolkit.Path("interpose", "libraries.S"), way, "-shared", "-fPIC", "-w", "-Wl,-Bsymbolic", "-o", path)
			for _, f := range functions {
				all[f] = describeRecorded(t, path, m, f)
			}
		}
	}
	return all
}

func symbol(t *testing.T, path, name string) uintptr {
	object, err := native.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	loopback.Must(t, err)
	address, err := purego.Dlsym(object, name)
	loopback.Must(t, err)
	return address
}

// recorderSource gives each function an array of its facts too.
func recorderSource(t *testing.T, m *api.MathLibrary, header string, functions []*libcall.Function) string {
	lists := map[string]string{}
	for _, match := range slices.Backward(mathPrototype.FindAllStringSubmatch(header, -1)) {
		lists[match[1]] = match[2] // a later one is a call, in an inline function
	}
	var c source
	c.line("%s", factMacros)
	for _, f := range functions {
		if lists[f.Name] == "" {
			t.Fatalf("the headers do not declare %s", f.Name)
		}
		var names, facts []string
		declarations := strings.Split(strings.Trim(lists[f.Name], "()"), ",")
		for i, p := range f.Params {
			if p.Name == fmt.Sprint("arg", i) {
				declarations[i] += " " + p.Name
			}
			names, facts = append(names, p.Name), append(facts, map[bool]string{false: "VALUE(", true: "POINTER("}[p.Uses != nil]+p.Name+")")
		}
		call := f.Name + "(" + strings.Join(names, ", ") + ")"
		c.line("unsigned long recorded_%s(%s) {", f.Name, strings.Join(declarations, ","))
		c.line(`static const int facts[] __asm__("facts_%s") __attribute__((used)) = {%s}; __asm__(".globl facts_%[1]s");`, f.Name, strings.Join(append(facts, "0"), ", "))
		if f.Result == libcall.Void || f.Result.InFloatRegister() {
			c.line("%s; return 0; }", call)
		} else {
			c.line("return (unsigned long)%s; }", call)
		}
	}
	return c.String()
}

func describeRecorded(t *testing.T, path string, m *api.MathLibrary, f *libcall.Function) *recordedFunction {
	r := &recordedFunction{
		address: symbol(t, path, "recorded_"+f.Name), facts: abi.Slice(abi.At[fact](symbol(t, path, "facts_"+f.Name)), len(f.Params)),
		retyped: map[string]bool{},
	}
	row := m.Rows[f.Name]
	for _, p := range m.Function(f.Name).Params {
		var values []api.Constant
		if def := m.Def(p.Type); def != nil {
			values = def.Values
		}
		r.enums = append(r.enums, values)
		terms := slices.Concat(append(slices.Clone(row.Notes[p.Name]), row.Defaults[p.Name])...)
		r.retyped[p.Name] = slices.ContainsFunc(terms, func(term api.Term) bool { return term.Word == "of" })
	}
	return r
}
