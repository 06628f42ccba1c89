package library

import (
	"bytes"
	"maps"
	"slices"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cudnn"
	"rcuda/proto/codec"
	"rcuda/proto/libcall"
)

// cuDNN's backend API. Its descriptors are ordinary objects whose setters are attributes, and whose last setter is
// cudnnBackendFinalize. Variant packs are the exception: see cudnnpack.go.

type (
	backendHandle = cudnn.CudnnBackendDescriptor_t
	attributeName = cudnn.CudnnBackendAttributeName_t
	attributeType = cudnn.CudnnBackendAttributeType_t
)

// backend is what the client knows of a backend descriptor, beyond its attributes.
type backend struct {
	*Object
	kind      cudnn.CudnnBackendDescriptorType_t
	finalized bool
	// byValue has the size of each tensor within it whose data is the host's, by its unique id. It never changes in place.
	byValue map[int64]int64
	// opaque says that it was read from JSON, so byValue is not known.
	opaque bool
	// survey describes the configuration that it is or that it came from, and knob is its place among that one's choices.
	survey *libcall.EngineSurvey
	knob   int
}

func backendOf(h backendHandle) *backend {
	if o := objectOf(h); o != nil {
		b, _ := o.Extra.(*backend)
		return b
	}
	return nil
}

// values is an attribute as the program set it.
func values[T any](b *backend, name attributeName) []T {
	data := b.Attribute("arrayOfElements", int64(name))
	all := make([]T, len(data)/len(abi.BytesOf(new(T))))
	copy(abi.BytesOfSlice(all), data)
	return all
}

func firstValue[T any](b *backend, name attributeName) (value T) {
	copy(abi.BytesOf(&value), b.Attribute("arrayOfElements", int64(name)))
	return value
}

// inherit notes that b contains another descriptor's tensors. A kernel cache serves many graphs, and is part of none.
func (b *backend) inherit(from *backend) {
	if from == nil || from.kind == cudnn.CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR {
		return
	}
	if b.opaque = b.opaque || from.opaque; b.byValue == nil {
		b.byValue = from.byValue
	} else if from.byValue != nil {
		b.byValue = maps.Clone(b.byValue)
		maps.Copy(b.byValue, from.byValue)
	}
}

func (t *Thread) CudnnBackendCreateDescriptor(kind cudnn.CudnnBackendDescriptorType_t, h *backendHandle) cudnnStatus {
	status := t.remote.CudnnBackendCreateDescriptor(kind, h)
	if status == 0 {
		o := objectOf(*h)
		o.Extra = &backend{Object: o, kind: kind}
	}
	return status
}

func (t *Thread) CudnnBackendDestroyDescriptor(h backendHandle) cudnnStatus {
	if h == 0 {
		return cudnn.CUDNN_STATUS_BAD_PARAM_NULL_POINTER
	}
	return t.remote.CudnnBackendDestroyDescriptor(h)
}

// checkType refuses a type that is newer than our headers, since its size is not known.
func (t *Thread) checkType(typ attributeType) cudnnStatus {
	if typ > cudnn.CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE {
		return cudnnStatus(t.refuse("a type of cuDNN attribute", "it is newer than the headers from which rcuda was made"))
	}
	return 0
}

func (t *Thread) CudnnBackendSetAttribute(h backendHandle, name attributeName, typ attributeType, count int64, array uintptr) cudnnStatus {
	b := backendOf(h)
	switch {
	case b == nil || b.finalized || array == 0 || count < 0:
		return cudnn.CUDNN_STATUS_BAD_PARAM
	case name == cudnn.CUDNN_ATTR_DEVICEPROP_DEVICE_ID:
		return cudnnStatus(t.refuse("CUDNN_ATTR_DEVICEPROP_DEVICE_ID", "the server numbers its devices in its own way; set CUDNN_ATTR_DEVICEPROP_HANDLE"))
	}
	status := t.checkType(typ)
	if status == 0 && b.kind == cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR {
		return t.setInPack(b, name, typ, count, array)
	}
	if status == 0 {
		status = t.remote.CudnnBackendSetAttribute(h, name, typ, count, array)
	}
	if status != 0 {
		return status
	}
	b.survey, b.opaque = nil, b.opaque || name == cudnn.CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION
	if typ == cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR {
		for _, part := range elements[backendHandle](int64(array), count) {
			b.inherit(backendOf(part))
		}
	}
	return 0
}

func (t *Thread) CudnnBackendFinalize(h backendHandle) cudnnStatus {
	b := backendOf(h)
	if b == nil {
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	if b.kind == cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR {
		return b.finalizePack()
	}
	if status := t.remote.CudnnBackendFinalize(h); status != 0 {
		return status
	}
	b.finalized, b.survey = true, nil
	if firstValue[byte](b, cudnn.CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0 {
		b.inherit(&backend{byValue: map[int64]int64{firstValue[int64](b, cudnn.CUDNN_ATTR_TENSOR_UNIQUE_ID): b.tensorBytes()}})
	}
	return 0
}

// tensorBytes is the span of a tensor's data, or more than a call can carry.
func (b *backend) tensorBytes() int64 {
	dims, strides, span := values[int64](b, cudnn.CUDNN_ATTR_TENSOR_DIMENSIONS), values[int64](b, cudnn.CUDNN_ATTR_TENSOR_STRIDES), 1.0
	for i := range min(len(dims), len(strides)) {
		span += max(0, float64(dims[i]-1)*float64(strides[i]))
	}
	span *= float64(max(1, firstValue[int64](b, cudnn.CUDNN_ATTR_TENSOR_VECTOR_COUNT)))
	return int64(min(span, codec.MaxBytes+1)) * libcall.CudnnSizeOf(int64(firstValue[int32](b, cudnn.CUDNN_ATTR_TENSOR_DATA_TYPE)))
}

// question is a call of cudnnBackendGetAttribute.
type question struct {
	name      attributeName
	typ       attributeType
	requested int64
	count     *int64
	array     uintptr
}

// give answers with all of an attribute's values, if the type is right and they fit.
func (q *question) give(typ attributeType, data []byte) bool {
	n := int64(len(data)) / libcall.AttributeBytes(int64(typ), 1)
	if q.typ != typ || q.requested < n {
		return false
	}
	abi.Put(q.count, n)
	copy(abi.Bytes(q.array, uint64(len(data))), data)
	return true
}

func (t *Thread) CudnnBackendGetAttribute(h backendHandle, name attributeName, typ attributeType, requested int64, count *int64, array uintptr) cudnnStatus {
	b, q := backendOf(h), question{name, typ, requested, count, array}
	if status := t.checkType(typ); status != 0 {
		return status
	}
	switch {
	case b == nil || requested < 0 || libcall.AttributeBytes(int64(typ), requested) > codec.MaxBytes:
		return cudnn.CUDNN_STATUS_BAD_PARAM
	case b.kind == cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR || typ == cudnn.CUDNN_TYPE_HANDLE:
		return t.recall(b, &q)
	case b.kind == cudnn.CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR:
		b.alter([]string{}, alterations.Add(1)) // it grows with each plan, so no answer lasts
	}
	if typ == cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR && array != 0 {
		return t.fillDescriptors(b, &q)
	}
	if b.answerFromSurvey(&q) {
		return 0
	}
	// Programs ask for more values than they have room for, once they know how many there are. Others pass no count, so the
	// library's may not be relied on either. What the library wrote is therefore also told from a filler.
	const filler = 0xa5
	room, n := bytes.Repeat([]byte{filler}, int(libcall.AttributeBytes(int64(typ), requested)+1)), int64(0)
	var into uintptr
	if array != 0 {
		into = uintptr(t.keep(abi.Pointer(abi.Addr(&room[0]))))
	}
	status := t.remote.CudnnBackendGetAttribute(h, name, typ, requested, &n, into)
	if status == 0 {
		abi.Put(count, n)
		size, written := libcall.AttributeBytes(int64(typ), 1), int64(len(room)-1)
		for written > 0 && room[written-1] == filler {
			written--
		}
		copy(abi.Bytes(array, uint64(size*max((written+size-1)/size, min(n, requested)))), room)
	}
	return status
}

// recall answers with what the program set, for values that mean nothing to the server's library.
func (t *Thread) recall(b *backend, q *question) cudnnStatus {
	data := b.Attribute("arrayOfElements", int64(q.name))
	switch {
	case !b.finalized:
		return cudnn.CUDNN_STATUS_NOT_INITIALIZED
	case data == nil && q.name == cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE:
		data = make([]byte, 8)
	case data == nil:
		return cudnnStatus(t.refuse("reading a cuDNN handle or pointer from a descriptor", "the program did not set it there"))
	}
	if libcall.AttributeBytes(int64(q.typ), 1) != 8 || !q.give(q.typ, data) {
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	return 0
}

// A program looks into every engine configuration that the heuristics propose, at two or more questions each. So the
// server surveys them all in one call, and those questions are answered here.

func (b *backend) answerFromSurvey(q *question) bool {
	s := b.survey
	if s == nil {
		return false
	}
	engine, knob := b.kind == cudnn.CUDNN_BACKEND_ENGINE_DESCRIPTOR, b.kind == cudnn.CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR
	switch {
	case engine && q.name == cudnn.CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
		return q.give(cudnn.CUDNN_TYPE_INT64, abi.BytesOf(&s.Index))
	case engine && q.name == cudnn.CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
		return q.give(cudnn.CUDNN_TYPE_NUMERICAL_NOTE, abi.BytesOfSlice(s.Numerical[:s.NumericalCount]))
	case engine && q.name == cudnn.CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
		return q.give(cudnn.CUDNN_TYPE_BEHAVIOR_NOTE, abi.BytesOfSlice(s.Behavior[:s.BehaviorCount]))
	case knob && q.name == cudnn.CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
		return q.give(cudnn.CUDNN_TYPE_KNOB_TYPE, abi.BytesOf(&s.KnobTypes[b.knob]))
	case knob && q.name == cudnn.CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE:
		return q.give(cudnn.CUDNN_TYPE_INT64, abi.BytesOf(&s.KnobValues[b.knob]))
	}
	return false
}

// surveyed returns how many descriptors the library will fill in, or -1 if only it can say.
func (b *backend) surveyed(q *question, parts []backendHandle) int64 {
	n, kind := int64(1), cudnn.CUDNN_BACKEND_ENGINE_DESCRIPTOR
	switch {
	case b.survey == nil || b.kind != cudnn.CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
		return -1
	case q.name == cudnn.CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
		n, kind = int64(b.survey.KnobCount), cudnn.CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR
	case q.name != cudnn.CUDNN_ATTR_ENGINECFG_ENGINE:
		return -1
	}
	unfit := func(h backendHandle) bool {
		part := backendOf(h)
		return part == nil || part.kind != kind || part.finalized
	}
	if q.requested < n || slices.ContainsFunc(parts, unfit) {
		return -1
	}
	return n
}

func (t *Thread) fillDescriptors(b *backend, q *question) (status cudnnStatus) {
	h, parts := backendHandle(b.value()), elements[backendHandle](int64(q.array), q.requested)
	n, survey := b.surveyed(q, parts), b.survey
	if n < 0 {
		survey, status = nil, t.remote.CudnnBackendGetAttribute(h, q.name, q.typ, q.requested, &n, q.array)
	} else if n > 0 {
		status = t.remote.RcCudnnFill(h, q.name, n, &parts[0])
	}
	if status != 0 {
		return status
	}
	abi.Put(q.count, n)
	parts = parts[:max(0, min(n, int64(len(parts))))]
	for i, h := range parts {
		if part := backendOf(h); part != nil && b.kind != cudnn.CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR {
			part.byValue, part.opaque, part.survey, part.knob = b.byValue, b.opaque, survey, i
		}
	}
	if q.name == cudnn.CUDNN_ATTR_ENGINEHEUR_RESULTS && len(parts) > 1 {
		return t.surveyConfigs(parts)
	}
	return 0
}

func (t *Thread) surveyConfigs(configs []backendHandle) cudnnStatus {
	surveys := make([]libcall.EngineSurvey, len(configs))
	status := t.remote.RcCudnnSurvey(int64(len(configs)), &configs[0], &abi.BytesOfSlice(surveys)[0])
	for i := 0; status == 0 && i < len(configs); i++ {
		s := &surveys[i]
		fits := uint(s.NumericalCount) <= uint(len(s.Numerical)) && uint(s.BehaviorCount) <= uint(len(s.Behavior)) &&
			uint(s.KnobCount) <= uint(len(s.KnobTypes))
		if config := backendOf(configs[i]); config != nil && s.Complete != 0 && fits {
			config.survey = s
		}
	}
	return status
}
