package gen

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"rcuda/proto/api"
	"rcuda/proto/libcall"
)

type expressionUse int

const (
	onClient  expressionUse = 1 << iota // the server has no use for it
	condition                           // it is true or false
)

// translation turns an expression of the call table into Go on the words a of a call c.
type translation struct {
	*mathFunction
	client bool // it needs what only the client has
	err    error
}

// keyword finds the parameters whose names Go reserves.
var keyword = regexp.MustCompile(`\b(type|range|map|func)\b`)

// expression enters an expression among its library's. Members of a family mostly come to the same Go, and share it.
func (f *mathFunction) expression(text string, use expressionUse) (libcall.Expression, error) {
	tree, err := parser.ParseExpr(keyword.ReplaceAllString(text, "${0}_"))
	if err != nil {
		return 0, fmt.Errorf("%q: %w", text, err)
	}
	t := translation{mathFunction: f, client: use&onClient != 0}
	code := t.spell(tree)
	if binary, ok := tree.(*ast.BinaryExpr); use&condition != 0 || ok && binary.Op.Precedence() <= token.EQL.Precedence() {
		code = "libcall.Truth(" + code + ")"
	}
	list, sign := &f.lib.shared, 1
	if t.client {
		list, sign, code = &f.lib.private, -1, strings.ReplaceAll(code, "home.Int(", "c.home.Int(")
	}
	if !slices.Contains(*list, code) {
		*list = append(*list, code)
	}
	return libcall.Expression(sign * (slices.Index(*list, code) + 1)), t.err
}

func (t *translation) fail(format string, args ...any) string {
	t.err = cmp.Or(t.err, fmt.Errorf(format, args...))
	return "0"
}

func (t *translation) spell(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		return e.Value
	case *ast.Ident:
		return t.name(e.Name)
	case *ast.ParenExpr:
		return "(" + t.spell(e.X) + ")"
	case *ast.UnaryExpr:
		return e.Op.String() + " " + t.spell(e.X)
	case *ast.BinaryExpr:
		safely := map[token.Token]string{token.QUO: "Quotient", token.REM: "Remainder"}[e.Op]
		if _, literal := e.Y.(*ast.BasicLit); safely != "" && !literal {
			return fmt.Sprintf("libcall.%s(%s, %s)", safely, t.spell(e.X), t.spell(e.Y))
		}
		return fmt.Sprintf("%s %s %s", t.spell(e.X), e.Op, t.spell(e.Y))
	case *ast.SelectorExpr:
		if t.isHomeField(e) {
			return fmt.Sprintf("home.Int(%q)", e.Sel.Name)
		}
		return fmt.Sprintf("%s.Int(%q)", t.spell(e.X), e.Sel.Name)
	case *ast.StarExpr:
		return t.memory(e.X, "0", false)
	case *ast.IndexExpr:
		return t.memory(e.X, t.spell(e.Index), false)
	case *ast.SliceExpr:
		if e.Low == nil && e.High != nil {
			return t.memory(e.X, t.spell(e.High), true)
		}
	case *ast.CallExpr:
		return t.function(e.Fun) + "(" + join(e.Args, func(_ int, arg ast.Expr) string { return t.spell(arg) }) + ")"
	}
	return t.fail("an expression cannot hold a %T", e)
}

// isHomeField reports whether e is a field that the worker knows too: see libcall.Fields.
func (t *translation) isHomeField(e *ast.SelectorExpr) bool {
	for _, p := range t.declared.Params {
		if object := t.lib.Objects[p.Type]; object != nil && object.Context {
			_, hasDefault := object.Settings[e.Sel.Name]
			return hasDefault && p.Name == lastName(e.X)
		}
	}
	return false
}

func (t *translation) name(name string) string {
	p := t.Param(strings.TrimSuffix(name, "_"))
	if p == nil {
		if value, ok := t.lib.Constant(name); ok {
			return fmt.Sprint(value)
		}
		if name == "true" || name == "false" || name == "nil" {
			return name
		}
		return t.fail("no parameter or constant is called %s", name)
	}
	code := map[libcall.Class]string{
		libcall.Object: "objectOf(a[%d])", libcall.SmallObject: "objectOf(a[%d])", libcall.Pointer: "a[%d]", libcall.Stream: "a[%d]",
		libcall.Float: "float64(arg[float32](c, %d))", libcall.Double: "arg[float64](c, %d)",
	}[p.Class]
	t.client = t.client || code != ""
	return fmt.Sprintf(cmp.Or(code, "a[%d]"), p.Word)
}

func (t *translation) function(e ast.Expr) string {
	if method, ok := e.(*ast.SelectorExpr); ok {
		return t.spell(method.X) + "." + method.Sel.Name
	}
	switch name := lastName(e); {
	case slices.Contains([]string{"min", "max", "len", "int64", "float64"}, name):
		return name
	case t.lib.sharedHelpers[api.GoName(name)]:
		return "libcall." + api.GoName(name)
	default:
		t.client = true
		return name
	}
}

// memory reads one value behind a pointer parameter, or the first n.
func (t *translation) memory(pointer ast.Expr, n string, several bool) string {
	i := slices.IndexFunc(t.declared.Params, func(p api.Field) bool { return p.Name == lastName(pointer) })
	if i < 0 {
		return t.fail("only a parameter can be followed")
	}
	elem, _ := t.declared.Params[i].Type.Pointee()
	class, err := t.lib.class(elem)
	if err != nil || class == libcall.Void {
		return t.fail("%s points to no numbers", lastName(pointer))
	}
	typ := t.lib.speller.typ(elem)
	if class == libcall.Pointer {
		typ = "uintptr"
	}
	switch args := fmt.Sprintf("[%s](%s, %s)", typ, t.spell(pointer), n); {
	case several:
		return "elements" + args
	case class == libcall.Object:
		return "objectOf(element" + args + ")"
	case class.InFloatRegister():
		return "float64(element" + args + ")"
	default:
		return "int64(element" + args + ")"
	}
}
