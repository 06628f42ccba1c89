package picture

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"strconv"
	"strings"
)

// ParseSize reads WIDTHxHEIGHT.
func ParseSize(text string) (image.Point, error) {
	w, h, _ := strings.Cut(strings.NewReplacer("X", "x", "×", "x").Replace(text), "x")
	width, errWidth := strconv.Atoi(strings.TrimSpace(w))
	height, errHeight := strconv.Atoi(strings.TrimSpace(h))
	if errWidth != nil || errHeight != nil {
		return image.Point{}, fmt.Errorf("the size must be WIDTHxHEIGHT, such as 1920x1080, not %q", text)
	}
	return image.Pt(width, height), CheckSize(width, height)
}

// Generate draws a Julia set, whose saturated colours and fine detail show both filters well.
func Generate(width, height int) *image.NRGBA {
	out := image.NewNRGBA(image.Rect(0, 0, width, height))
	scale := max(3.1/float64(width), 1.74/float64(height))
	for y := range height {
		for x := range width {
			var sum [3]float64
			for _, sample := range [][2]float64{{0.375, 0.125}, {0.875, 0.375}, {0.625, 0.875}, {0.125, 0.625}} {
				re, im := float64(x)+sample[0]-float64(width)/2, float64(y)+sample[1]-float64(height)/2
				for i, level := range shade(escapeTime(complex(re*scale, im*scale))) {
					sum[i] += level / 4
				}
			}
			out.SetNRGBA(x, y, color.NRGBA{uint8(sum[0]), uint8(sum[1]), uint8(sum[2]), 255})
		}
	}
	return out
}

const maxSteps = 300

// escapeTime is fractional, so that colours change without bands.
func escapeTime(z complex128) float64 {
	for step := range maxSteps {
		if norm := real(z)*real(z) + imag(z)*imag(z); norm > 256 {
			return max(float64(step)+3-math.Log2(math.Log2(norm)), 0)
		}
		z = z*z + complex(-0.79, 0.15)
	}
	return maxSteps
}

var gradient = [][3]float64{
	{6, 8, 38}, {16, 36, 104}, {14, 132, 186}, {150, 236, 226}, {255, 214, 92}, {244, 92, 48}, {176, 24, 110}, {44, 8, 70},
}

func shade(steps float64) (rgb [3]float64) {
	position := math.Sqrt(min(steps/maxSteps, 1)) * float64(len(gradient)-1)
	stop := min(int(position), len(gradient)-2)
	for i := range rgb {
		rgb[i] = gradient[stop][i] + (position-float64(stop))*(gradient[stop+1][i]-gradient[stop][i])
	}
	return rgb
}
