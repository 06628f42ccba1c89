package wire

import "unsafe"

// LaunchHead starts the body of a Launch frame, and the kernel's packed parameters follow it.
type LaunchHead struct {
	Function, Stream uint64
	Grid, Block      [3]uint32
	Shared           uint32
	_                uint32
}

const launchHeadSize = int(unsafe.Sizeof(LaunchHead{}))

// AppendLaunch appends a whole Launch frame to b.
func AppendLaunch(b []byte, head *LaunchHead, params []byte) []byte {
	b = Order.AppendUint64(Order.AppendUint64(b, uint64(Launch)), uint64(launchHeadSize+len(params)))
	return append(append(b, (*[launchHeadSize]byte)(unsafe.Pointer(head))[:]...), params...)
}

// SplitLaunch returns the parts of a Launch frame's body, in place.
func SplitLaunch(body []byte) (head *LaunchHead, params []byte, ok bool) {
	if len(body) < launchHeadSize {
		return nil, nil, false
	}
	return (*LaunchHead)(unsafe.Pointer(&body[0])), body[launchHeadSize:], true
}
