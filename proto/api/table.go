package api

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
)

// Class says how a call is served. docs/adding-a-call.md describes the table's syntax.
type Class string

// The classes of call.
const (
	Local    Class = "local"    // answered on the client
	Queued   Class = "queued"   // sent without waiting for a reply
	Blocking Class = "blocking" // one round trip
	Composed Class = "composed" // made by the client out of other calls
	Same     Class = "same"     // another name for the function in Text
	Refused  Class = "refused"  // fails, for the reason in Text
)

// Row is one line of the call table.
type Row struct {
	Place  string // file and line, for messages
	Number int    // on the wire; 0 for a call that never crosses it
	Class  Class
	Name   string
	Text   string
	// Signature holds the parameters of a service: a call of our own, which the worker implements.
	Signature []Field
	Service   bool
	Flags     map[string]bool
	Notes     map[string]string // by parameter
}

// FieldNote says how a struct's member crosses the wire.
type FieldNote struct {
	Note string   // as for a parameter; may be empty
	Tag  string   // the member of the same struct that says whether this one is in use
	When []string // the values of Tag for which it is
}

// API is the snapshot joined with the call table.
type API struct {
	Driver, Runtime12, Runtime13 *Library
	Math                         []*MathLibrary
	Rows                         map[string]*Row
	Fields                       map[string]FieldNote // by path, as in "CUDA_RESOURCE_DESC.res.array"
}

// Load reads the snapshot and the call table that were built into the program.
func Load() (*API, error) {
	a := &API{Rows: map[string]*Row{}, Fields: map[string]FieldNote{}}
	var errs [4]error
	a.Driver, errs[0] = loadLibrary(DriverSoname)
	a.Runtime12, errs[1] = loadLibrary(Runtime12Soname)
	a.Runtime13, errs[2] = loadLibrary(Runtime13Soname)
	a.Math, errs[3] = loadMath()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	names, err := fs.Glob(files, "calls/*.calls")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := files.ReadFile(name)
		if err != nil {
			return nil, err
		}
		if err := a.AddTable(name, string(text)); err != nil {
			return nil, err
		}
	}
	return a, a.CheckComplete()
}

// Serving returns the row that serves a function, which is another's if the two are the same, or nil if there is none.
func (a *API) Serving(name string) *Row {
	if row := a.Rows[name]; row != nil && row.Class == Same {
		name = row.Text
	}
	return a.Rows[name]
}

// CheckComplete fails if an export has no row, so that nothing is refused without a reason.
func (a *API) CheckComplete() error {
	var errs []error
	for _, lib := range []*Library{a.Driver, a.Runtime12, a.Runtime13} {
		for _, f := range lib.Functions {
			name, _ := WithoutPerThread(f.Name)
			if a.Serving(name) == nil && !strings.HasPrefix(name, "__") {
				errs = append(errs, fmt.Errorf("%s of %s has no row in the call table", name, lib.Soname))
			}
		}
	}
	return errors.Join(errs...)
}

// AddTable adds the rows of one file of the call table.
func (a *API) AddTable(file, text string) error {
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		place := fmt.Sprintf("%s:%d", file, i+1)
		var err error
		switch words := strings.Fields(line); {
		case len(words) == 0:
		case words[0] == "field":
			err = a.addField(words[1:])
		default:
			err = a.addRow(place, strings.TrimSpace(line))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
	}
	return nil
}

func (a *API) addField(words []string) error {
	var note FieldNote
	if n := len(words); n >= 3 && words[n-2] == "when" {
		tag, values, _ := strings.Cut(words[n-1], "=")
		note.Tag, note.When, words = tag, strings.Split(values, "|"), words[:n-2]
	}
	if len(words) == 0 || len(words) > 2 || len(words) == 1 && note.Tag == "" {
		return errors.New("want: field TYPE.MEMBER [NOTE] [when TAG=VALUE|VALUE]")
	}
	if len(words) == 2 {
		note.Note = words[1]
	}
	if _, again := a.Fields[words[0]]; again {
		return fmt.Errorf("%s already has a line", words[0])
	}
	if !a.Driver.hasMember(words[0]) {
		return fmt.Errorf("the driver's headers have no member %s", words[0])
	}
	a.Fields[words[0]] = note
	return nil
}

// hasMember reports whether a path such as "CUDA_RESOURCE_DESC.res.array" leads anywhere.
func (l *Library) hasMember(path string) bool {
	names := strings.Split(path, ".")
	def := l.Def(Type(names[0]))
	for _, name := range names[1:] {
		if def == nil || member(def.Fields, name) == nil {
			return false
		}
		def = l.Def(member(def.Fields, name).Type.Base())
	}
	return len(names) > 1
}

var rowSyntax = regexp.MustCompile(`^(-|\d+)\s+(\w+)\s+(\w+)(\((.*)\))?\s*(.*)$`)

func (a *API) addRow(place, line string) error {
	m := rowSyntax.FindStringSubmatch(line)
	if m == nil {
		return errors.New("want: NUMBER CLASS NAME [NOTES]")
	}
	row := &Row{Place: place, Class: Class(m[2]), Name: m[3], Service: m[4] != "", Flags: map[string]bool{}, Notes: map[string]string{}}
	if m[1] != "-" {
		number, err := strconv.ParseUint(m[1], 10, 16)
		if err != nil || number == 0 || number >= firstMathNumber {
			return fmt.Errorf("call number %s is not between 1 and %d", m[1], firstMathNumber-1)
		}
		row.Number = int(number)
	}
	for param := range strings.SplitSeq(m[5], ",") {
		switch words := strings.Fields(param); {
		case len(words) > 1:
			row.Signature = append(row.Signature, Field{Name: words[0], Type: Type(strings.Join(words[1:], " "))})
		case len(words) == 1:
			return fmt.Errorf("%s: the parameter %s has no type", row.Name, words[0])
		}
	}
	if row.Number == 0 {
		row.Text = m[6]
	} else {
		for word := range strings.FieldsSeq(m[6]) {
			switch param, note, ok := strings.Cut(word, ":"); {
			case !ok:
				row.Flags[word] = true
			case row.Notes[param] != "":
				return fmt.Errorf("%s: %s has two notes", row.Name, param)
			default:
				row.Notes[param] = note
			}
		}
	}
	if err := a.check(row); err != nil {
		return fmt.Errorf("%s: %w", row.Name, err)
	}
	a.Rows[row.Name] = row
	return nil
}

func (a *API) check(row *Row) error {
	for _, other := range a.Rows {
		if other.Name == row.Name || (row.Number != 0 && other.Number == row.Number) {
			return fmt.Errorf("its name or number is already used at %s", other.Place)
		}
	}
	if !row.Service && !a.exported(row.Name) {
		return errors.New("no library exports this function")
	}
	switch row.Class {
	case Queued, Blocking:
		// The runtime's calls are made of the driver's, so their class is only a description.
		if row.Number == 0 && (row.Service || a.Driver.Function(row.Name) != nil) {
			return errors.New("a call that crosses the wire needs a number")
		}
		if f := a.Driver.Function(row.Name); row.Number != 0 && !row.Service && (f == nil || f.Result == "") {
			return errors.New("only a function that the driver's headers declare can have a number")
		}
		return nil
	case Same:
		if !a.exported(row.Text) {
			return fmt.Errorf("no library exports %q", row.Text)
		}
	case Refused:
		if row.Text == "" {
			return errors.New("a refusal needs its reason")
		}
	case Local, Composed:
	default:
		return fmt.Errorf("unknown class %q", row.Class)
	}
	if row.Number != 0 {
		return fmt.Errorf("a %s call has no number", row.Class)
	}
	return nil
}

func (a *API) exported(name string) bool {
	return a.Driver.Function(name) != nil || a.Runtime13.Function(name) != nil || a.Runtime12.Function(name) != nil
}
