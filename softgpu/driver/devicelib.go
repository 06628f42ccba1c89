package driver

import (
	"bytes"
	_ "embed"
	"slices"
)

//go:embed devicelib.ptx
var deviceRuntime []byte

// withDeviceRuntime adds the functions that NVIDIA's driver and libcudadevrt.a supply, if the program may call them.
func withDeviceRuntime(units [][]byte) [][]byte {
	if slices.ContainsFunc(units, func(unit []byte) bool {
		return bytes.Contains(unit, []byte("cudaGraphSetConditional")) || bytes.Contains(unit, []byte("cudaCG"))
	}) {
		return append(slices.Clip(units), deviceRuntime)
	}
	return units
}
