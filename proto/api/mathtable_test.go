package api

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func readCublas(t *testing.T, text string) (*MathLibrary, error) {
	t.Helper()
	m := MathLibraries()[0]
	var err error
	if m.Library, err = loadLibrary(m.Name); err != nil {
		t.Fatal(err)
	}
	return m, m.ReadTable(fstest.MapFS{"calls/cublas/a.calls": {Data: []byte(text)}})
}

func TestAFamilyTakesConsecutiveNumbers(t *testing.T) {
	const table = "notes x:dev\n1100 queued cublas{S,D}dot_v2{,_64} work # a comment\n\tcheck(min(n, 1) >= 0) y,result:in[2]if(n > 1)\n- refused * no\n"
	for _, text := range []string{table, "\ufeff" + strings.ReplaceAll(table, "\n", "\r\n")} {
		m, err := readCublas(t, text)
		if err != nil {
			t.Fatal(err)
		}
		for i, name := range []string{"cublasSdot_v2", "cublasSdot_v2_64", "cublasDdot_v2", "cublasDdot_v2_64"} {
			row := m.Rows[name]
			if row.Number != 1100+i || !slices.Equal(row.Flags, []Term{{"work", ""}, {"check", "min(n, 1) >= 0"}}) ||
				!slices.Equal(row.Notes["result"][0], []Term{{"in", "2"}, {"if", "n > 1"}}) || row.Defaults["x"][0].Word != "dev" {
				t.Errorf("%s is %+v", name, row)
			}
		}
		if row := m.Rows["cublasSaxpy_v2"]; row.Class != Refused || row.Reason != "no" {
			t.Errorf("the pattern gave %+v", row)
		}
	}
}

func TestMathMistakesNameTheirCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                "has no row",
		"1000 queued cublas{S,Q}dot_v2":   "a.calls:1: cublasQdot_v2: cuBLAS does not export it",
		"2499 queued cublas{S,D}dot_v2":   "2500 is not between 1000 and 2499",
		"- queued cublasSdot_v2":          "have numbers",
		"1000 local cublasSdot_v2":        "have numbers",
		"1000 queued cublasSdot_v2 z:dev": "no parameter is called z",
		"- refused cublasSdot_v2":         "needs its reason",
		"1000 queued cublasSetBackdoor":   "do not declare",
		"object 3 cublasHandle_t":         "not between 32 and 255",
		"object 32 cublasMath_t":          "is no handle",

		"1000 queued cublasSdot_v2 check(n > 0":                     "cannot read",
		"1000 queued cublas{S,D}dot_v2\n1001 queued cublasCdotu_v2": "a.calls:2: cublasCdotu_v2: its number 1001 is that of cublasDdot_v2",
	} {
		if _, err := readCublas(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %.200v, want %q", text, err, want)
		}
	}
}
