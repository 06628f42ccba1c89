package picture

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"os"
)

func pamHeader(size image.Point, channels int) []byte {
	kind := map[int]string{1: "GRAYSCALE", 4: "RGB_ALPHA"}[channels]
	return fmt.Appendf(nil, "P7\nWIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL 255\nTUPLTYPE %s\nENDHDR\n", size.X, size.Y, channels, kind)
}

// WritePAM writes a demo's input.
func WritePAM(path string, picture *image.NRGBA) error {
	return Write(path, func(w io.Writer) error {
		_, err := io.Copy(w, io.MultiReader(bytes.NewReader(pamHeader(picture.Rect.Size(), 4)), bytes.NewReader(picture.Pix)))
		return err
	})
}

// ReadPAM returns the samples of a demo's output, which must have the given shape.
func ReadPAM(path string, size image.Point, channels int) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	samples, ok := bytes.CutPrefix(data, pamHeader(size, channels))
	if !ok || len(samples) != size.X*size.Y*channels {
		return nil, fmt.Errorf("%q is not a whole PAM picture of %dx%d with %d channels", path, size.X, size.Y, channels)
	}
	return samples, nil
}

// FromSamples views a filter's output, of one channel or four, as a picture.
func FromSamples(samples []byte, size image.Point, channels int) image.Image {
	if channels == 1 {
		return &image.Gray{Pix: samples, Stride: size.X, Rect: image.Rectangle{Max: size}}
	}
	return &image.NRGBA{Pix: samples, Stride: 4 * size.X, Rect: image.Rectangle{Max: size}}
}

// WritePNG writes a picture for people to look at.
func WritePNG(path string, picture image.Image) error {
	encoder := png.Encoder{CompressionLevel: png.BestSpeed}
	return Write(path, func(w io.Writer) error { return encoder.Encode(w, picture) })
}

// Write replaces a file only once the new one is whole.
func Write(path string, encode func(io.Writer) error) error {
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	file, err := os.Create(partial)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	buffer := bufio.NewWriter(file)
	if err := errors.Join(encode(buffer), buffer.Flush(), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
