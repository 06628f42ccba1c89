package kit

import (
	"math/bits"

	"rcuda/softgpu/driver"
	"rcuda/softgpu/engine"
)

// beyond is larger than any memory, and leaves room to add a few such sizes.
const beyond = 1 << 57

// Times multiplies sizes. A product too large for any memory stays too large.
func Times(a, b int) int {
	if high, low := bits.Mul64(uint64(a), uint64(b)); high == 0 && low < beyond {
		return int(low)
	}
	return beyond
}

// Op is what is done to a matrix first. cuBLAS and cuSPARSE number these alike.
type Op uint32

// The operations.
const (
	Plain Op = iota
	Transpose
	Adjoint
)

// Shape places a matrix's elements, counting from the lowest one in memory. A vector is a matrix of one column.
type Shape struct {
	Rows, Cols       int
	First            int
	RowStep, ColStep int
	Conj             bool // values are read as their conjugates
}

// Index is the place of an element.
func (s *Shape) Index(i, j int) int { return s.First + i*s.RowStep + j*s.ColStep }

// Apply transposes the shape as op says.
func (s Shape) Apply(op Op) Shape {
	if op != Plain {
		s.Rows, s.Cols, s.RowStep, s.ColStep = s.Cols, s.Rows, s.ColStep, s.RowStep
	}
	s.Conj = s.Conj != (op == Adjoint)
	return s
}

func (s Shape) extent() int {
	if s.Rows == 0 || s.Cols == 0 {
		return 0
	}
	return Times(s.Rows-1, max(s.RowStep, -s.RowStep)) + Times(s.Cols-1, max(s.ColStep, -s.ColStep)) + 1
}

// Operand is a matrix or vector in device memory, or a batch of them.
type Operand struct {
	Shape
	Type     Type
	Addr     uintptr
	Stride   int  // in elements, from one member of a batch to the next
	Indirect bool // Addr is instead an array of the members' addresses
}

// Columns is a column-major matrix. It checks the sizes and the leading dimension.
func Columns(typ Type, addr uintptr, rows, cols, ld int) Operand {
	Valid(rows >= 0 && cols >= 0 && ld >= max(rows, 1))
	return Operand{Shape: Shape{Rows: rows, Cols: cols, RowStep: 1, ColStep: ld}, Type: typ, Addr: addr}
}

// Applied is a column-major matrix that has the given size once op is applied. It checks op too.
func Applied(op Op, typ Type, addr uintptr, rows, cols, ld int) Operand {
	Valid(op <= Adjoint)
	if op != Plain {
		rows, cols = cols, rows
	}
	return Columns(typ, addr, rows, cols, ld).Apply(op)
}

// Vector is n elements. With a negative increment they start from the far end, as in BLAS.
func Vector(typ Type, addr uintptr, n, inc int) Operand {
	n = max(n, 0)
	return Operand{Shape: Shape{Rows: n, Cols: 1, RowStep: inc, First: max((1-n)*inc, 0)}, Type: typ, Addr: addr}
}

// Apply transposes the operand as op says.
func (o Operand) Apply(op Op) Operand {
	o.Shape = o.Shape.Apply(op)
	return o
}

// Strided makes the operand the first of a batch.
func (o Operand) Strided(stride int) Operand {
	o.Stride = stride
	return o
}

// Listed makes the operand a batch that is given by an array of addresses.
func (o Operand) Listed() Operand {
	o.Indirect = true
	return o
}

// Memory gives running work checked views of device memory.
type Memory struct{ space *driver.Memory }

// Access says what work may do to a view.
type Access bool

// The kinds of access.
const (
	Read  Access = false
	Write Access = true // and read
)

// Array is n values at an address.
func (m Memory) Array(typ Type, addr uintptr, n int, access Access) Array {
	if n > 0 && addr%uintptr(typ.Size()) != 0 {
		driver.Fault(engine.MisalignedAddress, "elements of %d bytes at %#x", typ.Size(), addr)
	}
	return Array{typ, m.space.Range(uint64(addr), uint64(Times(n, typ.Size())), bool(access))}
}

// Workspace checks memory that NVIDIA's library would write to, though we have no use for it.
func (m Memory) Workspace(addr uintptr, size int) { m.Array(R8I, addr, size, Write) }

// Member is one matrix of a batch.
func (m Memory) Member(o Operand, batch int, access Access) Matrix {
	addr := o.Addr + uintptr(batch*o.Stride*o.Type.Size())
	if o.Indirect && o.extent() > 0 {
		addr = uintptr(m.Array(R64I, o.Addr+uintptr(8*batch), 1, Read).Int(0))
	}
	return Matrix{o.Shape, m.Array(o.Type, addr, o.extent(), access)}
}

// Read views an operand for reading.
func (m Memory) Read(o Operand) Matrix { return m.Member(o, 0, Read) }

// Write views an operand for reading and writing.
func (m Memory) Write(o Operand) Matrix { return m.Member(o, 0, Write) }

// Matrix is an operand's memory.
type Matrix struct {
	Shape
	Data Array
}

// NewMatrix returns zeros that are not on the device.
func NewMatrix(typ Type, rows, cols int) Matrix {
	return Matrix{Shape{Rows: rows, Cols: cols, RowStep: 1, ColStep: rows}, NewArray(typ, rows*cols)}
}

// At returns an element.
func (a *Matrix) At(i, j int) complex128 { return Conj(a.Data.At(a.Index(i, j)), a.Conj) }

// Set stores an element.
func (a *Matrix) Set(i, j int, v complex128) { a.Data.Set(a.Index(i, j), Conj(v, a.Conj)) }

// Update stores v plus beta times the element, which is not read if beta is 0.
func (a *Matrix) Update(i, j int, v, beta complex128) {
	if beta != 0 {
		v += Mul(beta, a.At(i, j))
	}
	a.Set(i, j, v)
}

// Fill stores every element.
func (a *Matrix) Fill(f func(i, j int) complex128) {
	for j := range a.Cols {
		for i := range a.Rows {
			a.Set(i, j, f(i, j))
		}
	}
}

// Clone copies the elements off the device.
func (a Matrix) Clone() Matrix {
	b := NewMatrix(a.Data.Type, a.Rows, a.Cols)
	b.Fill(a.At)
	return b
}

// Apply transposes the view as op says.
func (a Matrix) Apply(op Op) Matrix { return Matrix{a.Shape.Apply(op), a.Data} }

// Part views the real (0) or imaginary (1) parts of a complex matrix, as they are stored. A real matrix is its own part 0.
func (a Matrix) Part(part int) Matrix {
	if !a.Data.Type.IsComplex() {
		return a
	}
	return Matrix{Shape{a.Rows, a.Cols, 2*a.First + part, 2 * a.RowStep, 2 * a.ColStep, false}, a.Data.Parts()}
}

// Fill says which triangle of a matrix is used, as cuBLAS numbers them.
type Fill uint32

// The triangles, each of which includes the diagonal.
const (
	Lower Fill = iota
	Upper
	Full
)

// Checked is the fill of a routine that needs a triangle.
func (f Fill) Checked() Fill {
	Valid(f <= Upper)
	return f
}

// Apply gives the triangle that this one becomes under op.
func (f Fill) Apply(op Op) Fill {
	if op == Plain || f == Full {
		return f
	}
	return Upper - f
}

// Rows clips a range of rows to what column j has of the triangle.
func (f Fill) Rows(from, to, j int) (int, int) {
	switch f {
	case Lower:
		from = max(from, j)
	case Upper:
		to = min(to, j+1)
	}
	return from, to
}

// Has reports whether an element is in the triangle.
func (f Fill) Has(i, j int) bool { return f == Full || i == j || (f == Lower) == (i > j) }
