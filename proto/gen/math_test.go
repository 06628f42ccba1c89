package gen

import (
	"strings"
	"testing"
	"testing/fstest"

	"rcuda/proto/api"
)

func TestMathRowsThatCannotCross(t *testing.T) {
	a, err := api.Load()
	if err != nil {
		t.Fatal(err)
	}
	m := a.Math[0]
	for row, want := range map[string]string{
		"1000 queued cublasSdot_v2 x,y:dev":                  "result: a *float32 is an unclassified pointer",
		"1000 queued cublasSdot_v2 x,y:dev result:out":       "a queued call cannot have outputs",
		"1000 blocking cublasSdot_v2 x,y:dev result:out[m]":  "no parameter or constant is called m",
		"1000 blocking cublasSdot_v2 x,y,result:dev n:in":    `the note "in" does not suit`,
		"1000 blocking cublasSdot_v2 x,y,result:dev quickly": "unknown flag",
		"1000 queued cublasScalEx x:dev alpha:in":            "a void* needs a length",
		"1000 blocking cublasGetLoggerCallback":              "unclassified pointer",
		"1000 blocking cublasGetStatusName":                  "only an integer can come back",
		"- local cublasGetError":                             "no method CublasGetError",
	} {
		table := "object 32 cublasHandle_t context\n- refused * no\n" + row
		if err := m.ReadTable(fstest.MapFS{"calls/cublas/a.calls": {Data: []byte(table)}}); err != nil {
			t.Fatal(err)
		}
		l := &mathLibrary{MathLibrary: m, speller: goSpeller{a, m.Library, ""}}
		if err := l.resolve(names{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", row, err, want)
		}
	}
}
