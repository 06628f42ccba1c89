package api

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MathRow is what the call table says of one function of a math library. docs/adding-a-library-call.md gives the syntax.
type MathRow struct {
	Place  string
	Number int
	Class  Class
	Reason string              // for a refusal
	Flags  []Term              // in the row's order
	Notes  map[string][][]Term // by parameter
	// Defaults are the notes of the file, for pointers of which the row says nothing.
	Defaults map[string][]Term
}

// Term is a word with what its brackets hold: check(n >= 0), or the in[n] and the if(host) of a note.
type Term struct{ Word, Inside string }

// ObjectRow is an object line.
type ObjectRow struct {
	Kind     int
	Context  bool
	Settings map[string]string // "invalid", and the fields' defaults
}

// The kinds and the call numbers below these are the driver's.
const firstMathKind, firstMathNumber = 32, 1000

type refusal struct {
	pattern string
	row     *MathRow
}

// mathTable reads the files of one library.
type mathTable struct {
	*MathLibrary
	numbers  map[int]string
	patterns []refusal
	defaults map[string][]Term
}

// ReadTable reads the library's files of the call table, and fails unless every export has a row.
func (m *MathLibrary) ReadTable(from fs.FS) error {
	m.Rows, m.Objects, m.Services = map[string]*MathRow{}, map[Type]*ObjectRow{}, nil
	t := &mathTable{MathLibrary: m, numbers: map[int]string{}}
	names, err := fs.Glob(from, "calls/"+m.Name+"/*.calls")
	if err != nil {
		return err
	}
	for _, name := range names {
		text, err := fs.ReadFile(from, name)
		if err == nil {
			err = t.addFile(name, string(text))
		}
		if err != nil {
			return err
		}
	}
	var errs []error
	for _, f := range m.Functions {
		i := slices.IndexFunc(t.patterns, func(r refusal) bool { matches, _ := path.Match(r.pattern, f.Name); return matches })
		switch {
		case m.Rows[f.Name] != nil:
		case i >= 0:
			m.Rows[f.Name] = t.patterns[i].row
		case f.Result == "":
			m.Rows[f.Name] = &MathRow{Class: Refused, Reason: "NVIDIA does not document it"}
		default:
			errs = append(errs, fmt.Errorf("%s of %s has no row in the call table", f.Name, m.Title))
		}
	}
	return errors.Join(errs...)
}

func (t *mathTable) addFile(file, text string) error {
	t.defaults = map[string][]Term{}
	lines := strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n")
	for i := len(lines) - 1; i >= 0; i-- {
		lines[i], _, _ = strings.Cut(lines[i], "#")
		if next := i + 1; next < len(lines) && strings.TrimLeft(lines[next], " \t") != lines[next] {
			lines[i], lines[next] = lines[i]+lines[next], ""
		}
	}
	for i, line := range lines {
		place := fmt.Sprintf("%s:%d", file, i+1)
		var err error
		switch words := strings.Fields(line); {
		case len(words) == 0:
		case words[0] == "object":
			err = t.addObject(words[1:])
		case words[0] == "notes":
			err = t.addDefaults(strings.Join(words[1:], " "))
		case len(words) < 3:
			err = errors.New("want: NUMBER CLASS NAME [FLAG...] [NOTE...]")
		case strings.HasPrefix(words[2], "rc"):
			err = t.addService(place, words)
		default:
			err = t.addRow(place, words)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
	}
	return nil
}

func (t *mathTable) addObject(words []string) error {
	if len(words) < 2 {
		return errors.New("want: object KIND TYPE [context] [FIELD=VALUE...]")
	}
	kind, err := strconv.ParseUint(words[0], 10, 8)
	if err != nil || kind < firstMathKind {
		return fmt.Errorf("the kind %s is not between %d and 255", words[0], firstMathKind)
	}
	if def := t.Def(Type(words[1])); def == nil || def.Kind != Opaque && def.Kind != Integer || t.Objects[Type(words[1])] != nil {
		return fmt.Errorf("%s is no handle of %s, or has a line already", words[1], t.Title)
	}
	row := &ObjectRow{Kind: int(kind), Settings: map[string]string{}}
	for _, word := range words[2:] {
		switch name, value, ok := strings.Cut(word, "="); {
		case ok:
			row.Settings[name] = value
		case word == "context":
			row.Context = true
		default:
			return fmt.Errorf("unknown word %q", word)
		}
	}
	t.Objects[Type(words[1])] = row
	return nil
}

func (t *mathTable) addDefaults(text string) error {
	flags, notes, err := readTerms(text)
	if err == nil && flags != nil {
		return fmt.Errorf("%s is no note", flags[0].Word)
	}
	defaults := map[string][]Term{} // earlier rows keep the old ones
	for name, note := range t.defaults {
		defaults[name] = note
	}
	for name, note := range notes {
		defaults[name] = note[0]
	}
	t.defaults = defaults
	return err
}

// addService reads a row whose name is followed by its parameters.
func (t *mathTable) addService(place string, words []string) error {
	signature, rest, closed := strings.Cut(strings.Join(words[2:], " "), ")")
	name, params, _ := strings.Cut(signature, "(")
	if !closed {
		return errors.New("a service needs its parameters")
	}
	f := Function{Name: name, Result: t.Status}
	for param := range strings.SplitSeq(params, ",") {
		name, typ, ok := strings.Cut(strings.TrimSpace(param), " ")
		if !ok {
			return fmt.Errorf("the parameter %s has no type", name)
		}
		f.Params = append(f.Params, Field{Name: name, Type: Type(typ)})
	}
	t.Services = append(t.Services, f)
	slices.SortFunc(t.Services, func(a, b Function) int { return strings.Compare(a.Name, b.Name) })
	return t.addRow(place, append([]string{words[0], words[1], name}, strings.Fields(rest)...))
}

func (t *mathTable) declared(name string) *Function {
	return cmp.Or(t.Function(name), find(t.Services, name, func(f *Function) string { return f.Name }))
}

func (t *mathTable) addRow(place string, words []string) error {
	row := MathRow{Place: place, Class: Class(words[1]), Defaults: t.defaults}
	text, err := strings.Join(words[3:], " "), error(nil)
	switch row.Class {
	case Refused:
		if row.Reason = text; text == "" {
			return errors.New("a refusal needs its reason")
		}
	case Queued, Blocking, Local, Composed:
		row.Flags, row.Notes, err = readTerms(text)
	default:
		err = fmt.Errorf("unknown class %q", row.Class)
	}
	if err != nil {
		return err
	}
	if row.Number, _ = strconv.Atoi(words[0]); (row.Class == Queued || row.Class == Blocking) == (words[0] == "-") {
		return errors.New("the calls that cross the wire, and no others, have numbers")
	}
	unused := map[string]bool{}
	for name := range row.Notes {
		unused[name] = name != "return"
	}
	for i, name := range expand(words[2]) {
		if row.Class == Refused && strings.Contains(name, "*") {
			t.patterns = append(t.patterns, refusal{name, &row})
			continue
		}
		own := row
		if words[0] != "-" {
			own.Number += i
		}
		if err := t.enter(name, &own, words[0] != "-"); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, p := range t.declared(name).Params {
			delete(unused, p.Name)
		}
	}
	for name, left := range unused {
		if left {
			return fmt.Errorf("no parameter is called %s", name)
		}
	}
	return nil
}

func (t *mathTable) enter(name string, row *MathRow, numbered bool) error {
	switch f := t.declared(name); {
	case f == nil:
		return fmt.Errorf("%s does not export it", t.Title)
	case f.Result == "" && row.Class != Refused:
		return errors.New("the headers do not declare it")
	case t.Rows[name] != nil:
		return fmt.Errorf("it already has a row at %s", t.Rows[name].Place)
	case numbered && (row.Number < t.First || row.Number > t.Last):
		return fmt.Errorf("its number %d is not between %d and %d", row.Number, t.First, t.Last)
	case numbered && t.numbers[row.Number] != "":
		return fmt.Errorf("its number %d is that of %s", row.Number, t.numbers[row.Number])
	}
	t.Rows[name], t.numbers[row.Number] = row, name
	return nil
}

var braces = regexp.MustCompile(`\{[^{}]*\}`)

// expand lists the members of a family.
func expand(name string) (names []string) {
	at := braces.FindStringIndex(name)
	if at == nil {
		return []string{name}
	}
	for choice := range strings.SplitSeq(name[at[0]+1:at[1]-1], ",") {
		names = append(names, expand(name[:at[0]]+choice+name[at[1]:])...)
	}
	return names
}

var (
	noteStart = regexp.MustCompile(`^[\w,]+:`)
	termStart = regexp.MustCompile(`^(\w+|\?)`)
)

// readTerms reads flags and notes. Spaces inside brackets do not part them.
func readTerms(text string) (flags []Term, notes map[string][][]Term, err error) {
	notes = map[string][][]Term{}
	for ; text != ""; text = strings.TrimLeft(text, " ") {
		names := noteStart.FindString(text)
		var terms []Term
		for text = text[len(names):]; text != "" && text[0] != ' '; {
			term := Term{Word: termStart.FindString(text)}
			end := bracketsEnd(text[len(term.Word):])
			if term.Word == "" || end < 0 {
				return nil, nil, fmt.Errorf("cannot read %q", text)
			}
			if text = text[len(term.Word):]; end > 0 {
				term.Inside, text = text[1:end-1], text[end:]
			}
			terms = append(terms, term)
		}
		if names == "" {
			flags = append(flags, terms...)
			continue
		}
		if terms == nil {
			return nil, nil, fmt.Errorf("%s has no note", names)
		}
		for name := range strings.SplitSeq(strings.TrimSuffix(names, ":"), ",") {
			notes[name] = append(notes[name], terms)
		}
	}
	return flags, notes, nil
}

// bracketsEnd returns the length of the brackets with which text starts: 0 if it does not, and -1 if they never close.
func bracketsEnd(text string) int {
	depth := 0
	for i, c := range text {
		switch {
		case c == '(' || c == '[':
			depth++
		case depth == 0:
			return 0
		case c == ')' || c == ']':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return -min(depth, 1)
}

// Constant returns the value of an enumerator, a macro or a number.
func (l *Library) Constant(name string) (int64, bool) {
	if value, err := strconv.ParseInt(name, 0, 64); err == nil {
		return value, true
	}
	for _, def := range append(slices.Clip(l.Types), TypeDef{Values: l.Macros}) {
		if i := slices.IndexFunc(def.Values, func(c Constant) bool { return c.Name == name }); i >= 0 {
			return def.Values[i].Value, true
		}
	}
	return 0, false
}
