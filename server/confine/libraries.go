package confine

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// searchVariables name directories in which a worker looks for libraries.
var searchVariables = []string{"LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"}

func searched(variable string) (dirs []string) {
	for _, dir := range filepath.SplitList(os.Getenv(variable)) {
		if absolute, err := filepath.Abs(dir); err == nil && dir != "" {
			dirs = append(dirs, absolute)
		}
	}
	return dirs
}

// LibraryDirs returns the directories from which a driver may load libraries, none of them inside another.
func LibraryDirs(driver string) []string {
	dirs := []string{"/run/opengl-driver", "/nix/store"}
	for _, pattern := range []string{"/lib*", "/usr/lib*", "/usr/local/lib*", "/usr/local/cuda*"} {
		found, _ := filepath.Glob(pattern)
		dirs = append(dirs, found...)
	}
	cache, _ := os.ReadFile("/etc/ld.so.cache")
	for text := range bytes.SplitSeq(cache, []byte{0}) {
		if bytes.HasPrefix(text, []byte("/")) && bytes.Contains(text, []byte(".so")) {
			dirs = append(dirs, filepath.Dir(string(text)))
		}
	}
	named := searched(searchVariables[0])
	for _, root := range slices.Concat(searched(searchVariables[1]), searched(searchVariables[2])) {
		named = append(named, filepath.Join(root, "lib"), filepath.Join(root, "lib64"))
	}
	if filepath.IsAbs(driver) {
		named = append(named, filepath.Dir(driver))
	}
	for _, dir := range named {
		dirs = append(append(dirs, dir), linkedFrom(dir)...)
		if wheels := filepath.Dir(filepath.Dir(dir)); filepath.Base(wheels) == "nvidia" { // they find each other from there
			dirs = append(dirs, wheels)
		}
	}
	return outermost(dirs)
}

// linkedFrom returns where the libraries in dir really are, which in a conda environment is elsewhere.
func linkedFrom(dir string) (dirs []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink && strings.Contains(entry.Name(), ".so") {
			if target, err := filepath.EvalSymlinks(filepath.Join(dir, entry.Name())); err == nil {
				dirs = append(dirs, filepath.Dir(target))
			}
		}
	}
	return dirs
}

func outermost(dirs []string) (kept []string) {
	slices.Sort(dirs)
	var existing []string
	for _, dir := range slices.Compact(dirs) {
		target, err := filepath.EvalSymlinks(dir)
		if info, statErr := os.Stat(dir); err == nil && statErr == nil && info.IsDir() {
			existing = append(existing, target)
		}
	}
	slices.Sort(existing)
	for _, dir := range existing {
		if Within(kept, dir) == "" {
			kept = append(kept, dir)
		}
	}
	return kept
}

// Within returns the one of dirs that holds path, if any does.
func Within(dirs []string, path string) string {
	for _, dir := range dirs {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/") {
			return dir
		}
	}
	return ""
}

// firstLent is the first of a worker's descriptors that are lent directories. Those below are for package handoff.
const firstLent = 16

// Lend keeps libraries within the reach of p.User where a directory above them, such as /root, is closed to others. It
// rewrites this process's environment to name them by descriptors, and returns each worker's ExtraFiles.
func (p *Policy) Lend() (files []*os.File, err error) {
	lend := func(dir string) string {
		if p.User == nil || openToAll(dir) {
			return dir
		}
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return dir
		}
		for len(files) < firstLent-3 {
			files = append(files, nil)
		}
		files = append(files, os.NewFile(uintptr(fd), dir))
		return throughDescriptor(len(files) + 2)
	}
	for i, dir := range p.Libraries {
		p.Libraries[i] = lend(dir)
	}
	for _, variable := range searchVariables {
		dirs, before := searched(variable), len(files)
		for i, dir := range dirs {
			dirs[i] = lend(dir)
		}
		if len(files) > before && err == nil {
			err = os.Setenv(variable, strings.Join(dirs, ":"))
		}
	}
	return files, err
}

func openToAll(dir string) bool {
	target, _ := filepath.EvalSymlinks(dir)
	for _, path := range []string{dir, target} {
		for ; path != "/" && path != ""; path = filepath.Dir(path) {
			if info, err := os.Stat(path); err != nil || info.Mode()&0o001 == 0 {
				return false
			}
		}
	}
	return true
}
