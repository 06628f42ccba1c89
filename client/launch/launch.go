// Package launch is `rcuda run`: it prepares the environment and, if need be, a private server, and then becomes the program.
package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"rcuda/client/config"
	"rcuda/client/stats"
	"rcuda/install"
	"rcuda/proto/verbs"
)

// envStatsOpen names the statistics file that an enclosing run has reset, and that a nested one must not.
const envStatsOpen = "RCUDA_STATS_OPEN"

// Load returns the configuration that results from putting flags over the environment.
func Load(flags []install.Setting) (config.Config, error) {
	return config.Load(func(name string) string { return lookup(flags, name) })
}

func lookup(flags []install.Setting, name string) string {
	if i := index(flags, name); i >= 0 {
		return flags[i].Value
	}
	return os.Getenv(name)
}

func index(settings []install.Setting, name string) int {
	return slices.IndexFunc(settings, func(s install.Setting) bool { return s.Name == name })
}

// Environment checks the flags and returns all the variables to set for a program.
func Environment(flags []install.Setting) ([]install.Setting, config.Config, error) {
	c, err := Load(flags)
	if err != nil {
		return nil, c, err
	}
	root, err := install.Find()
	if err != nil {
		return nil, c, err
	}
	settings, err := root.Loader()
	if err != nil {
		return nil, c, err
	}
	settings = append(append(settings, flags...), newShareKey(flags, &c, false)...)
	if c.Stats != "" && !filepath.IsAbs(c.Stats) { // the program may change directory
		dir, err := os.Getwd()
		if err != nil {
			return nil, c, fmt.Errorf("statistics file %q: %w", c.Stats, err)
		}
		c.Stats = dir + "/" + c.Stats // Join would resolve ".." without regard to links
		settings = slices.DeleteFunc(settings, func(s install.Setting) bool { return s.Name == config.EnvStats })
		settings = append(settings, install.Setting{Name: config.EnvStats, Value: c.Stats})
	}
	if path := lookup(flags, config.EnvTokenFile); strings.TrimSpace(path) != "" && !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return nil, c, fmt.Errorf("token file %q: %w", path, err)
		}
		settings = slices.DeleteFunc(settings, func(s install.Setting) bool { return s.Name == config.EnvTokenFile })
		settings = append(settings, install.Setting{Name: config.EnvTokenFile, Value: dir + "/" + path})
	}
	return settings, c, nil
}

// Run replaces this process with the program, so it returns only on failure.
func Run(flags []install.Setting, argv []string) error {
	settings, c, err := Environment(flags)
	if err != nil {
		return err
	}
	if c.Transport == config.RDMA {
		if err := verbs.Available(); err != nil {
			return fmt.Errorf("cannot use RDMA: %w", err)
		}
	}
	if c.Stats != "" && c.Stats != os.Getenv(envStatsOpen) {
		if err := stats.Reset(c.Stats); err != nil {
			return err
		}
		settings = append(settings, install.Setting{Name: envStatsOpen, Value: c.Stats})
	}
	if len(c.Servers) == 0 && c.Credential != nil {
		return fmt.Errorf("the token names no server: use --server or %s", config.EnvServer)
	}
	if len(c.Servers) == 0 {
		addr, err := startPrivateServer()
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "rcuda: no server named; started a private one on %s\n", addr)
		settings = append(settings, install.Setting{Name: config.EnvServer, Value: addr})
		c.Servers = []string{addr}
	}
	settings = append(settings, newShareKey(nil, &c, true)...)
	if err := holdShare(c); err != nil {
		return err
	}
	for _, s := range settings {
		if err := os.Setenv(s.Name, s.Value); err != nil {
			return err
		}
	}
	return become(argv)
}
