// Command snapshot rewrites proto/api/snapshot from a CUDA 12 and a CUDA 13 toolkit. Run it in the repository's root:
//
//	go run ./proto/gen/cmd/snapshot CUDA12/targets/x86_64-linux CUDA13/targets/x86_64-linux
//	go run ./proto/gen/cmd/snapshot -math CUDA12 CUDA13
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"rcuda/proto/api"
	"rcuda/proto/gen/extract"
)

func main() {
	log.SetFlags(0)
	math := flag.Bool("math", false, "read the math libraries, not the driver and the runtime")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: snapshot [-math] CUDA12-DIR CUDA13-DIR (each holds include/ and lib/)")
	}
	read := run
	if *math {
		read = runMath
	}
	if err := read(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func runMath(cuda12, cuda13 string) error {
	for _, m := range api.MathLibraries() {
		lib, err := extract.Math(m, [2]string{cuda12, cuda13})
		if err == nil {
			err = save(m.Name, lib)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func save(name string, lib *api.Library) error {
	data, err := lib.Marshal()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join("proto/api/snapshot", name+".json"), data, 0o644)
}

func run(cuda12, cuda13 string) error {
	var failed error
	read := func(root, soname, object string) *api.Library {
		lib, err := extract.Library(extract.Source{
			Soname: soname, Include: filepath.Join(root, "include"), Object: filepath.Join(root, "lib", object),
		})
		failed = errors.Join(failed, err)
		return lib
	}
	driver12 := read(cuda12, api.DriverSoname, "stubs/libcuda.so")
	driver := read(cuda13, api.DriverSoname, "stubs/libcuda.so")
	runtime12 := read(cuda12, api.Runtime12Soname, api.Runtime12Soname)
	runtime13 := read(cuda13, api.Runtime13Soname, api.Runtime13Soname)
	if failed != nil {
		return failed
	}
	extract.Merge(driver, driver12)
	return errors.Join(save(driver.Soname, driver), save(runtime12.Soname, runtime12), save(runtime13.Soname, runtime13))
}
