package wire

import "rcuda/proto/abi/cu"

// ChannelBytes is the size of one channel in the plain formats of an array. It is 0 for the packed and compressed ones.
func ChannelBytes(format cu.CUarray_format) uint64 {
	switch format {
	case cu.CU_AD_FORMAT_UNSIGNED_INT8, cu.CU_AD_FORMAT_SIGNED_INT8:
		return 1
	case cu.CU_AD_FORMAT_UNSIGNED_INT16, cu.CU_AD_FORMAT_SIGNED_INT16, cu.CU_AD_FORMAT_HALF:
		return 2
	case cu.CU_AD_FORMAT_UNSIGNED_INT32, cu.CU_AD_FORMAT_SIGNED_INT32, cu.CU_AD_FORMAT_FLOAT:
		return 4
	}
	return 0
}
