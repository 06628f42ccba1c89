package worker

import (
	"cmp"
	"runtime"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cudnn"
	"rcuda/proto/libcall"
	"rcuda/server/native"
)

// cudnnBackend makes our services out of cuDNN's backend API. proto/api/calls/cudnn/backend.calls describes them.
type cudnnBackend struct {
	caller  *native.Caller
	library *native.Library
	memory  runtime.Pinner
}

func cudnnService[Args any](serve func(*cudnnBackend, *Args) libcall.Status) func(*executor, *native.Library, unsafe.Pointer) libcall.Status {
	return func(x *executor, library *native.Library, args unsafe.Pointer) libcall.Status {
		b := cudnnBackend{caller: x.Caller, library: library}
		defer b.memory.Unpin()
		return serve(&b, (*Args)(args))
	}
}

func (b *cudnnBackend) call(name string, words ...uintptr) libcall.Status {
	address := b.library.Function(name)
	if result := b.caller.Invoke(name, address, words); address != 0 {
		return libcall.Status(result)
	}
	return libcall.Status(cudnn.CUDNN_STATUS_NOT_SUPPORTED)
}

// lend gives the library the address of memory of ours, until the service ends.
func lend[T any](b *cudnnBackend, p *T) uintptr {
	b.memory.Pin(p)
	return abi.Addr(p)
}

// with makes descriptors for the length of use.
func (b *cudnnBackend) with(kind cudnn.CudnnBackendDescriptorType_t, count int, use func([]uintptr) libcall.Status) libcall.Status {
	made := make([]uintptr, count)
	for i := range made {
		if status := b.call("cudnnBackendCreateDescriptor", uintptr(kind), lend(b, &made[i])); status != 0 {
			return status
		}
		defer b.call("cudnnBackendDestroyDescriptor", made[i])
	}
	return use(made)
}

func (b *cudnnBackend) set(d uintptr, name cudnn.CudnnBackendAttributeName_t, typ cudnn.CudnnBackendAttributeType_t, count int, values uintptr) libcall.Status {
	if count == 0 {
		return 0
	}
	return b.call("cudnnBackendSetAttribute", d, uintptr(name), uintptr(typ), uintptr(count), values)
}

// cudnnGet reads an attribute, and reports how many values it has, or -1.
func cudnnGet[T any](b *cudnnBackend, d uintptr, name cudnn.CudnnBackendAttributeName_t, typ cudnn.CudnnBackendAttributeType_t, into []T) int32 {
	count := new(int64)
	if b.call("cudnnBackendGetAttribute", d, uintptr(name), uintptr(typ), uintptr(len(into)), lend(b, count), lend(b, &into[0])) != 0 {
		return -1
	}
	return int32(*count)
}

type cudnnExecuteArgs struct {
	handle, plan, workspace uintptr
	count                   int
	uids, pointers, byValue uintptr
	valueBytes              int
	values                  uintptr
}

func (b *cudnnBackend) execute(a *cudnnExecuteArgs) libcall.Status {
	const invalid, alignment = libcall.Status(cudnn.CUDNN_STATUS_BAD_PARAM), 16
	if a.count > 0 && min(a.uids, a.pointers, a.byValue) == 0 {
		return invalid
	}
	pointers, values := abi.Slice(abi.At[uintptr](a.pointers), a.count), abi.Slice(abi.At[byte](a.values), a.valueBytes)
	var base uintptr
	if values != nil {
		room := make([]byte, len(values)+alignment)
		start := lend(b, &room[0])
		base = (start + alignment - 1) &^ (alignment - 1)
		copy(room[base-start:], values)
	}
	for i, byValue := range abi.Slice(abi.At[byte](a.byValue), a.count) {
		if byValue == 0 {
			continue
		}
		if pointers[i] >= uintptr(len(values)) {
			return invalid
		}
		pointers[i] += base
	}
	return b.with(cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 1, func(made []uintptr) libcall.Status {
		pack := made[0]
		status := cmp.Or(
			b.set(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, cudnn.CUDNN_TYPE_INT64, a.count, a.uids),
			b.set(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, cudnn.CUDNN_TYPE_VOID_PTR, a.count, a.pointers),
			b.set(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE, cudnn.CUDNN_TYPE_VOID_PTR, 1, abi.Addr(&a.workspace)),
			b.call("cudnnBackendFinalize", pack))
		if status != 0 {
			return status
		}
		return b.call("cudnnBackendExecute", a.handle, a.plan, pack)
	})
}

type cudnnFillArgs struct{ descriptor, attribute, count, descriptors uintptr }

func (b *cudnnBackend) fill(a *cudnnFillArgs) libcall.Status {
	return b.call("cudnnBackendGetAttribute", a.descriptor, a.attribute, uintptr(cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR), a.count,
		lend(b, new(int64)), a.descriptors)
}

type cudnnSurveyArgs struct {
	count            int
	configs, surveys uintptr
}

func (b *cudnnBackend) survey(a *cudnnSurveyArgs) libcall.Status {
	configs := abi.Slice(abi.At[uintptr](a.configs), a.count)
	if configs == nil || a.surveys == 0 {
		return libcall.Status(cudnn.CUDNN_STATUS_BAD_PARAM)
	}
	surveys := make([]libcall.EngineSurvey, len(configs))
	for i, config := range configs {
		s := &surveys[i]
		s.Complete = int32(libcall.Truth(b.surveyEngine(config, s) == 0 && b.surveyKnobs(config, s) == 0))
	}
	copy(abi.Bytes(a.surveys, uint64(libcall.SurveyBytes(int64(a.count)))), abi.BytesOfSlice(surveys))
	return 0
}

// surveyed is the status of a part of a survey. It fails if a count fills its array, which may have cut it short.
func surveyed(ok bool) libcall.Status {
	return libcall.Status(libcall.Pick(ok, 0, int64(cudnn.CUDNN_STATUS_NOT_SUPPORTED)))
}

func (b *cudnnBackend) surveyEngine(config uintptr, s *libcall.EngineSurvey) libcall.Status {
	return b.with(cudnn.CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1, func(engine []uintptr) libcall.Status {
		if cudnnGet(b, config, cudnn.CUDNN_ATTR_ENGINECFG_ENGINE, cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR, engine) != 1 {
			return surveyed(false)
		}
		s.NumericalCount = cudnnGet(b, engine[0], cudnn.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, cudnn.CUDNN_TYPE_NUMERICAL_NOTE, s.Numerical[:])
		s.BehaviorCount = cudnnGet(b, engine[0], cudnn.CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, cudnn.CUDNN_TYPE_BEHAVIOR_NOTE, s.Behavior[:])
		return surveyed(cudnnGet(b, engine[0], cudnn.CUDNN_ATTR_ENGINE_GLOBAL_INDEX, cudnn.CUDNN_TYPE_INT64, abi.Slice(&s.Index, 1)) == 1 &&
			uint(s.NumericalCount) < uint(len(s.Numerical)) && uint(s.BehaviorCount) < uint(len(s.Behavior)))
	})
}

func (b *cudnnBackend) surveyKnobs(config uintptr, s *libcall.EngineSurvey) libcall.Status {
	return b.with(cudnn.CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, len(s.KnobTypes), func(knobs []uintptr) libcall.Status {
		s.KnobCount = cudnnGet(b, config, cudnn.CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR, knobs)
		ok := uint(s.KnobCount) < uint(len(knobs))
		for i := 0; ok && i < int(s.KnobCount); i++ {
			ok = cudnnGet(b, knobs[i], cudnn.CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, cudnn.CUDNN_TYPE_KNOB_TYPE, s.KnobTypes[i:i+1]) == 1 &&
				cudnnGet(b, knobs[i], cudnn.CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, cudnn.CUDNN_TYPE_INT64, s.KnobValues[i:i+1]) == 1
		}
		return surveyed(ok)
	})
}
