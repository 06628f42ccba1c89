package fft

import (
	"math"
	"math/bits"
	"math/cmplx"

	"gonum.org/v1/gonum/dsp/fourier"
)

// line does forward transforms of one length. It is not for concurrent use.
type line struct {
	values []complex128 // what transform works on
	fft    *fourier.CmplxFFT
	// For a length that is done as a convolution.
	chirp, filter, padded []complex128
}

// maxFactor is the largest prime factor that gonum is given, since its cost is the length times the factors' sum.
const maxFactor = 61

func newLine(n int) *line {
	l, rough := &line{values: make([]complex128, n)}, n
	for factor := 2; factor <= maxFactor; factor++ {
		for rough%factor == 0 {
			rough /= factor
		}
	}
	if rough == 1 {
		l.fft = fourier.NewCmplxFFT(n)
		return l
	}
	// Bluestein's way: 2jk is j² + k² - (k-j)², so the transform is a convolution between two multiplications by a chirp.
	size := 1 << bits.Len(uint(2*n-2))
	l.fft, l.chirp, l.filter, l.padded = fourier.NewCmplxFFT(size), make([]complex128, n), make([]complex128, size), make([]complex128, size)
	for k := range n {
		l.chirp[k] = cmplx.Rect(1, -math.Pi*float64(k*k%(2*n))/float64(n))
		l.filter[k] = cmplx.Conj(l.chirp[k]) / complex(float64(size), 0)
		l.filter[(size-k)%size] = l.filter[k]
	}
	l.fft.Coefficients(l.filter, l.filter)
	return l
}

func (l *line) transform() {
	if l.chirp == nil {
		l.fft.Coefficients(l.values, l.values)
		return
	}
	clear(l.padded)
	for k, v := range l.values {
		l.padded[k] = v * l.chirp[k]
	}
	for k, v := range l.fft.Coefficients(l.padded, l.padded) {
		l.padded[k] = v * l.filter[k]
	}
	for k, v := range l.fft.Sequence(l.padded, l.padded)[:len(l.values)] {
		l.values[k] = v * l.chirp[k]
	}
}

// along transforms every line of an array whose elements are step apart.
func (l *line) along(data []complex128, step int) {
	n := len(l.values)
	for block := 0; block < len(data) && n > 1; block += n * step {
		for first := block; first < block+step; first++ {
			for i := range n {
				l.values[i] = data[first+i*step]
			}
			l.transform()
			for i, v := range l.values {
				data[first+i*step] = v
			}
		}
	}
}
