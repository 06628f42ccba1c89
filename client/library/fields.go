package library

import (
	"slices"

	"rcuda/proto/abi"
	"rcuda/proto/wire"
)

// field is what a creation or a setter gave an object under one name.
type field struct {
	name  string
	key   int64
	data  []byte
	word  bool // it was passed by value, and suits an output of any width
	stale bool // the library may have changed it
}

// field and put are called with the lock held.
func (o *Object) field(name string, key int64) *field {
	for i := range o.fields {
		if f := &o.fields[i]; f.key == key && f.name == name {
			return f
		}
	}
	return nil
}

func (o *Object) put(name string, key int64, data []byte, word bool) {
	f := o.field(name, key)
	if f == nil {
		o.fields = append(o.fields, field{name: name, key: key})
		f = &o.fields[len(o.fields)-1]
	}
	f.data, f.word, f.stale = append(f.data[:0], data...), word, false
}

// Put sets a field on the client alone.
func (o *Object) Put(name string, value int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.put(name, 0, abi.BytesOf(&value), true)
}

// Attribute returns a copy of a field that a setter kept under a key, or nil. So do the two below for a nil object.
func (o *Object) Attribute(name string, key int64) []byte {
	if o == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if f := o.field(name, key); f != nil {
		return slices.Clone(f.data)
	}
	return nil
}

// Bytes returns a copy of a field, or nil.
func (o *Object) Bytes(name string) []byte { return o.Attribute(name, 0) }

// Int returns a field as it was last set, or else its default, or 0.
func (o *Object) Int(name string) int64 {
	if o == nil {
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch f := o.field(name, 0); {
	case f == nil || len(f.data) == 0:
		return o.Defaults[name]
	case len(f.data) == 8:
		return int64(wire.Order.Uint64(f.data))
	case len(f.data) >= 4:
		return int64(int32(wire.Order.Uint32(f.data)))
	default:
		return int64(f.data[0])
	}
}

// read copies a field to an output, if it is known and fits. It is called with the lock held.
func (o *Object) read(name string, key int64, to []byte) bool {
	f := o.field(name, key)
	if f == nil {
		value, ok := o.Defaults[name]
		if ok = ok && !o.unknown; ok {
			copy(to, abi.BytesOf(&value))
		}
		return ok
	}
	if f.stale || !f.word && len(f.data) > len(to) {
		return false
	}
	copy(to, f.data)
	return true
}

// answer serves a getter from the fields, and reports whether it knew them all.
func (o *Object) answer(c *Call) bool {
	var key int64
	if c.Key != 0 {
		key = c.Evaluate(c.Key)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range c.Params {
		p := &c.Params[i]
		use, memory := c.memory(p)
		if use.Writes() && !o.read(p.Field, key, memory) {
			return false
		}
		if use == nil && p.Uses != nil && c.Args[p.Word] == 0 && !p.Optional {
			return false // the library knows whether it may be null
		}
	}
	return c.Answer == 0 || o.read(c.ResultField, key, abi.BytesOf(&c.Result[0]))
}
