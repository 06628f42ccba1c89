package library

import (
	"cmp"
	"sync"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/curand"
)

func generatorType(g *Object) curand.CurandRngType_t {
	return curand.CurandRngType_t(max(g.Int("rng_type"), g.Int("hostType")))
}

func isQuasirandom(g *Object) bool { return generatorType(g) >= curand.CURAND_RNG_QUASI_DEFAULT }

func hasLongWords(g *Object) bool { return generatorType(g) >= curand.CURAND_RNG_QUASI_SOBOL64 }

// isTwister reports whether a generator is one of the two that take no offset.
func isTwister(g *Object) bool {
	kind := generatorType(g)
	return kind == curand.CURAND_RNG_PSEUDO_MTGP32 || kind == curand.CURAND_RNG_PSEUDO_MT19937
}

func hasOrdering(g *Object, order int64) bool {
	kind := generatorType(g)
	switch curand.CurandOrdering_t(order) {
	case curand.CURAND_ORDERING_QUASI_DEFAULT:
		return isQuasirandom(g)
	case curand.CURAND_ORDERING_PSEUDO_DEFAULT, curand.CURAND_ORDERING_PSEUDO_LEGACY:
		return !isQuasirandom(g)
	case curand.CURAND_ORDERING_PSEUDO_BEST:
		return !isQuasirandom(g) && kind != curand.CURAND_RNG_PSEUDO_MT19937
	case curand.CURAND_ORDERING_PSEUDO_DYNAMIC:
		return !isQuasirandom(g) && kind != curand.CURAND_RNG_PSEUDO_MT19937 && g.Int("hostType") < 0
	case curand.CURAND_ORDERING_PSEUDO_SEEDED:
		return kind == curand.CURAND_RNG_PSEUDO_DEFAULT || kind == curand.CURAND_RNG_PSEUDO_XORWOW
	}
	return false
}

func fillsDimensions(g *Object, n int64) bool { return n >= 0 && n%g.Int("dimensions") == 0 }

func (t *Thread) setDimensions(c *Call) Status {
	status := t.forward(c)
	if status == 0 {
		c.subject.Put("dimensions", c.Arg("num_dimensions"))
	}
	return status
}

// hostPiece is how many of a host generator's numbers come in one reply. As a large power of two, it is whole rounds of the
// streams that take turns in a pseudorandom generator, so the pieces join up to what one call gives.
const hostPiece = 1 << 21

// generate serves the functions that take a generator, an output and a count, in that order.
func (t *Thread) generate(c *Call) Status {
	output, count := &c.Params[1], &c.Params[2]
	g, start, n := objectOf(c.Arg("generator")), c.Args[output.Word], c.Args[count.Word]
	switch {
	case g == nil || g.Kind != c.Params[0].Kind || g.Int("hostType") < 0:
		return t.forward(c)
	case n == 0:
		return 0
	case n < 0 || start == 0:
		return c.Library.Invalid
	case n <= hostPiece:
		return t.forward(c)
	}
	// The first piece must not be taken if the last one will be refused.
	dimensions, size := g.Int("dimensions"), int64(output.Uses[0].Size)
	if n%dimensions != 0 || n%2 != 0 && c.Param("stddev") != nil && makesPairs(g) {
		return Status(curand.CURAND_STATUS_LENGTH_NOT_MULTIPLE)
	}
	// The output holds each dimension's numbers together, and so does each piece.
	all, step := n/dimensions, hostPiece/dimensions
	piece := make([]byte, hostPiece*size)
	c.Args[output.Word] = t.keep(unsafe.Pointer(&piece[0]))
	for done := int64(0); done < all; done += step {
		each := min(step, all-done)
		c.Args[count.Word] = each * dimensions
		if status := t.forward(c); status != 0 {
			return status
		}
		for d := range dimensions {
			copy(abi.Bytes(uintptr(start+(d*all+done)*size), uint64(each*size)), piece[d*each*size:])
		}
	}
	return 0
}

// makesPairs reports whether a host generator refuses an odd count of normal numbers.
func makesPairs(g *Object) bool { return generatorType(g) <= curand.CURAND_RNG_PSEUDO_MRG32K3A }

type tableName struct {
	function string
	set      int64
}

// tables holds the copies of cuRAND's constant tables, which the program may use for as long as it runs.
var tables sync.Map

func (t *Thread) copyTable(c *Call) Status {
	p, name := cmp.Or(c.Param("vectors"), c.Param("constants")), tableName{function: c.Name}
	answer := abi.At[uintptr](uintptr(c.Args[p.Word]))
	if answer == nil {
		return c.Library.Invalid
	}
	if c.Param("set") != nil {
		name.set = c.Arg("set")
	}
	table, ok := tables.Load(name)
	if !ok {
		room := &make([]byte, c.Evaluate(p.Uses[0].Length)*int64(p.Uses[0].Size))[0]
		c.Args[p.Word] = t.keep(unsafe.Pointer(room))
		if status := t.forward(c); status != 0 {
			return status
		}
		table, _ = tables.LoadOrStore(name, room)
	}
	*answer = abi.Addr(table.(*byte))
	return 0
}
