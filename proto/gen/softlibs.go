package gen

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"rcuda/proto/api"
)

// A function under softgpu/libs says which C functions it is with a comment:
//
//	//softgpu:serves cublas?gemm_v2 cublas[H]gemm
//
// A ? stands for any letters that name an element type, and brackets hold particular ones. Each name also covers its _64
// form. The Go function takes a kit.Call; then, if it has parameters of these names, typ for the type that the letters
// name and index for that of the form's integers; and then C's arguments. It may take any integer as an int, a uint32 or
// one of kit's types, and any pointer as a uintptr. Other parameters must have C's own type. A function that C gives a
// status has no result.
const servesDirective = "//softgpu:serves "

var typeLetters = map[string]string{
	"S": "R32F", "D": "R64F", "C": "C32F", "Z": "C64F", "H": "R16F", "T": "R16BF",
	"s": "R32F", "d": "R64F", "c": "C32F", "z": "C64F", "Sc": "C32F", "Dz": "C64F",
}

// binding joins a C function of a math library to the Go function that serves it.
type binding struct {
	lib     *api.MathLibrary
	fn      *api.Function
	pkg     string
	decl    *ast.FuncDecl
	element string // in package kit
}

// softLibraryFunctions returns the C names of the math libraries' functions that the software GPU implements.
func softLibraryFunctions(a *api.API, root string) (map[string]bool, error) {
	bindings, err := findBindings(a, root)
	names := map[string]bool{}
	for name := range bindings {
		names[name] = true
	}
	return names, err
}

func findBindings(a *api.API, root string) (map[string]binding, error) {
	paths, err := filepath.Glob(filepath.Join(root, "softgpu/libs/*/*.go"))
	if err != nil {
		return nil, err
	}
	bindings := map[string]binding{}
	for _, path := range paths {
		source, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution|parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for _, decl := range source.Decls {
			f, ok := decl.(*ast.FuncDecl)
			if !ok || f.Doc == nil {
				continue
			}
			patterns, ok := strings.CutPrefix(f.Doc.List[len(f.Doc.List)-1].Text, servesDirective)
			if !ok {
				continue
			}
			for pattern := range strings.FieldsSeq(patterns) {
				if err := bind(a, bindings, pattern, binding{pkg: source.Name.Name, decl: f}); err != nil {
					return nil, fmt.Errorf("%s: %w", path, err)
				}
			}
		}
	}
	return bindings, nil
}

func bind(a *api.API, bindings map[string]binding, pattern string, b binding) error {
	anyLetters := "(" + strings.Join(slices.Sorted(maps.Keys(typeLetters)), "|") + ")"
	names, err := regexp.Compile("^" + strings.NewReplacer("?", anyLetters, "[", "(", "]", ")").Replace(pattern) + "(?:_64)?$")
	if err != nil {
		return err
	}
	before := len(bindings)
	for _, b.lib = range a.Math {
		for i := range b.lib.Functions {
			b.fn = &b.lib.Functions[i]
			match := names.FindStringSubmatch(b.fn.Name)
			if match == nil {
				continue
			}
			if other, taken := bindings[b.fn.Name]; taken {
				return fmt.Errorf("%s is served by both %s and %s", b.fn.Name, other.decl.Name, b.decl.Name)
			}
			b.element = typeLetters[match[len(match)-1]]
			bindings[b.fn.Name] = b
		}
	}
	if len(bindings) == before {
		return fmt.Errorf("no library has a function %s", pattern)
	}
	return nil
}

// call spells the call of the Go function.
func (b binding) call(a *api.API) (string, error) {
	args, goTypes := []string{"c"}, []string(nil)
	for _, field := range b.decl.Type.Params.List[1:] {
		for i := range max(len(field.Names), 1) {
			switch leading := goTypes == nil && field.Names != nil; {
			case leading && field.Names[i].Name == "typ":
				args = append(args, "kit."+b.element)
			case leading && field.Names[i].Name == "index" && strings.HasSuffix(b.fn.Name, "_64"):
				args = append(args, "kit.R64I")
			case leading && field.Names[i].Name == "index":
				args = append(args, "kit.R32I")
			default:
				goTypes = append(goTypes, types.ExprString(field.Type))
			}
		}
	}
	if len(goTypes) != len(b.fn.Params) {
		return "", fmt.Errorf("%s has %d parameters, but %s takes %d", b.fn.Name, len(b.fn.Params), b.decl.Name, len(goTypes))
	}
	s := goSpeller{api: a, lib: b.lib.Library}
	for i, p := range b.fn.Params {
		arg := fmt.Sprintf("as[%s](&w[%d])", s.typ(p.Type), i)
		_, pointer := p.Type.Pointee()
		def := b.lib.Def(p.Type)
		integer := def != nil && (def.Kind == api.Enum || def.Kind == api.Integer) || p.Type.IsNumber() && !isFloat(p.Type)
		switch goType := goTypes[i]; {
		case goType == "uintptr" && pointer:
			arg = fmt.Sprintf("w[%d]", i)
		case integer && (goType == "int" || goType == "uint32" || strings.HasPrefix(goType, "kit.")):
			arg = fmt.Sprintf("%s(%s)", goType, arg)
		case !b.lib.FitsWord(p.Type) && !isFloat(p.Type):
			return "", fmt.Errorf("%s: the software GPU cannot take %s in a register", b.fn.Name, p.Name)
		}
		args = append(args, arg)
	}
	call := fmt.Sprintf("%s.%s(%s)", b.pkg, b.decl.Name, strings.Join(args, ", "))
	if b.decl.Type.Results != nil {
		return call, nil
	}
	return fmt.Sprintf("int(%s.Statuses.Of(func() { %s }))", b.pkg, call), nil
}

func isFloat(t api.Type) bool { return t == "float32" || t == "float64" }

// entry spells the C function, which passes a float on as its bits.
func (b binding) entry(index int) string {
	params, args := "void", "0"
	if len(b.fn.Params) > 0 {
		cTypes := map[api.Type]string{"float32": "float", "float64": "double"}
		params = join(b.fn.Params, func(i int, p api.Field) string {
			if isFloat(p.Type) {
				return fmt.Sprintf("%s a%d", cTypes[p.Type], i)
			}
			return fmt.Sprint("word a", i)
		})
		args = "(word[]){" + join(b.fn.Params, func(i int, p api.Field) string {
			if isFloat(p.Type) {
				return fmt.Sprintf("BITS(%s, a%d)", cTypes[p.Type], i)
			}
			return fmt.Sprint("a", i)
		}) + "}"
	}
	return fmt.Sprintf("static word %s(%s) { return enter(DRIVER_FUNCTIONS + %d, %s); }", b.fn.Name, params, index, args)
}

// emitSoftLibraries gives each function of softgpu/libs a C entry point and a row in package cabi's second table.
func emitSoftLibraries(a *api.API, out *output) error {
	bindings, err := findBindings(a, out.root)
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(bindings))
	c, rows := out.create("softgpu/cabi/libraries.gen.h"), new(file)
	imports := map[string]bool{"rcuda/softgpu/libs/kit": true}
	for i, name := range names {
		b := bindings[name]
		call, err := b.call(a)
		if err != nil {
			return err
		}
		c.line("%s", b.entry(i))
		rows.line("{%q, func(c kit.Call, w *words) int { return %s }},", name, call)
		imports["rcuda/softgpu/libs/"+b.pkg] = true
		for _, match := range abiArgument.FindAllStringSubmatch(call, -1) {
			imports["rcuda/proto/abi/"+match[1]] = true
		}
	}
	c.line("\nstatic const word library_entries[] = {")
	for _, name := range names {
		c.line("  (word)%s,", name)
	}
	c.line("};")
	table := out.create("softgpu/cabi/libraries.gen.go")
	table.line("package cabi\n\nimport (")
	for path := range imports {
		table.line("%q", path) // gofmt sorts them
	}
	table.line(")\n\nvar libraryFunctions = [...]libraryFunction{\n%s}", rows)
	return nil
}

var abiArgument = regexp.MustCompile(`as\[\**([a-z]+)\.`)
