package libcall

// Variables are those of the program's environment that the libraries on a server get. Each bears on what a library
// computes or how, and none names a file.
var Variables = [...]string{
	"NVIDIA_TF32_OVERRIDE",
	"CUBLAS_WORKSPACE_CONFIG",
	"CUBLAS_EMULATION_STRATEGY",
	"CUBLAS_EMULATE_SINGLE_PRECISION",
	"CUBLAS_EMULATE_DOUBLE_PRECISION",
	"CUBLAS_EMULATION_SPECIAL_VALUES_SUPPORT_MASK",
	"CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT",
	"CUBLASLT_HEURISTICS_CACHE_CAPACITY",
	"CUDNN_CONV_WSCAP_DBG",
}

// MaxVariable is the most bytes in the value of one.
const MaxVariable = 256
