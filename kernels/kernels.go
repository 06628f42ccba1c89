// Package kernels holds the PTX of the demo programs' kernels, so that a benchmark can run them without a toolkit.
package kernels

import _ "embed" // for the PTX

//go:generate ../scripts/kernel-ptx grayscale.cu blur.cu

// Grayscale is the PTX of grayscale.cu.
//
//go:embed grayscale.gen.ptx
var Grayscale string

// Blur is the PTX of blur.cu.
//
//go:embed blur.gen.ptx
var Blur string
