package gen

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"rcuda/proto/api"
)

var nvmlPrototype = regexp.MustCompile(`nvmlReturn_t\s+(?:DECLDIR\s+)?(nvml\w+)\s*\(`)

// emitNVML lists NVML's functions. A refusal needs only a name, so there is no snapshot: go.mod pins go-nvml, which has the header.
func emitNVML(_ *api.API, out *output) error {
	locate := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml")
	locate.Dir, locate.Stderr = out.root, os.Stderr
	dir, err := locate.Output()
	if err != nil {
		return fmt.Errorf("finding nvml.h: %w", err)
	}
	header, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "nvml.h"))
	if err != nil {
		return err
	}
	var names []string
	for _, match := range nvmlPrototype.FindAllSubmatch(header, -1) {
		names = append(names, string(match[1]))
	}
	slices.Sort(names)
	f := out.create("interpose/nvml/exports.gen.h")
	for _, name := range slices.Compact(names) {
		f.line("FUNCTION(%s)", name)
	}
	return nil
}
