package api

import (
	"fmt"
	"slices"
	"strings"
)

// MathLibrary is one of NVIDIA's libraries on top of the driver. One snapshot serves its CUDA 12 and 13 releases, which
// agree on every signature that they share.
type MathLibrary struct {
	*Library
	Name  string // of its snapshot, its ABI package and its line in the call table
	Title string
	// Sonames are those of its CUDA 12 and CUDA 13 releases. Each is also the version of that release's symbols.
	Sonames [2]string
	// Parts are further files that export some of its functions, each under its own name as the version.
	Parts       []string
	Status      Type // what most of its functions return
	First, Last int  // its call numbers
	// Statuses names the members of libcall.Statuses, in their order.
	Statuses []string

	Rows    map[string]*MathRow
	Objects map[Type]*ObjectRow
	// Services are calls of our own, which rows declare and the worker makes out of the library's functions.
	Services []Function
}

// Majors are the versions of CUDA that MathLibrary.Sonames are for.
var Majors = [2]int{12, 13}

// CommonPackage holds the types that several libraries use and none owns.
const CommonPackage = "cutypes"

// MathLibraries lists the libraries, without their snapshots. Their order is part of the wire protocol.
func MathLibraries() []*MathLibrary {
	releases := func(name string, old, now int) [2]string {
		return [2]string{fmt.Sprintf("lib%s.so.%d", name, old), fmt.Sprintf("lib%s.so.%d", name, now)}
	}
	var cudnnParts []string
	for _, part := range []string{"graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"} {
		cudnnParts = append(cudnnParts, "libcudnn_"+part+".so.9")
	}
	statuses := func(prefix, names string) []string {
		return strings.Fields(prefix + strings.ReplaceAll(names, " ", " "+prefix))
	}
	const usual = "INVALID_VALUE NOT_SUPPORTED NOT_INITIALIZED ALLOC_FAILED EXECUTION_FAILED"
	blas := statuses("CUBLAS_STATUS_", usual)
	return []*MathLibrary{{
		Name: "cublas", Title: "cuBLAS", Sonames: releases("cublas", 12, 13), First: 1000, Last: 2499,
		Status: "cublasStatus_t", Statuses: blas,
	}, {
		Name: "cublaslt", Title: "cuBLASLt", Sonames: releases("cublasLt", 12, 13), First: 2500, Last: 2799,
		Status: "cublasStatus_t", Statuses: blas,
	}, {
		Name: "cufft", Title: "cuFFT", Sonames: releases("cufft", 11, 12), First: 2800, Last: 2999,
		Status: "cufftResult", Statuses: statuses("CUFFT_", "INVALID_VALUE NOT_SUPPORTED SETUP_FAILED ALLOC_FAILED EXEC_FAILED"),
	}, {
		Name: "curand", Title: "cuRAND", Sonames: releases("curand", 10, 10), First: 3000, Last: 3099,
		Status: "curandStatus_t", Statuses: statuses("CURAND_STATUS_", "OUT_OF_RANGE TYPE_ERROR INITIALIZATION_FAILED ALLOCATION_FAILED LAUNCH_FAILURE"),
	}, {
		Name: "cusparse", Title: "cuSPARSE", Sonames: releases("cusparse", 12, 12), First: 3100, Last: 4299,
		Status: "cusparseStatus_t", Statuses: statuses("CUSPARSE_STATUS_", usual),
	}, {
		Name: "cusolver", Title: "cuSOLVER", Sonames: releases("cusolver", 11, 12), First: 4300, Last: 5099,
		Status: "cusolverStatus_t", Statuses: statuses("CUSOLVER_STATUS_", usual),
	}, {
		Name: "cudnn", Title: "cuDNN", Sonames: releases("cudnn", 9, 9), Parts: cudnnParts, First: 5100, Last: 5699,
		Status: "cudnnStatus_t", Statuses: statuses("CUDNN_STATUS_", strings.Replace(usual, "INVALID_VALUE", "BAD_PARAM", 1)),
	}}
}

func loadMath() ([]*MathLibrary, error) {
	all := MathLibraries()
	for _, m := range all {
		var err error
		if m.Library, err = loadLibrary(m.Name); err != nil {
			return nil, err
		}
		if err := m.ReadTable(files); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Exports reports whether the file of that SONAME has the function. Releases that share a SONAME count as one.
func (m *MathLibrary) Exports(soname string, f *Function) bool {
	if release := slices.Index(m.Sonames[:], soname); release >= 0 {
		return f.Only == 0 || f.Only == Majors[release] || m.Sonames[0] == m.Sonames[1]
	}
	return f.Part == soname
}
