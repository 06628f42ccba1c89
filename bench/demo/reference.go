package demo

import (
	"fmt"
	"image"
	"math"
)

// tolerance allows for rounding to a byte, and for 65x65 single-precision additions below 256.
const tolerance = 0.5 + 65*65/float64(1<<17)

func compare(got byte, want float64, x, y, channel int) error {
	if math.Abs(float64(got)-want) <= tolerance {
		return nil
	}
	return fmt.Errorf("channel %d of pixel (%d, %d) is %d, but the CPU reference has %.2f", channel, x, y, got, want)
}

// CheckGrayscale compares each of a result's pixels with the CPU's.
func CheckGrayscale(in *image.NRGBA, got []byte) error {
	width := in.Rect.Dx()
	for i, level := range got {
		p := in.Pix[4*i:]
		if err := compare(level, (299*float64(p[0])+587*float64(p[1])+114*float64(p[2]))/1000, i%width, i/width, 0); err != nil {
			return err
		}
	}
	return nil
}

// CheckBlur compares each of a result's samples with the CPU's.
// It shares no method with the kernel, which sums a square of neighbours in single precision.
// It filters down the columns and then along the row, in double precision.
func CheckBlur(in *image.NRGBA, got []byte, radius int, sigma float64) error {
	weights := make([]float64, 2*radius+1)
	total := 0.0
	for i := range weights {
		weights[i] = math.Exp(-math.Pow(float64(i-radius)/sigma, 2) / 2)
		total += weights[i]
	}
	width, height := in.Rect.Dx(), in.Rect.Dy()
	columns := make([]float64, width)
	for y := range height {
		for channel := range 4 {
			clear(columns)
			for i, weight := range weights {
				row := in.Pix[min(max(y+i-radius, 0), height-1)*in.Stride+channel:]
				for x := range columns {
					columns[x] += weight * float64(row[4*x])
				}
			}
			for x := range width {
				sum := 0.0
				for i, weight := range weights {
					sum += weight * columns[min(max(x+i-radius, 0), width-1)]
				}
				if err := compare(got[4*(y*width+x)+channel], sum/(total*total), x, y, channel); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
