package trace

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const clean = `name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
a,12000,2048,1,250,
b,500,64,0,0,
c,4000,512,2,1000,T4|A10
`

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "list.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPodsAsPeopleSaveThem(t *testing.T) {
	want := []Pod{{12000, 2048, 250, ""}, {500, 64, 0, ""}, {4000, 512, 2000, "T4|A10"}}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"clean":       clean,
		"Windows":     "\ufeff" + replace("\n", "\r\n"),
		"UTF-16":      "\xff\xfe" + strings.Join(strings.Split(replace(",", "\t"), ""), "\x00") + "\x00",
		"semicolons":  "sep=;\nOur pods\n;;\n" + replace(",", "; ", "12000", "12 000", "250", "250,0"),
		"typed":       replace("num_gpu", "Num GPU", "T4", "t4", "\nb", "\n\n,,,\n# none\nb", "0,0,", "0"),
		"spreadsheet": replace("12000", `"12,000"`, "4000", "4.0E+03", "250,", "250.0,nan") + "Total,16500,2624,3,1250,\n",
	} {
		if got, err := ReadPods(write(t, text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"title\n" + clean + "d,1,1,1,0.5,\n": `:6: gpu_milli is "0.5"`,
		clean + "d,1,1,2,500,\n":             ":5: num_gpu is 2 and gpu_milli is 500",
		clean + "d,1,-1,1,500,\n":            `:5: memory_mib is "-1"`,
		clean + "d,1,000,1,1,500,T4\n":       ":5: the row has 7 cells",
		clean + "\"d,1\n":                    ":5: extraneous or missing",
		"num_gpu;gpu_milli\n1;1,000\n":       `:2: gpu_milli is "1,000"`,
		"num_gpu,gpu_milli,NUM_GPU\n":        "two columns",
		"num_gpu,gpu_milli\n0,0\n":           "no pod that asks",
		"sn,gpu\na,2\n":                      "num_gpu and gpu_milli",
		strings.Repeat(",", maxLine+1):       "a line of over",
	} {
		if _, err := ReadPods(write(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNodes(t *testing.T) {
	got, err := ReadNodes(write(t, "sn,cpu_milli,gpu,model\na,64000,8,V100\nb,8000,0,\n"))
	if err != nil || !slices.Equal(got, []Node{{64000, 0, 8, "V100"}}) {
		t.Error(got, err)
	}
}

func FuzzPods(f *testing.F) {
	f.Add(clean)
	f.Fuzz(func(t *testing.T, text string) {
		pods, err := ReadPods(write(t, text))
		if err == nil && slices.ContainsFunc(pods, func(p Pod) bool { return p.MilliGPUs < 0 || p.MilliGPUs > 1000 && p.MilliGPUs%1000 != 0 }) {
			t.Fatal(pods)
		}
	})
}
