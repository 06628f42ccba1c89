package worker

import (
	"cmp"
	"math"
	"slices"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
	"rcuda/server/shares/tally"
)

// The calls whose memory is known beforehand. A client builds its allocators on the first, but may send any of them.
func init() {
	account(calls.CuMemCreate, (*executor).createMemory)
	account(calls.CuMemRetainAllocationHandle, (*executor).retainMemory)
	account(calls.CuMemRelease, func(x *executor, a *calls.CuMemReleaseArgs, call driverCall) cu.CUresult {
		return x.releaseMemory(a.Handle, call)
	})
	account(calls.RcReleaseSpare, func(x *executor, a *calls.RcReleaseSpareArgs, call driverCall) cu.CUresult {
		return x.releaseMemory(a.Memory, call)
	})
	account(calls.CuMemMap, (*executor).mapMemory)
	account(calls.CuMemUnmap, (*executor).unmapMemory)
	account(calls.CuMemMapArrayAsync, (*executor).mapArrays)
	account(calls.CuMulticastBindMem, func(x *executor, a *calls.CuMulticastBindMemArgs, call driverCall) cu.CUresult {
		return x.bindMulticast(call, func(l *ledger) *charge { return l.byHandle[a.MemHandle] })
	})
	account(calls.CuMulticastBindAddr, func(x *executor, a *calls.CuMulticastBindAddrArgs, call driverCall) cu.CUresult {
		return x.bindMulticast(call, func(l *ledger) *charge { return l.chargeAt(uint64(a.Memptr)) })
	})
	account(calls.CuArray3DCreate_v2, func(x *executor, a *calls.CuArray3DCreate_v2Args, call driverCall) cu.CUresult {
		return x.createArray(arrayBytes(a.PAllocateArray, 1), call, func() { x.CuArrayDestroy(*a.PHandle) })
	})
	account(calls.CuMipmappedArrayCreate, func(x *executor, a *calls.CuMipmappedArrayCreateArgs, call driverCall) cu.CUresult {
		return x.createArray(arrayBytes(a.PMipmappedArrayDesc, a.NumMipmapLevels), call, func() { x.CuMipmappedArrayDestroy(*a.PHandle) })
	})
	account(calls.CuMemGetInfo_v2, (*executor).memoryInfo)
	account(calls.CuMemAllocAsync, (*executor).captureAllocation)
	account(calls.RcAddNode, (*executor).addAllocation)
	account(calls.CuGraphLaunch, (*executor).launchGraph)
	account(calls.CuGraphUpload, func(x *executor, _ *calls.CuGraphUploadArgs, call driverCall) cu.CUresult {
		return cmp.Or(call(), x.chargeGraphs())
	})
	account(calls.CuDeviceGraphMemTrim, func(x *executor, _ *calls.CuDeviceGraphMemTrimArgs, call driverCall) cu.CUresult {
		return cmp.Or(call(), x.chargeGraphs())
	})
}

type driverCall = func() cu.CUresult

// fitToShare shows each card at the size that the session has of it.
func (s *session) fitToShare(d *wire.Description) bool {
	if s.Share == nil {
		return true
	}
	if len(d.Devices) != len(s.Share.Cards) {
		s.tell("the server's driver shows %d GPUs, where this session should see %d", len(d.Devices), len(s.Share.Cards))
		s.end(errWrongCards)
		return false
	}
	for i, card := range s.Share.Cards {
		d.Devices[i].Memory = min(d.Devices[i].Memory, card.Memory)
	}
	d.Limited = s.Share.Limited
	return true
}

func (x *executor) memoryInfo(a *calls.CuMemGetInfo_v2Args, call driverCall) cu.CUresult {
	card, ok := x.currentCard()
	if result := call(); result != 0 || !ok {
		return result
	}
	size := x.Share.Cards[card].Memory
	if a.Total != nil {
		*a.Total = min(*a.Total, size)
	}
	if a.Free != nil {
		*a.Free = min(*a.Free, size, x.room(card))
	}
	return 0
}

func (s *session) room(card int) uint64 {
	return uint64(s.Share.Ask(tally.Message{Op: tally.Room, Card: card}).Bytes)
}

func (x *executor) createMemory(a *calls.CuMemCreateArgs, call driverCall) cu.CUresult {
	if a.Prop == nil || a.Handle == nil {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	c := &charge{card: onHost, bytes: int64(a.Size), handles: 1, holders: 1}
	if where := a.Prop.Location; where.Type == cu.CU_MEM_LOCATION_TYPE_DEVICE {
		if c.card = int(where.Id); !x.hasCard(where.Id) {
			return cu.CUDA_ERROR_INVALID_DEVICE
		}
	}
	l := x.ledger
	defer l.hush()()
	if result := x.take(c.card, a.Size); result != 0 {
		return result
	}
	if result := call(); result != 0 {
		x.giveBack(c.card, a.Size)
		return result
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byHandle[*a.Handle] = c
	return 0
}

// then makes a call and, if it succeeds, notes its effect in the ledger. It drops the charges that note returns.
func (x *executor) then(call driverCall, note func(l *ledger) []*charge) cu.CUresult {
	defer x.ledger.hush()()
	result := call()
	if result == 0 {
		x.drop(note)
	}
	return result
}

func (x *executor) retainMemory(a *calls.CuMemRetainAllocationHandleArgs, call driverCall) cu.CUresult {
	if a.Handle == nil {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	return x.then(call, func(l *ledger) []*charge {
		if c := l.chargeAt(uint64(a.Addr)); c != nil {
			c.handles, c.holders, l.byHandle[*a.Handle] = c.handles+1, c.holders+1, c
		}
		return nil
	})
}

func (x *executor) releaseMemory(h cu.CUmemGenericAllocationHandle, call driverCall) cu.CUresult {
	return x.then(call, func(l *ledger) []*charge {
		c := l.byHandle[h]
		if c == nil || c.handles == 0 {
			return nil
		}
		if c.handles--; c.handles == 0 {
			delete(l.byHandle, h)
		}
		return []*charge{c}
	})
}

// mapMemory keeps the memory charged, since a mapping holds it after its handle has been released.
func (x *executor) mapMemory(a *calls.CuMemMapArgs, call driverCall) cu.CUresult {
	l := x.ledger
	l.mu.Lock()
	c, mapped := l.byHandle[a.Handle], false
	if c != nil {
		c.holders++ // before another executor can release it
	}
	l.mu.Unlock()
	if c == nil { // a multicast object, which keeps its own
		return x.then(call, func(l *ledger) []*charge {
			for _, bound := range l.kept[x.argument(handle.Allocation)] {
				bound.holders++ // the mapping may outlive the object, and is not followed: they stay charged
			}
			return nil
		})
	}
	result := x.then(call, func(l *ledger) []*charge {
		l.mappings, mapped = slices.Insert(l.mappings, l.mappingAt(uint64(a.Ptr)), mapping{uint64(a.Ptr), a.Size, c}), true
		return nil
	})
	if !mapped {
		x.drop(func(*ledger) []*charge { return []*charge{c} })
	}
	return result
}

func (x *executor) unmapMemory(a *calls.CuMemUnmapArgs, call driverCall) cu.CUresult {
	return x.then(call, func(l *ledger) (ended []*charge) {
		first := l.mappingAt(uint64(a.Ptr))
		for _, m := range l.mappings[first:] {
			if m.start < uint64(a.Ptr) || m.start+m.size-uint64(a.Ptr) > a.Size {
				break
			}
			ended = append(ended, m.charge)
		}
		l.mappings = slices.Delete(l.mappings, first, first+len(ended))
		return ended
	})
}

// mapArrays keeps memory charged for as long as an array that it has been mapped to. Each entry's array precedes its memory.
func (x *executor) mapArrays(_ *calls.CuMemMapArrayAsyncArgs, call driverCall) cu.CUresult {
	return x.then(call, func(l *ledger) []*charge {
		var array *object
		for _, o := range x.given {
			if kind := o.id.Kind(); kind == handle.Array || kind == handle.MipmappedArray {
				array = o
			} else if kind == handle.Allocation {
				l.keep(array, l.byHandle[cu.CUmemGenericAllocationHandle(o.real)])
			}
		}
		return nil
	})
}

func (x *executor) bindMulticast(call driverCall, find func(*ledger) *charge) cu.CUresult {
	return x.then(call, func(l *ledger) []*charge {
		l.keep(x.argument(handle.Allocation), find(l))
		return nil
	})
}

// arrayBytes is the least that an array can take. Padding, and what formats other than the plain ones add, is measured.
func arrayBytes(d *cu.CUDA_ARRAY3D_DESCRIPTOR, levels uint32) uint64 {
	if d == nil || d.Flags&(cu.CUDA_ARRAY3D_SPARSE|cu.CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
		return 0
	}
	element := max(float64(elementBytes(d)), 0.5) // that of the most compressed format
	total, width, height, depth := 0.0, d.Width, d.Height, d.Depth
	for range max(levels, 1) {
		total += element * float64(max(width, 1)) * float64(max(height, 1)) * float64(max(depth, 1))
		if d.Flags&(cu.CUDA_ARRAY3D_LAYERED|cu.CUDA_ARRAY3D_CUBEMAP) == 0 {
			depth /= 2
		} else if max(width, height) < 2 {
			break
		}
		if width, height = width/2, height/2; width|height|depth == 0 {
			break
		}
	}
	return uint64(math.Min(total, maxCharge+1))
}

func (x *executor) createArray(bytes uint64, call driverCall, undo func()) cu.CUresult {
	card, ok := x.currentCard()
	if !ok {
		return call()
	}
	// Only the driver can tell whether one that is larger than the card is also invalid.
	if size := uint64(0); x.CuDeviceTotalMem_v2(&size, cu.CUdevice(card)) == 0 && bytes > size {
		bytes = 0
	}
	result := x.measure(func() cu.CUresult {
		if result := x.take(card, bytes); result != 0 {
			return result
		}
		result := call()
		if result != 0 {
			x.giveBack(card, bytes)
		}
		return result
	}, func() {
		undo()
		x.giveBack(card, bytes)
	})
	if result == 0 {
		x.pending = &charge{card: card, bytes: int64(bytes)}
	}
	return result
}

// A graph's allocations share memory, which the driver reserves when the graph is uploaded or launched. So a node is only
// checked against the room that there is, and the reservation is what is charged.

func (x *executor) admitToGraph(card int, bytes uint64, call driverCall) cu.CUresult {
	l := x.ledger
	l.mu.Lock()
	reserved := uint64(l.cards[card].graphs)
	l.cards[card].hasGraphs = true
	l.mu.Unlock()
	if l.graphsAllocate.Store(true); bytes > reserved+x.room(card) {
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	return call()
}

func (x *executor) addAllocation(a *calls.RcAddNodeArgs, call driverCall) cu.CUresult {
	if a.Params.Type != cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC {
		return call()
	}
	node := a.Params.Alloc()
	if where := node.PoolProps.Location; where.Type != cu.CU_MEM_LOCATION_TYPE_DEVICE || !x.hasCard(where.Id) {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	return x.admitToGraph(int(node.PoolProps.Location.Id), node.Bytesize, call)
}

// captureAllocation refuses the driver's own pools, which the client has no use for outside a capture.
func (x *executor) captureAllocation(a *calls.CuMemAllocAsyncArgs, call driverCall) cu.CUresult {
	var status cu.CUstreamCaptureStatus
	if result := x.CuStreamIsCapturing(a.HStream, &status); result != 0 {
		return result
	}
	card, ok := x.cardOf(x.contextOfStream(x.argument(handle.Stream)))
	if !ok || status == cu.CU_STREAM_CAPTURE_STATUS_NONE {
		return cu.CUDA_ERROR_NOT_SUPPORTED
	}
	return x.admitToGraph(card, a.Bytesize, call)
}

// launchGraph has the driver reserve the graph's memory first, so that a graph which does not fit never starts.
func (x *executor) launchGraph(a *calls.CuGraphLaunchArgs, call driverCall) cu.CUresult {
	if !x.ledger.graphsAllocate.Load() || x.isCapturing(a.HStream) {
		return call()
	}
	defer x.ledger.hush()()
	if result := cmp.Or(x.CuGraphUpload(a.HGraph, a.HStream), x.chargeGraphs()); result != 0 {
		return result
	}
	return cmp.Or(call(), x.chargeGraphs())
}

// chargeGraphs brings the charges for graphs' memory up to date. What does not fit is trimmed.
func (x *executor) chargeGraphs() (result cu.CUresult) {
	if !x.ledger.graphsAllocate.Load() {
		return 0
	}
	for card := range x.Share.Cards {
		if !x.recountGraphs(card) {
			result = cu.CUDA_ERROR_OUT_OF_MEMORY
			x.trimGraphs(card)
		}
	}
	return result
}

// recountGraphs reports whether the driver's reservation fits, and so is charged.
func (x *executor) recountGraphs(card int) bool {
	l, c := x.ledger, &x.ledger.cards[card]
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.hasGraphs {
		return true
	}
	reserved := x.arena.Alloc(8)
	if x.CuDeviceGetGraphMemAttribute(cu.CUdevice(card), cu.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, abi.Addr(&reserved[0])) != 0 {
		return true // after a fault, which the call reports
	}
	growth := int64(wire.Order.Uint64(reserved)) - c.graphs
	if growth != 0 && !x.Share.Ask(tally.Message{Op: tally.Charge, Card: card, Bytes: growth}).OK {
		return false
	}
	c.graphs, c.total = c.graphs+growth, c.total+growth
	return true
}

// trimGraphs frees what graphs have reserved and do not use, and reports whether there may have been any.
func (x *executor) trimGraphs(card int) bool {
	x.ledger.mu.Lock()
	some := x.ledger.cards[card].hasGraphs
	x.ledger.mu.Unlock()
	return some && x.CuDeviceGraphMemTrim(cu.CUdevice(card)) == 0 && x.recountGraphs(card)
}
