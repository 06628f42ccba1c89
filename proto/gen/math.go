package gen

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"rcuda/proto/api"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
)

// mathLibrary is a math library with its rows worked out.
type mathLibrary struct {
	*api.MathLibrary
	index     int
	speller   goSpeller
	statuses  libcall.Statuses
	heading   libcall.Heading
	functions []*mathFunction

	sharedHelpers   map[string]bool
	shared, private []string // its expressions, as Go
	methods         []string // the statements that call its hand-written methods
}

// names is what a package's hand-written files declare and mention.
type names struct{ functions, methods, remote map[string]bool }

func readNames(dir string) (names, error) {
	n := names{map[string]bool{}, map[string]bool{}, map[string]bool{}}
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range paths {
		if strings.HasSuffix(path, ".gen.go") || strings.HasSuffix(path, "_test.go") {
			continue
		}
		source, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return n, err
		}
		ast.Inspect(source, func(e ast.Node) bool {
			if f, ok := e.(*ast.FuncDecl); ok && f.Recv == nil {
				n.functions[f.Name.Name] = true
			} else if ok {
				n.methods[f.Name.Name] = true
			} else if s, ok := e.(*ast.SelectorExpr); ok && lastName(s.X) == "remote" {
				n.remote[s.Sel.Name] = true
			}
			return true
		})
	}
	return n, err
}

// emitMath writes all that is made from the math libraries' rows. Each library has files of its own.
func emitMath(a *api.API, out *output) error {
	shared, err := readNames(filepath.Join(out.root, "proto/libcall"))
	if err != nil {
		return err
	}
	client, err := readNames(filepath.Join(out.root, "client/library"))
	if err != nil {
		return err
	}
	var all []*mathLibrary
	for i, m := range a.Math {
		l := &mathLibrary{MathLibrary: m, index: i, speller: goSpeller{a, m.Library, ""}, sharedHelpers: shared.functions}
		if err := l.resolve(client); err != nil {
			return err
		}
		if err := l.emitTable(a, out); err != nil {
			return err
		}
		l.emitClient(a, out, client)
		all = append(all, l)
	}
	emitMathIndex(a, out, all)
	emitMathExports(out, all)
	return emitMathCoverage(a, out, all)
}

func (l *mathLibrary) status(name string) (libcall.Status, error) {
	value, ok := l.Constant(name)
	if !ok {
		return 0, fmt.Errorf("%s has no constant %s", l.Title, name)
	}
	return libcall.Status(value), nil
}

func (l *mathLibrary) resolve(client names) error {
	s := &l.statuses
	var errs []error
	for i, status := range []*libcall.Status{&s.Invalid, &s.Unsupported, &s.Uninitialised, &s.Memory, &s.Failed} {
		value, err := l.status(l.Statuses[i])
		*status, errs = value, append(errs, err)
	}
	l.heading.Names = map[libcall.Status]string{}
	for _, v := range slices.Backward(l.Def(l.Status).Values) { // aliases come later
		l.heading.Names[libcall.Status(v.Value)] = v.Name
	}
	for _, name := range slices.Sorted(maps.Keys(l.Objects)) {
		row := l.Objects[name]
		t := libcall.ObjectType{Kind: handle.Kind(row.Kind), Context: row.Context, Small: l.Sizeof(name) == 4, Defaults: map[string]int64{}}
		for field, text := range row.Settings {
			value, ok := l.Constant(text)
			if t.Defaults[field] = value; !ok {
				errs = append(errs, fmt.Errorf("the object line of %s: %s is no constant", name, text))
			}
		}
		t.Invalid = cmp.Or(libcall.Status(t.Defaults["invalid"]), s.Invalid)
		delete(t.Defaults, "invalid")
		l.heading.Objects = append(l.heading.Objects, t)
	}
	all := slices.Concat(l.Functions, l.Services)
	for i := range all {
		declared := &all[i]
		f := &mathFunction{lib: l, declared: declared, row: l.Rows[declared.Name], numeric: map[string]bool{}}
		f.Name, f.Index = declared.Name, i
		if err := cmp.Or(f.resolve(), f.bind(client)); err != nil {
			errs = append(errs, fmt.Errorf("%s: %s: %w", f.row.Place, f.Name, err))
		}
		l.functions = append(l.functions, f)
	}
	return errors.Join(errs...)
}

// exports are the functions without the services.
func (l *mathLibrary) exports() []*mathFunction { return l.functions[:len(l.Functions)] }

// goType spells a parameter for hand-written code.
func (f *mathFunction) goType(i int) string {
	if p := f.declared.Params[i]; !f.numeric[p.Name] {
		return f.lib.speller.typ(p.Type)
	}
	return "uintptr"
}

// bind finds the hand-written method that serves the function, if there is one.
func (f *mathFunction) bind(client names) error {
	var code string
	switch method := api.GoName(f.Name); {
	case f.Refusal != "":
		return nil
	case client.methods[method]:
		code = "t." + method + "(" + join(f.Params, func(i int, p libcall.Param) string {
			return fmt.Sprintf("arg[%s](c, %d)", f.goType(i), p.Word)
		}) + ")"
		if f.Result != libcall.Void {
			code = fmt.Sprintf("give[%s](c, %s)", f.lib.speller.typ(f.declared.Result), code)
		}
	case f.with != "":
		code = "c.end(t." + f.with + "(c))"
	case f.Number == 0 && !f.Get:
		return fmt.Errorf("client/library has no method %s", method)
	default:
		return nil
	}
	if !slices.Contains(f.lib.methods, code) {
		f.lib.methods = append(f.lib.methods, code)
	}
	f.Method = slices.Index(f.lib.methods, code) + 1
	return nil
}

// cases writes a switch whose cases count from 1 in steps of sign.
func (f *file) cases(on string, sign int, format string, bodies []string) {
	if len(bodies) > 0 {
		f.line("switch %s {", on)
		for i, body := range bodies {
			f.line("case %d: "+format, sign*(i+1), body)
		}
		f.line("}")
	}
}

func (l *mathLibrary) emitTable(a *api.API, out *output) error {
	var f file
	heading, err := json.Marshal(l.heading)
	f.line("const %sText = `\n%s", l.Name, heading)
	for _, fn := range l.functions {
		text, failure := json.Marshal(&fn.Function)
		f.line("%s %d %s", fn.Name, fn.Number, strings.ReplaceAll(string(text), "`", `\u0060`))
		err = cmp.Or(err, failure)
	}
	f.line("`\n\nfunc %sExpression(e libcall.Expression, a []int64, home libcall.Fields) int64 {", l.Name)
	f.cases("e", 1, "return %s", l.shared)
	f.line("return 0\n}")
	out.create("proto/calls/"+l.Name+".gen.go").goSource(a, "calls", &f)
	return err
}

func (l *mathLibrary) emitClient(a *api.API, out *output, client names) {
	var f file
	f.line("func (c *Call) %sExpression(e libcall.Expression, a []int64) int64 {", l.Name)
	f.cases("e", -1, "return %s", l.private)
	f.line("return 0\n}\n\nfunc (t *Thread) %sMethod(c *Call) {", l.Name)
	f.cases("c.Method", 1, "%s", l.methods)
	f.line("}")
	for _, fn := range l.functions {
		if client.remote[api.GoName(fn.Name)] && fn.Refusal == "" {
			fn.emitRemote(&f)
		}
	}
	out.create("client/library/"+l.Name+".gen.go").goSource(a, "library", &f)
}

func (f *mathFunction) emitRemote(to *file) {
	params := join(f.Params, func(i int, p libcall.Param) string { return goParam(p.Name) + " " + f.goType(i) })
	args := fmt.Sprintf("r, %d, %d", f.lib.index, f.Index)
	for i, p := range f.Params {
		switch name := goParam(p.Name); {
		case f.goType(i)[0] == '*':
			args += ", r.thread.keep(unsafe.Pointer(" + name + "))"
		case p.Class == libcall.DoubleComplex:
			args += fmt.Sprintf(", asWord(real(%s)), asWord(imag(%[1]s))", name)
		default:
			args += ", asWord(" + name + ")"
		}
	}
	if f.Result == libcall.Void {
		to.line("\nfunc (r remote) %s(%s) { invoke[int64](%s) }", api.GoName(f.Name), params, args)
	} else {
		to.line("\nfunc (r remote) %s(%s) %s { return invoke[%[3]s](%s) }", api.GoName(f.Name), params, f.lib.speller.typ(f.declared.Result), args)
	}
}

// emitMathIndex writes what leads from a library's index to its own generated code.
func emitMathIndex(a *api.API, out *output, all []*mathLibrary) {
	var table, client file
	var expressions, methods []string
	table.line("// Libraries are the math libraries.\nvar Libraries = [...]libcall.Library{")
	for _, l := range all {
		s := l.statuses
		table.line("{Index: %d, Title: %q, Sonames: %#v, First: %d, Last: %d, Text: %sText, Evaluate: %[6]sExpression,", l.index, l.Title, l.Sonames, l.First, l.Last, l.Name)
		table.line("Statuses: libcall.Statuses{%s}},", nonZero(
			"Invalid", s.Invalid, "Unsupported", s.Unsupported, "Uninitialised", s.Uninitialised, "Memory", s.Memory, "Failed", s.Failed))
		expressions, methods = append(expressions, "c."+l.Name+"Expression(e, c.Args)"), append(methods, "t."+l.Name+"Method(c)")
	}
	table.line("}")
	out.create("proto/calls/libraries.gen.go").goSource(a, "calls", &table)

	client.line("func (c *Call) ownExpression(e libcall.Expression) int64 {")
	client.cases("c.Library.Index + 1", 1, "return %s", expressions)
	client.line("return 0\n}\n\nfunc (t *Thread) method(c *Call) {")
	client.cases("c.Library.Index + 1", 1, "%s", methods)
	client.line("}")
	out.create("client/library/libraries.gen.go").goSource(a, "library", &client)
}

// emitMathExports writes the list from which interpose/libraries.S makes the symbols.
func emitMathExports(out *output, all []*mathLibrary) {
	f := out.create("interpose/libraries.gen.h")
	for _, l := range all {
		for _, soname := range slices.Compact(slices.Concat(l.Sonames[:], l.Parts)) {
			f.line("SONAME(%s)", soname)
		}
		for _, fn := range l.exports() {
			// What the function returns if the core cannot run.
			failure := int(l.statuses.Uninitialised)
			if fn.Result != "" {
				failure = -int(libcall.Truth(fn.Result == libcall.Pointer))
			}
			var files [3]string
			for i, soname := range []string{l.Sonames[0], l.Sonames[1], fn.declared.Part} {
				if files[i] = "-"; soname != "" && l.Exports(soname, fn.declared) && (i != 0 || soname != l.Sonames[1]) {
					files[i] = soname
				}
			}
			f.line("FUNCTION(%s, %d, %d, %d, %s)", fn.Name, l.index, fn.Index, failure, strings.Join(files[:], ", "))
		}
	}
}
