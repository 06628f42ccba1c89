package gen

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"rcuda/proto/api"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
)

// mathFunction is an export of a math library, with its row worked out.
type mathFunction struct {
	libcall.Function
	lib      *mathLibrary
	declared *api.Function
	row      *api.MathRow
	with     string          // the method that serves its family
	numeric  map[string]bool // the pointers that may be a device's
}

func (l *mathLibrary) class(t api.Type) (libcall.Class, error) {
	def := l.Def(t)
	_, isPointer := t.Pointee()
	switch {
	case l.Objects[t] != nil && def.Size == 4:
		return libcall.SmallObject, nil
	case l.Objects[t] != nil:
		return libcall.Object, nil
	case t == "CUstream":
		return libcall.Stream, nil
	case isPointer || def != nil && (def.Kind == api.Opaque || def.Kind == api.Callback):
		return libcall.Pointer, nil
	case def != nil && def.Of != "":
		t = def.Of
	}
	if class, ok := map[api.Type]libcall.Class{
		"char": libcall.Char, "int8": libcall.Char, "int32": libcall.Signed, "uint32": libcall.Unsigned, "int64": libcall.Long,
		"uint64": libcall.Long, "float32": libcall.Float, "float64": libcall.Double, "complex64": libcall.Complex,
		"complex128": libcall.DoubleComplex, "void": libcall.Void,
	}[t]; ok {
		return class, nil
	}
	return "", fmt.Errorf("a %s cannot be passed by value", t)
}

// The registers for floating-point arguments, and the most other arguments that the worker can pass.
const floatRegisters, maxIntegers = 8, 40

func (f *mathFunction) resolve() (err error) {
	if f.declared.Result != "" && f.declared.Result != f.lib.Status {
		if f.Result, err = f.lib.class(f.declared.Result); err != nil {
			return err
		}
	}
	if f.Refusal = f.row.Reason; f.Refusal != "" {
		return nil
	}
	f.Number, f.Queued = uint16(f.row.Number), f.row.Class == api.Queued
	word, floats := 0, 0
	for _, p := range f.declared.Params {
		class, err := f.lib.class(p.Type)
		if err != nil {
			return err
		}
		words := 1 + int(libcall.Truth(class == libcall.DoubleComplex))
		f.Params = append(f.Params, libcall.Param{Name: p.Name, Class: class, Word: word})
		word, floats = word+words, floats+words*int(libcall.Truth(class.InFloatRegister()))
	}
	if floats > floatRegisters || word-floats > maxIntegers {
		return errors.New("it has too many parameters")
	}
	for i := range f.Params {
		if err := f.resolveParam(&f.Params[i], f.declared.Params[i].Type); err != nil {
			return fmt.Errorf("%s: %w", f.Params[i].Name, err)
		}
	}
	for _, note := range f.row.Notes["return"] {
		f.ResultField = note[0].Inside
	}
	for _, flag := range f.row.Flags {
		if err := f.resolveFlag(flag); err != nil {
			return fmt.Errorf("%s: %w", flag.Word, err)
		}
	}
	return f.checkWhole()
}

func (f *mathFunction) checkWhole() error {
	takesObject := slices.ContainsFunc(f.Params, func(p libcall.Param) bool { return p.Kind != 0 })
	switch {
	case f.Number != 0 && (f.Result == libcall.Pointer || f.Result.InFloatRegister()):
		return errors.New("only an integer can come back as a result")
	case f.Queued && (f.Result != "" && f.Result != libcall.Void || f.Cached || f.Get):
		return errors.New("a queued call has no answer")
	case (f.Set || f.Get) && !takesObject:
		return errors.New("a setter or getter needs an object")
	case f.Resets && !f.Set:
		return errors.New("only a setter resets")
	}
	return nil
}

func (f *mathFunction) resolveFlag(flag api.Term) (err error) {
	if plain := map[string]*bool{
		"work": &f.Work, "waits": &f.Waits, "always": &f.Always, "resets": &f.Resets, "cached": &f.Cached, "set": &f.Set, "get": &f.Get,
	}[flag.Word]; plain != nil {
		if *plain = true; flag.Inside != "" {
			f.Key, err = f.expression(flag.Inside, 0)
		}
		return err
	}
	switch flag.Word {
	case "with":
		f.with = flag.Inside
	case "vet":
		for _, text := range splitArguments(flag.Inside) {
			e, failure := f.expression(text, onClient)
			f.Vet, err = append(f.Vet, e), errors.Join(err, failure)
		}
	case "usual":
		f.Usual, err = f.expression(flag.Inside, onClient|condition)
	case "check":
		parts := splitArguments(flag.Inside)
		check := libcall.Check{Otherwise: f.lib.statuses.Invalid}
		if len(parts) > 1 {
			check.Otherwise, err = f.lib.status(parts[1])
		}
		if err == nil {
			check.Holds, err = f.expression(parts[0], onClient|condition)
		}
		f.Checks = append(f.Checks, check)
	default:
		return errors.New("unknown flag")
	}
	return err
}

// splitArguments cuts at the commas outside brackets.
func splitArguments(text string) (parts []string) {
	depth, start := 0, 0
	for i, c := range text + "," {
		depth += strings.Count("([", string(c)) - strings.Count(")]", string(c))
		if c == ',' && depth == 0 {
			parts, start = append(parts, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return parts
}

func (f *mathFunction) resolveParam(p *libcall.Param, typ api.Type) error {
	if object := f.lib.Objects[typ]; object != nil {
		p.Kind = handle.Kind(object.Kind)
	}
	classified := func() bool { return p.Class != libcall.Pointer || p.Uses != nil || p.Null || f.numeric[p.Name] }
	for _, note := range f.row.Notes[p.Name] {
		if err := f.resolveNote(p, typ, note); err != nil {
			return err
		}
	}
	if note := f.row.Defaults[p.Name]; note != nil && !classified() {
		if err := f.resolveNote(p, typ, note); err != nil {
			return err
		}
	}
	switch {
	case !classified() && (f.Number != 0 || slices.Contains(f.row.Flags, api.Term{Word: "get"})):
		return fmt.Errorf("a %s is an unclassified pointer", typ)
	case len(p.Uses) > 1 && slices.ContainsFunc(p.Uses, func(u libcall.Use) bool { return u.When == 0 }):
		return errors.New("each of several notes needs its condition")
	}
	return nil
}

func (f *mathFunction) resolveNote(p *libcall.Param, typ api.Type, note []api.Term) error {
	elem, isPointer := typ.Pointee()
	var word, length, when string
	for _, term := range note {
		switch {
		case term.Word == "?":
			p.Optional = true
		case term.Word == "kept" && isPointer:
			p.Kept = true
		case term.Word == "as":
			p.Field = term.Inside
		case term.Word == "changed" && (p.Kind != 0 || isPointer):
			if p.Changed = true; term.Inside != "" {
				p.Forgets = splitArguments(term.Inside)
			}
		case term.Word == "gone" && p.Kind != 0:
			p.Gone = true
		case term.Word == "null" && p.Class == libcall.Pointer:
			p.Null = true
		case term.Word == "dev" && p.Class == libcall.Pointer:
			f.numeric[p.Name] = true
		case term.Word == "of" && word != "":
			elem = api.Type(term.Inside)
		case term.Word == "if" && word != "":
			when = term.Inside
		case isPointer && word == "":
			word, length = term.Word, term.Inside
		default:
			return fmt.Errorf("the note %q does not suit a %s", term.Word, typ)
		}
	}
	if word == "" {
		return nil
	}
	if word == "scalar" || word == "result" {
		first := slices.IndexFunc(f.Params, func(p libcall.Param) bool { return p.Class == libcall.Object })
		if when == "" && first >= 0 {
			when = f.Params[first].Name + ".pointerMode == 0"
		}
	}
	f.numeric[p.Name] = f.numeric[p.Name] || when != "" || word == "scratch"
	use, err := f.use(word, elem, length, when)
	if p.Uses = append(p.Uses, use); err == nil && use.Writes() && f.Queued && when == "" {
		return errors.New("a queued call cannot have outputs")
	}
	return err
}

func (f *mathFunction) use(word string, elem api.Type, length, when string) (use libcall.Use, err error) {
	if word == "lent" {
		word, use.Lent = "out", true
		elem, _ = elem.Pointee()
	}
	use.Op = map[string]codec.Op{
		"in": codec.In, "scalar": codec.In, "out": codec.Out, "result": codec.Out, "inout": codec.InOut, "string": codec.String, "new": codec.NewHandle,
	}[word]
	use.Scratch, use.Size = word == "scratch", uint32(f.lib.Sizeof(elem))
	if object := f.lib.Objects[elem]; object != nil {
		use.Kind = handle.Kind(object.Kind)
	} else if elem == "CUstream" {
		use.Kind = handle.Stream
	}
	switch {
	case use.Op == 0 && !use.Scratch:
		return use, fmt.Errorf("unknown note %q", word)
	case use.Op == codec.NewHandle && (f.lib.Objects[elem] == nil || length+when != ""):
		return use, fmt.Errorf("a %s has no object line, or is not simply new", elem)
	case use.Op != codec.NewHandle && use.Kind != 0 && use.Size != 8:
		return use, errors.New("an integer handle cannot be in an array")
	case elem == "void" && length == "":
		return use, errors.New("a void* needs a length")
	case use.Kind == 0 && !f.lib.isPlain(elem, true):
		return use, fmt.Errorf("a %s is unknown, or holds an unclassified pointer", elem)
	}
	if length != "" {
		use.Length, err = f.expression(length, 0)
	}
	if when != "" && err == nil {
		use.When, err = f.expression(when, condition)
	}
	return use, err
}

// isPlain reports whether a value can be copied as it is. A pointer that stands alone is taken for a device's.
func (l *mathLibrary) isPlain(t api.Type, alone bool) bool {
	if _, isPointer := t.Pointee(); isPointer {
		return alone
	}
	if _, elem, isArray := t.Array(); isArray {
		return l.isPlain(elem, false)
	}
	if def := l.Def(t); def != nil {
		return def.Kind != api.Opaque && def.Kind != api.Callback &&
			!slices.ContainsFunc(def.Fields, func(f api.Field) bool { return !l.isPlain(f.Type, false) })
	}
	return t.IsNumber() || t == "void"
}
