package libcall

import (
	"encoding/json"
	"reflect"
	"strings"

	"rcuda/proto/codec"
	"rcuda/proto/handle"
)

// Class says how C passes a value.
type Class string

// The classes. A function that returns its library's status has none for its result.
const (
	Char          Class = "c"
	Signed        Class = "i" // of 32 bits
	Unsigned      Class = "u" // of 32 bits
	Long          Class = "l"
	Pointer       Class = "p"
	Object        Class = "o"
	SmallObject   Class = "n"
	Stream        Class = "s"
	Float         Class = "f"
	Double        Class = "d"
	Complex       Class = "x"
	DoubleComplex Class = "z" // the only one that takes two words
	Void          Class = "v"
)

// Expression names one of a library's generated expressions. A positive one is shared, a negative one needs what only
// the client has, and 0 is none.
type Expression int

// Use is one thing that a pointer may be.
type Use struct {
	Op      codec.Op    `json:",omitempty"`
	Scratch bool        `json:",omitempty"` // in place of an Op
	Lent    bool        `json:",omitempty"` // the library points at values of its own, and the output is a copy of them
	Size    uint32      `json:",omitempty"` // of a value
	Kind    handle.Kind `json:",omitempty"` // if the values are objects
	Length  Expression  `json:",omitempty"` // one value, without it
	When    Expression  `json:",omitempty"`
}

// Writes reports whether the library fills in the memory.
func (u *Use) Writes() bool { return u != nil && (u.Op == codec.Out || u.Op == codec.InOut) }

// Param is a parameter, with its notes.
type Param struct {
	Name     string      `json:"-"`
	Class    Class       `json:"-"`
	Kind     handle.Kind `json:",omitempty"`
	Gone     bool        `json:",omitempty"`
	Null     bool        `json:",omitempty"`
	Optional bool        `json:",omitempty"`
	Kept     bool        `json:",omitempty"` // the library may read the memory after the call
	Changed  bool        `json:",omitempty"`
	Forgets  []string    `json:",omitempty"` // the fields that change, if not all do
	Field    string      `json:",omitempty"`
	Uses     []Use       `json:",omitempty"`

	Word             int `json:"-"` // its place among the arguments
	selector, length int // the words that say which use holds, and for how many values; 0 if it needs none
}

type plainParam Param

// MarshalJSON writes "name:class", in a pair with the notes if there are any.
func (p Param) MarshalJSON() ([]byte, error) {
	head := p.Name + ":" + string(p.Class)
	if reflect.DeepEqual(p, Param{Name: p.Name, Class: p.Class, Word: p.Word}) {
		return json.Marshal(head)
	}
	return json.Marshal([]any{head, plainParam(p)})
}

// UnmarshalJSON undoes MarshalJSON.
func (p *Param) UnmarshalJSON(text []byte) error {
	var head string
	var into any = &head
	if text[0] == '[' {
		into = &[]any{&head, (*plainParam)(p)}
	}
	err := json.Unmarshal(text, into)
	name, class, _ := strings.Cut(head, ":")
	p.Name, p.Class = name, Class(class)
	return err
}

// Check is a condition that the client tests.
type Check struct {
	Holds     Expression
	Otherwise Status
}

// Function is one export. docs/adding-a-library-call.md explains the flags.
//
// Its arguments are 64-bit words: the parameters', then those at Release, WorkStream and Answer, then the lengths and
// choices that its pointers need. On the wire they are the struct of an ordinary call.
type Function struct {
	Library *Library `json:"-"`
	Index   int      `json:"-"`
	Name    string   `json:"-"`
	Number  uint16   `json:"-"`

	Refusal                                               string       `json:",omitempty"`
	Method                                                int          `json:",omitempty"` // of those written by hand
	Queued, Work, Waits, Always, Set, Resets, Get, Cached bool         `json:",omitempty"`
	Key                                                   Expression   `json:",omitempty"`
	Vet                                                   []Expression `json:",omitempty"`
	Usual                                                 Expression   `json:",omitempty"`
	Checks                                                []Check      `json:",omitempty"`
	Result                                                Class        `json:",omitempty"`
	ResultField                                           string       `json:",omitempty"`
	Params                                                []Param      `json:",omitempty"`

	Call       codec.Call `json:"-"`
	Words      int        `json:"-"`
	Release    int        `json:"-"` // an index of Library.Sonames
	WorkStream int        `json:"-"` // the stream in which the call puts work, or 0 if it puts none
	Answer     int        `json:"-"` // an output for a result that is no status, or 0
}

func (f *Function) nextWord() int {
	f.Words++
	return f.Words - 1
}

func (f *Function) addSite(word int, site codec.Site) {
	site.Offset = uint32(8 * word)
	f.Call.Args.Sites = append(f.Call.Args.Sites, site)
}

func (f *Function) layOut() {
	for i := range f.Params {
		p := &f.Params[i]
		if p.Word = f.nextWord(); p.Class == DoubleComplex {
			f.nextWord()
		}
		if p.Field == "" {
			p.Field = p.Name
		}
	}
	f.Call = codec.Call{Number: f.Number, Name: f.Name, Queued: f.Queued, Waits: f.Waits, Always: f.Always, Library: true}
	if f.Release = f.nextWord(); f.Work {
		f.WorkStream = f.nextWord()
		f.addSite(f.WorkStream, codec.Site{Op: codec.Handle, Kind: handle.Stream})
	}
	if f.Result != "" && f.Result != Void {
		f.Answer = f.nextWord()
		f.addSite(f.Answer, codec.Site{Op: codec.Out, Required: true, Elem: &codec.Shape{Size: 8}, Count: codec.Count{Fixed: 1}})
	}
	for i := range f.Params {
		switch p := &f.Params[i]; {
		case p.Null:
			f.addSite(p.Word, codec.Site{Op: codec.Null})
		case p.Class == Stream:
			f.addSite(p.Word, codec.Site{Op: codec.Handle, Kind: handle.Stream})
		case p.Gone:
			f.addSite(p.Word, codec.Site{Op: codec.Gone, Kind: p.Kind, Required: !p.Optional})
		case p.Kind != 0:
			f.addSite(p.Word, codec.Site{Op: codec.Handle, Kind: p.Kind, Required: !p.Optional})
		default:
			f.layOutUses(p)
		}
	}
	f.Call.Args.Size = uint32(8 * f.Words)
}

func (f *Function) layOutUses(p *Param) {
	for i, u := range p.Uses {
		site := codec.Site{Op: u.Op, Kind: u.Kind, Required: f.Queued && !p.Optional, Count: codec.Count{Fixed: 1}}
		if u.When != 0 {
			if p.selector == 0 {
				p.selector = f.nextWord()
			}
			site.Guards = []codec.Guard{{Offset: uint32(8 * p.selector), Values: []uint32{uint32(i + 1)}}}
		}
		if u.Length != 0 {
			if p.length == 0 {
				p.length = f.nextWord()
			}
			site.Count = codec.Count{Offset: uint32(8 * p.length), Size: 8}
		}
		if site.Elem = (&codec.Shape{Size: u.Size}); u.Kind != 0 {
			site.Elem.Sites = []codec.Site{{Op: codec.Handle, Kind: u.Kind}}
		}
		if !u.Scratch {
			f.addSite(p.Word, site)
		}
	}
}

// Param returns the parameter of that name, or nil.
func (f *Function) Param(name string) *Param {
	for i := range f.Params {
		if f.Params[i].Name == name {
			return &f.Params[i]
		}
	}
	return nil
}

// InFloatRegister reports whether C passes the class apart from the integers.
func (c Class) InFloatRegister() bool {
	return c == Float || c == Double || c == Complex || c == DoubleComplex
}

// Normalise extends each narrow argument to its whole word. C leaves the rest of a register undefined.
func (f *Function) Normalise(args []int64) {
	for i := range f.Params {
		switch p := &f.Params[i]; p.Class {
		case Char:
			args[p.Word] = int64(int8(args[p.Word]))
		case Signed, SmallObject:
			args[p.Word] = int64(int32(args[p.Word]))
		case Unsigned, Float:
			args[p.Word] = int64(uint32(args[p.Word]))
		}
	}
}

// Chosen returns what a pointer is in a call whose lengths have been derived, and for how many values. It returns nil if
// the pointer crosses as a number.
func (p *Param) Chosen(args []int64) (use *Use, length int64) {
	choice := int64(1)
	if p.selector != 0 {
		choice = args[p.selector]
	}
	if choice < 1 || choice > int64(len(p.Uses)) {
		return nil, 0
	}
	if use = &p.Uses[choice-1]; use.Length == 0 {
		return use, 1
	}
	return use, args[p.length]
}

// Evaluator works out shared expressions and the client's own.
type Evaluator interface{ Evaluate(e Expression) int64 }

// Derive fills in the choice and the length of each pointer.
func (f *Function) Derive(args []int64, e Evaluator) {
	for i := range f.Params {
		p := &f.Params[i]
		for j := 0; p.selector != 0 && j < len(p.Uses); j++ {
			if args[p.selector] = int64(j+1) * e.Evaluate(p.Uses[j].When); args[p.selector] != 0 {
				break
			}
		}
		if use, _ := p.Chosen(args); use != nil && use.Length != 0 {
			args[p.length] = e.Evaluate(use.Length)
		}
	}
}

// Consistent reports whether the client derived all that the server can work out too.
func (f *Function) Consistent(args []int64, home Fields) bool {
	for i := range f.Params {
		p := &f.Params[i]
		if p.selector != 0 && uint64(args[p.selector]) > uint64(len(p.Uses)) {
			return false
		}
		chosen, length := p.Chosen(args)
		for j := range p.Uses {
			u := &p.Uses[j]
			if u.When > 0 && f.Library.Evaluate(u.When, args, home) != Truth(u == chosen) {
				return false
			}
			if u == chosen {
				break
			}
		}
		if chosen != nil && chosen.Length > 0 && f.Library.Evaluate(chosen.Length, args, home) != length {
			return false
		}
	}
	return true
}
