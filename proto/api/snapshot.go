package api

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"sort"
)

//go:embed snapshot/*.json calls/*.calls calls/*/*.calls
var files embed.FS

// The libraries in the snapshot.
const (
	DriverSoname    = "libcuda.so.1"
	Runtime12Soname = "libcudart.so.12"
	Runtime13Soname = "libcudart.so.13"
)

func loadLibrary(soname string) (*Library, error) {
	data, err := files.ReadFile("snapshot/" + soname + ".json")
	if err != nil {
		return nil, err
	}
	lib := new(Library)
	if err := json.Unmarshal(data, lib); err != nil {
		return nil, fmt.Errorf("snapshot of %s: %w", soname, err)
	}
	return lib, nil
}

// Marshal writes the library as JSON with one function, type or macro a line, so that a new toolkit is a short diff.
func (l *Library) Marshal() ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, "{\"Soname\":%q,\"Version\":%d", l.Soname, l.Version)
	for _, err := range []error{
		marshalList(&b, "Functions", l.Functions), marshalList(&b, "Types", l.Types), marshalList(&b, "Macros", l.Macros),
	} {
		if err != nil {
			return nil, err
		}
	}
	b.WriteString("}\n")
	return b.Bytes(), nil
}

func marshalList[T any](b *bytes.Buffer, name string, items []T) error {
	fmt.Fprintf(b, ",\n%q:[", name)
	for i, item := range items {
		line, err := json.Marshal(item)
		if err != nil {
			return err
		}
		if i > 0 {
			b.WriteByte(',')
		}
		b.WriteByte('\n')
		b.Write(line)
	}
	b.WriteString("\n]")
	return nil
}

func find[T any](sorted []T, name string, key func(*T) string) *T {
	i := sort.Search(len(sorted), func(i int) bool { return key(&sorted[i]) >= name })
	if i < len(sorted) && key(&sorted[i]) == name {
		return &sorted[i]
	}
	return nil
}
