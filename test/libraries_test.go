package test

import (
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rcuda/client/stats"
	"rcuda/proto/api"
	"rcuda/test/harness"
	"rcuda/test/headers"
	"rcuda/test/toolkit"
)

func stubsOf(t *testing.T, k *toolkit.Toolkit) string {
	return filepath.Join(filepath.Dir(headers.Math(t, k.Major)), "stubs")
}

func versionedFunctions(t *testing.T, path string) map[string]bool {
	_, symbols := openELF(t, path)
	names := map[string]bool{}
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			names[s.Name+"@"+s.Version] = true
		}
	}
	return names
}

// cuDNN has no stub, so its exports are only those of the snapshot.
func TestMathExportsAreNVIDIAs(t *testing.T) {
	preloaded := versionedFunctions(t, harness.Lib(t, "librcuda.so"))
	toolkit.Each(t, func(t *testing.T, k *toolkit.Toolkit) {
		for _, m := range api.MathLibraries() {
			if m.Name == "cudnn" {
				continue
			}
			name := soname(t, k, m.Name)
			want := versionedFunctions(t, filepath.Join(stubsOf(t, k), strings.TrimSuffix(name, filepath.Ext(name))))
			if got := versionedFunctions(t, harness.Lib(t, "rcuda/"+name)); !maps.Equal(got, want) || len(want) < 20 {
				t.Errorf("our %s has %d functions, which are not NVIDIA's %d", name, len(got), len(want))
			}
			for symbol := range want {
				if !preloaded[symbol] {
					t.Errorf("librcuda.so lacks %s", symbol)
				}
			}
		}
	})
}

// NVIDIA's stub stands for its library: any call that reaches it fails.
func TestMathLibrariesAreFound(t *testing.T) {
	server := harness.StartServer(t)
	toolkit.Each(t, func(t *testing.T, k *toolkit.Toolkit) {
		name, dir := soname(t, k, "cublas"), t.TempDir()
		stub, err := os.ReadFile(filepath.Join(stubsOf(t, k), "libcublas.so"))
		full, plain := filepath.Join(dir, name+".9.1"), filepath.Join(dir, "libcublas.so")
		for _, err := range []error{err, os.WriteFile(full, stub, 0o700), os.Symlink(filepath.Base(full), filepath.Join(dir, name)), os.Symlink(name, plain)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		source := []string{"-isystem", headers.Math(t, k.Major), loadingSource("math.c"), "-Wl,--disable-new-dtags,-rpath," + dir}
		linked, opening := gccLink(t, k, "linked", append(source, "-DLINKED", plain)...), gccLink(t, k, "opening", source...)
		for how, r := range map[string]harness.Result{
			"linked":                server.Run(t, commandOf(linked)),
			"linked, and preloaded": preloading(t, server.Addr, commandOf(linked)),
			"by SONAME":             server.Run(t, commandOf(opening, name)),
			"by path":               server.Run(t, commandOf(opening, full)),
			"by a link":             server.Run(t, commandOf(opening, plain)),
			"without a version":     server.Run(t, commandOf(opening, "libcublas.so")),
		} {
			if !strings.HasPrefix(r.Stdout, "create 0\nscal 0\nversion 0\nagain 0, major 1") || r.Stderr != "" {
				t.Errorf("%s: %v", how, r)
			}
		}
	})
}

// serverLibrary is a cuBLAS that knows its release, and fails at its work.
const serverLibrary = `
int cublasCreate_v2(void **handle) { *handle = handle; return 0; }
int cublasGetVersion_v2(void *handle, int *version) { *version = handle ? MAJOR * 10000 : 0; return 0; }
int cublasSscal_v2(void) { return 13; }`

func TestTheServerLoadsTheClientsRelease(t *testing.T) {
	k, home := toolkit.Default(t), t.TempDir()
	dirs := []string{t.TempDir(), filepath.Join(home, "lib64")}
	for i, major := range api.Majors {
		if err := os.MkdirAll(dirs[i], 0o755); err != nil { // a root server's workers are another user
			t.Fatal(err)
		}
		headers.GCC(t, k, serverLibrary, fmt.Sprint("-DMAJOR=", major), "-shared", "-fPIC", "-o", filepath.Join(dirs[i], fmt.Sprint("libcublas.so.", major)))
	}
	program := gccLink(t, k, "opening", "-isystem", headers.Math(t, k.Major), loadingSource("math.c"))
	driver := []string{"--driver", harness.Lib(t, "libnullcuda.so")}
	server := harness.StartServer(t, append(driver, "--library-path", dirs[0], "--library-path", dirs[1])...)
	for _, major := range api.Majors {
		// The failure comes in place of the next answer, which is not remembered.
		wantStreams(t, server.Run(t, commandOf(program, fmt.Sprint("libcublas.so.", major))),
			fmt.Sprintf("create 0\nscal 0\nversion 13\nagain 0, major %d\n", major), "cublasSscal_v2", "CUBLAS_STATUS_EXECUTION_FAILED")
	}
	wantStreams(t, server.Run(t, harness.Command{Args: []string{program, "libcublas.so.12"}, Env: []string{"RCUDA_BLOCKING=1"}}),
		"create 0\nscal 13\nversion 0\nagain 0, major 12\n")

	r := harness.Exec(t, commandOf(harness.Bin(t, "rcuda-server"), "--listen", "127.0.0.1:0", "--library-path", harness.Lib(t, "rcuda")))
	if r.Status == 0 || !strings.Contains(r.Stderr, "rcuda's own libraries") {
		t.Errorf("a server took the client's libraries: %v", r)
	}

	if harness.Exec(t, commandOf(program, "libcublas.so.12")).Status == 0 || harness.Exec(t, commandOf(program, "libcublas.so.13")).Status == 0 {
		t.Skip("this machine has a cuBLAS, which a server would find")
	}
	if installed, _ := filepath.Glob("/usr/local/cuda*/lib*/libcublas.so.12"); installed != nil {
		t.Skip("this machine has a toolkit with cuBLAS, which a server would find")
	}
	t.Setenv("CUDA_HOME", home)
	server = harness.StartServer(t, driver...)
	wantStreams(t, server.Run(t, commandOf(program, "libcublas.so.12")), "create 1\n", "cannot load cuBLAS (libcublas.so.12)", "--library-path")
	if r := server.Run(t, commandOf(program, "libcublas.so.13")); !strings.HasSuffix(r.Stdout, "major 13\n") {
		t.Errorf("the toolkit's library was not found: %v", r)
	}
}

func TestALibraryThatIsNotForwardedIsNamed(t *testing.T) {
	k, dir := toolkit.Default(t), t.TempDir()
	library := filepath.Join(dir, "libnppc.so.13")
	headers.GCC(t, k, "int cuGetExportTable(const void **, const void *); int use(void) { return cuGetExportTable(0, 0) + cuGetExportTable(0, 0); }",
		"-shared", "-fPIC", "-o", library)
	program := filepath.Join(dir, "program")
	headers.GCC(t, k, "int use(void); int main(void) { return use() != 2 * 801; }", "-x", "none", library, "-Wl,--allow-shlib-undefined", "-o", program)
	wantStreams(t, preloading(t, "127.0.0.1:1", commandOf(program)), "", library, "rcuda does not forward it")
}

// waitedIn lists those of a library's functions that made round trips, each with their number.
func waitedIn(report stats.Report, prefix string) (list []string) {
	for name, c := range report.Functions {
		if strings.HasPrefix(name, prefix) && c.RoundTrips > 0 {
			list = append(list, fmt.Sprint(name, " ", c.RoundTrips))
		}
	}
	slices.Sort(list)
	return list
}

func TestLibraryTraffic(t *testing.T) {
	program := conformanceProgram(t, toolkit.Default(t), "blas")
	server := harness.StartServer(t)
	run := func(name string) stats.Report { return server.Run(t, commandOf(program, name)).OK(t).Stats }
	waited := func(report stats.Report) []string {
		return slices.DeleteFunc(waitedIn(report, "cublas"), func(entry string) bool {
			return strings.HasPrefix(entry, "cublasCreate_v2 ") // which also opens the context
		})
	}
	one, many := run("steps_one"), run("steps_many")
	// The library judges each of these once. cuBLASLt's first request also shows that the server has it.
	want := []string{"cublasGemmEx 1", "cublasLtMatmul 1", "cublasLtMatmulAlgoGetHeuristic 2"}
	if !slices.Equal(waited(many), want) || many.RoundTrips != one.RoundTrips {
		t.Errorf("one step made %d round trips, and 5,000 made %d with %q, want %q", one.RoundTrips, many.RoundTrips, waited(many), want)
	}
	want = []string{"cublasGetProperty 1", "cublasGetVersion_v2 1", "cublasLtGetVersion 1"}
	if got := waited(run("settings")); !slices.Equal(got, want) {
		t.Errorf("setters and getters waited in %q, want %q", got, want)
	}
	if got := waited(run("batched_solve")); len(got) > 0 {
		t.Errorf("a batched solve waited in %q", got)
	}
}

func TestADescriptorServesTwoServers(t *testing.T) {
	c := commandOf(conformanceProgram(t, toolkit.Default(t), "blas"), "a_handle_for_each_device")
	c.Flags = []string{"--server", harness.StartServer(t).Addr + "," + harness.StartServer(t).Addr}
	if r := harness.Run(t, c); r.Status != 0 || r.Stderr != "" {
		t.Error(r)
	}
}
