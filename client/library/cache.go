package library

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"rcuda/client/driver"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/proto/wire"
)

// Frameworks make their descriptors afresh at each step, so an answer is remembered under what its objects hold.

var seed = maphash.MakeSeed()

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// Contents is a digest of an object's state, which is the same for objects that were set up in the same way.
func (o *Object) Contents() int64 {
	if o == nil {
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	digest := o.altered
	for i := range o.recipe {
		digest = mix(digest, o.recipe[i].digest)
	}
	return int64(digest)
}

// alike is a digest of the contents of objects, any of which may be null.
func alike(objects ...*Object) int64 {
	var digest uint64
	for _, o := range objects {
		digest = mix(digest, uint64(o.Contents()))
	}
	return int64(digest)
}

// byContents puts each object's contents in place of its handle.
type byContents struct{}

func (byContents) Mint(handle.Kind) handle.ID                { return 0 }
func (byContents) Device(ordinal int32) (int32, cu.CUresult) { return ordinal, 0 }

func (byContents) Handle(kind handle.Kind, value uint64) (uint64, cu.CUresult) {
	if kind == handle.Stream {
		return 0, 0
	}
	return uint64(objectOf(value).Contents()), 0
}

// No library asks for more alignment than this.
const alignmentBits = 8

// reduceAddresses replaces each device address in a request with its alignment. It looks only where one can be, since a
// pair of sizes in an array, such as 1,024 and 16,384, can have the same bits.
func (c *Call) reduceAddresses(body []byte) {
	reduce := func(data []byte) {
		if word := wire.Order.Uint64(data); driver.OnDevice(word) {
			wire.Order.PutUint64(data, 1<<47|1<<min(bits.TrailingZeros64(word), alignmentBits))
		}
	}
	for i := range c.Params {
		if p := &c.Params[i]; p.Class == libcall.Pointer {
			reduce(body[8*p.Word:])
		}
	}
	if attribute := body[8*c.Words:]; c.Set && c.Key != 0 && len(attribute) == 8 {
		reduce(attribute)
	}
}

// mayHoldAddress reports whether a reply may be about one allocation, and so not hold for its like.
func mayHoldAddress(reply []byte) bool {
	for ; len(reply) >= 8; reply = reply[8:] {
		if driver.OnDevice(wire.Order.Uint64(reply)) {
			return true
		}
	}
	return false
}

func (c *Call) startKey() []byte {
	return wire.Order.AppendUint64(wire.Order.AppendUint16(c.key[:0], c.Number), c.place.Card())
}

// contentKey is the request, without what tells one object or allocation from its like.
func (c *Call) contentKey() []byte {
	body, _ := c.keyer.Request(&c.Call, unsafe.Pointer(&c.Args[0]), byContents{}) // the real request has been encoded
	c.reduceAddresses(body)
	c.key = append(c.startKey(), body...)
	return c.key
}

// digest stands for a step in the contents of its subject, and so leaves out those contents and the place.
func (c *Call) digest() uint64 {
	body, _ := c.keyer.Request(&c.Call, unsafe.Pointer(&c.Args[0]), byContents{})
	for i := 0; c.Set && i < len(c.Params); i++ {
		if p := &c.Params[i]; p.Kind != 0 && uint64(c.Args[p.Word]) == c.subject.value() {
			clear(body[8*p.Word:][:8])
		}
	}
	c.reduceAddresses(body)
	if c.changes {
		return mix(uint64(c.subject.Contents()), mix(uint64(c.Number), maphash.Bytes(seed, body)))
	}
	return mix(uint64(c.Number), maphash.Bytes(seed, body))
}

func (c *Call) vetKey() []byte {
	c.key = append(c.startKey(), byte(c.Args[c.Release]))
	for _, e := range c.Vet {
		c.key = wire.Order.AppendUint64(c.key, uint64(c.Evaluate(e)))
	}
	return c.key
}

func (t *Thread) isVetted(c *Call) bool {
	if t.findServer(c) != 0 {
		return false
	}
	_, vetted := answers.get(c.vetKey())
	return vetted
}

// askOnce makes a blocking call, unless one like it has been answered.
func (t *Thread) askOnce(c *Call, body []byte) cu.CUresult {
	place := c.place
	if result := t.findServer(c); result != 0 {
		return result
	}
	known, ok := answers.get(c.contentKey())
	if !ok {
		reply, result := t.ask(c, body)
		status, own := libcall.StatusIn(result)
		// Other failures, such as a lack of memory, may pass.
		lasting := own && (status == 0 || slices.Contains(verdicts, c.Library.Result(status)))
		if lasting && !c.answered && !mayHoldAddress(reply) {
			answers.put(c.key, answer{slices.Clone(reply), result})
		}
		return result
	}
	if known.result == 0 && (c.creates || c.Set || c.changes || c.Work) {
		c.place = place
		if result := t.queue(c, body); result != 0 {
			return result
		}
	}
	if known.result == 0 || len(known.reply) > 0 {
		_ = c.encoder.Reply(known.reply, (*incoming)(c)) // it has fitted a request of this shape
	}
	return known.result
}

var verdicts = []cu.CUresult{cu.CUDA_ERROR_INVALID_VALUE, cu.CUDA_ERROR_NOT_SUPPORTED}

type answer struct {
	reply  []byte
	result cu.CUresult
}

// generationBytes bounds the cache, which drops what two generations have not used.
const generationBytes, entryBytes = 4 << 20, 96

type cache struct {
	mu         sync.Mutex
	young, old map[string]answer
	size       int
}

var answers cache

func (c *cache) get(key []byte) (answer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a, ok := c.young[string(key)]
	if !ok {
		if a, ok = c.old[string(key)]; ok {
			c.add(key, a)
		}
	}
	return a, ok
}

func (c *cache) put(key []byte, a answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(key, a)
}

func (c *cache) add(key []byte, a answer) {
	size := len(key) + len(a.reply) + entryBytes
	if size > generationBytes/8 {
		return
	}
	if c.size += size; c.size > generationBytes || c.young == nil {
		c.young, c.old, c.size = map[string]answer{}, c.young, size
	}
	c.young[string(key)] = a
}
