// Package calls is the generated table of the calls that cross the wire. Each of the driver's has a struct for its arguments.
package calls

import (
	"rcuda/proto/codec"
	"rcuda/proto/libcall"
)

// Count is one more than the highest number of a driver's call or a service.
const Count = len(byNumber)

// ByNumber returns the call with that number, or nil.
func ByNumber(number uint16) *codec.Call {
	if int(number) < Count {
		return byNumber[number]
	}
	if f := InLibrary(number); f != nil {
		return &f.Call
	}
	return nil
}

// InLibrary returns the math library's function with that number, or nil.
func InLibrary(number uint16) *libcall.Function {
	for i := range Libraries {
		if l := &Libraries[i]; l.First <= number && number <= l.Last {
			return l.Numbered(number)
		}
	}
	return nil
}
