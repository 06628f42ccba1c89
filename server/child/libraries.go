package child

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebitengine/purego"

	"rcuda/install"
	"rcuda/server/gpus"
	"rcuda/server/native"
	"rcuda/softgpu/cabi"
)

// mathLibraries returns the loader of the math libraries that go with a driver.
func mathLibraries(driver string) func(soname string) (*native.Library, error) {
	if driver == gpus.Soft {
		return func(string) (*native.Library, error) { return native.FromLookup(cabi.Lookup), nil }
	}
	return openMath
}

// toolkitDirs are where toolkits keep libraries that the dynamic linker may not know of.
func toolkitDirs() []string {
	roots, _ := filepath.Glob("/usr/local/cuda*")
	var dirs []string
	for _, root := range slices.Concat([]string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")}, roots) {
		if filepath.IsAbs(root) {
			dirs = append(dirs, filepath.Join(root, "lib64"), filepath.Join(root, "lib"))
		}
	}
	return dirs
}

// openMath tries the dynamic linker's search, at the head of which the supervisor has put --library-path, and then toolkits.
func openMath(soname string) (*native.Library, error) {
	candidates := []string{soname}
	for _, dir := range toolkitDirs() {
		if _, err := os.Stat(filepath.Join(dir, soname)); err == nil {
			candidates = append(candidates, filepath.Join(dir, soname))
		}
	}
	failure := fmt.Errorf("it is not installed there, or not where the --worker-user can read it; install it, or start rcuda-server with --library-path DIR")
	for _, candidate := range candidates {
		path, err := locate(candidate)
		if err == nil && install.IsOurs(path) {
			continue
		}
		var library uintptr
		if err == nil {
			library, err = native.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
		}
		if err == nil {
			return native.FromLookup(func(name string) uintptr {
				address, _ := purego.Dlsym(library, name) // a missing function fails when it is called
				return address
			}), nil
		}
		if !strings.HasPrefix(err.Error(), soname+": cannot open shared object file: No such") {
			failure = err
		}
	}
	return nil, failure
}
