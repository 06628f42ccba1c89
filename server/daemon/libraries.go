package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"rcuda/install"
)

// exportLibraryPath puts directories at the head of each worker's search path, where NVIDIA's libraries also look for
// each other.
func exportLibraryPath(dirs []string) error {
	const variable = "LD_LIBRARY_PATH"
	var list []string
	for _, given := range dirs {
		dir, err := filepath.Abs(given)
		if err != nil {
			return err
		}
		switch info, err := os.Stat(dir); {
		case err != nil || !info.IsDir() || given == "":
			return fmt.Errorf("--library-path %.200q: no such directory", given)
		case strings.ContainsAny(dir, ":;$"):
			return fmt.Errorf("--library-path %.200q: the dynamic linker cannot take a path with ':', ';' or '$' in it; repeat the flag for each directory", given)
		case install.IsOurs(filepath.Join(dir, install.DriverName)):
			return fmt.Errorf("--library-path %.200q holds rcuda's own libraries, not NVIDIA's", given)
		}
		list = append(list, dir)
	}
	if list == nil {
		return nil
	}
	if rest := os.Getenv(variable); rest != "" {
		list = append(list, rest)
	}
	return os.Setenv(variable, strings.Join(list, ":"))
}
