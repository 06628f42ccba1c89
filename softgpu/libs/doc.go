// Package libs holds the software GPU's versions of NVIDIA's math libraries, one in each sub-package, and their tests.
// Those call the C entry points, so they cover the generated bindings too.
package libs
