// Package libcall describes the functions of the math libraries to the client and the worker. The generator writes each
// library's description as text, and a function's line is read at its first use, so a library that a program does not use
// costs it neither time nor memory.
package libcall

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// Status is a library's own result. 0 is success in all of them.
type Status uint32

// statusMark tells a library's status on the wire from a result of the driver.
const statusMark = 1 << 30

// OnWire is the status as a call's result.
func (s Status) OnWire() cu.CUresult {
	if s == 0 {
		return 0
	}
	return cu.CUresult(s | statusMark)
}

// StatusIn undoes OnWire. It reports false for a failure of the driver's.
func StatusIn(result cu.CUresult) (Status, bool) {
	return Status(result &^ statusMark), result == 0 || result&statusMark != 0
}

// Statuses are the ones that we give in a library's name.
type Statuses struct{ Invalid, Unsupported, Uninitialised, Memory, Failed Status }

// ObjectType is an object line of the call table.
type ObjectType struct {
	Kind     handle.Kind
	Context  bool             `json:",omitempty"`
	Small    bool             `json:",omitempty"` // the program's handle is a 32-bit integer
	Invalid  Status           `json:",omitempty"`
	Defaults map[string]int64 `json:",omitempty"`
}

// Fields gives those fields of a context object that have defaults, which the client and the worker each keep track of.
type Fields interface{ Int(name string) int64 }

// Heading is the first line of a library's text.
type Heading struct {
	Objects []ObjectType
	Names   map[Status]string
}

// Library is one math library.
type Library struct {
	Index       int
	Title       string
	Sonames     [2]string // by release: CUDA 12's, then CUDA 13's
	First, Last uint16    // its call numbers
	Statuses
	// Text is a Heading, and then a line "NAME NUMBER JSON" for each function, sorted.
	Text string
	// Evaluate works out a shared expression. home is the call's first context object.
	Evaluate func(e Expression, args []int64, home Fields) int64

	once      sync.Once
	heading   Heading
	lines     []string
	byNumber  []int16 // one more than the index
	functions []atomic.Pointer[Function]
}

func mustDecode(text string, into any) {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		panic(fmt.Sprintf("the generated table is damaged at %q: %v", text, err))
	}
}

func cutLine(line string) (name string, number int, rest string) {
	name, rest, _ = strings.Cut(line, " ")
	digits, rest, _ := strings.Cut(rest, " ")
	number, _ = strconv.Atoi(digits)
	return name, number, rest
}

func (l *Library) open() *Library {
	l.once.Do(func() {
		lines := strings.Split(strings.TrimSpace(l.Text), "\n")
		mustDecode(lines[0], &l.heading)
		l.lines, l.byNumber = lines[1:], make([]int16, l.Last-l.First+1)
		l.functions = make([]atomic.Pointer[Function], len(l.lines))
		for i, line := range l.lines {
			if _, number, _ := cutLine(line); number != 0 {
				l.byNumber[number-int(l.First)] = int16(i + 1)
			}
		}
	})
	return l
}

// Len is the number of the library's exports.
func (l *Library) Len() int { return len(l.open().lines) }

// Function returns an export by its place in the order of their names.
func (l *Library) Function(index int) *Function {
	slot := &l.open().functions[index]
	if f := slot.Load(); f != nil {
		return f
	}
	name, number, text := cutLine(l.lines[index])
	f := &Function{Library: l, Index: index, Name: name, Number: uint16(number)}
	mustDecode(text, f)
	f.layOut()
	slot.CompareAndSwap(nil, f)
	return slot.Load()
}

// Numbered returns the function with a number in the library's range, or nil.
func (l *Library) Numbered(number uint16) *Function {
	if index := l.open().byNumber[number-l.First]; index != 0 {
		return l.Function(int(index - 1))
	}
	return nil
}

// Named returns the function of that name, or nil.
func (l *Library) Named(name string) *Function {
	index, found := slices.BinarySearchFunc(l.open().lines, name, func(line, name string) int {
		return strings.Compare(line[:strings.IndexByte(line, ' ')], name)
	})
	if !found {
		return nil
	}
	return l.Function(index)
}

// Type returns the library's line for a kind of object.
func (l *Library) Type(kind handle.Kind) *ObjectType {
	types := l.open().heading.Objects
	return &types[slices.IndexFunc(types, func(t ObjectType) bool { return t.Kind == kind })]
}

// StatusName is the enumerator for a status, or "" if there is none.
func (l *Library) StatusName(s Status) string { return l.open().heading.Names[s] }

// Status is what the library says when a call comes to that result.
func (l *Library) Status(result cu.CUresult) Status {
	if s, own := StatusIn(result); own {
		return s
	}
	switch result {
	case cu.CUDA_ERROR_INVALID_VALUE, cu.CUDA_ERROR_INVALID_HANDLE:
		return l.Invalid
	case cu.CUDA_ERROR_NOT_SUPPORTED:
		return l.Unsupported
	case cu.CUDA_ERROR_OUT_OF_MEMORY:
		return l.Memory
	case cu.CUDA_ERROR_NOT_INITIALIZED, cu.CUDA_ERROR_NO_DEVICE, cu.CUDA_ERROR_INVALID_DEVICE, cu.CUDA_ERROR_INVALID_CONTEXT,
		cu.CUDA_ERROR_CONTEXT_IS_DESTROYED:
		return l.Uninitialised
	}
	return l.Failed
}

// Result is the driver's nearest error to a status.
func (l *Library) Result(s Status) cu.CUresult {
	// cuDNN's statuses come in categories of a thousand.
	is := func(general Status) bool { return s == general || general%1000 == 0 && s/1000 == general/1000 }
	switch {
	case is(l.Invalid):
		return cu.CUDA_ERROR_INVALID_VALUE
	case is(l.Unsupported):
		return cu.CUDA_ERROR_NOT_SUPPORTED
	case is(l.Memory):
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	return cu.CUDA_ERROR_UNKNOWN
}
