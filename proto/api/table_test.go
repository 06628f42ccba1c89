package api

import (
	"io/fs"
	"reflect"
	"strings"
	"sync"
	"testing"

	"rcuda/proto/codec"
)

var loaded = sync.OnceValues(Load)

// workOut reads a table of its own against the real snapshot.
func workOut(t *testing.T, table string) ([]WireCall, error) {
	t.Helper()
	whole, err := loaded()
	if err != nil {
		t.Fatal(err)
	}
	a := &API{Driver: whole.Driver, Runtime12: whole.Runtime12, Runtime13: whole.Runtime13, Rows: map[string]*Row{}, Fields: map[string]FieldNote{}}
	if err := a.AddTable("x.calls", table); err != nil {
		return nil, err
	}
	return a.WireCalls()
}

func TestMistakesNameTheirLine(t *testing.T) {
	// The last line of each table is the wrong one.
	for table, want := range map[string]string{
		"1 blocking cuMemGetInfo_v2 free:out":                               "total: a *uint64 is an unclassified pointer",
		"1 blocking cuMemGetInfo_v2 free:out total:OUT":                     "unclassified pointer",
		"1 queued cuLaunchHostFunc userData:value":                          "a CUhostFn is an unclassified pointer",
		"1 blocking cuDestroyExternalMemory":                                "a CUexternalMemory is an unclassified pointer",
		"1 queued cuMemcpy2D_v2 pCopy:in":                                   "CUDA_MEMCPY2D.srcHost: a *void is an unclassified",
		"1 blocking cuSurfObjectCreate pSurfObject:out pResDesc:in":         "does not say when this member of a union is in use",
		"1 blocking cuInit\n1 blocking cuCtxSynchronize":                    "already used at x.calls:2",
		"1 blocking cuInit\n- local cuInit":                                 "already used at x.calls:2",
		"1 queued cuCtxGetLimit pvalue:out":                                 "a queued call cannot have outputs",
		"0 blocking cuInit":                                                 "not between 1 and 999",
		"1000 blocking cuInit":                                              "not between 1 and 999",
		"- blocking cuInit":                                                 "needs a number",
		"1 local cuInit":                                                    "a local call has no number",
		"1 blocking cudaFree":                                               "only a function that the driver's headers declare",
		"1 Blocking cuInit":                                                 `unknown class "Blocking"`,
		"- local cuNothing":                                                 "no library exports this function",
		"- same cuInit cuNothing":                                           `no library exports "cuNothing"`,
		"- refused cuInit":                                                  "needs its reason",
		"cuInit":                                                            "want: NUMBER CLASS NAME",
		"1 blocking cuInit slow":                                            `unknown flag "slow"`,
		"1 blocking cuInit flag:value":                                      "no parameter is called flag",
		"1 blocking cuInit Flags:in":                                        "does not suit a uint32",
		"1 blocking cuInit Flags:null":                                      "does not suit a uint32",
		"1 blocking cuInit Flags:in[":                                       "cannot read the note",
		"1 blocking cuCtxGetLimit pvalue:out pvalue:in":                     "pvalue has two notes",
		"1 blocking rcX(n uint64) n:device":                                 "does not suit a uint64",
		"1 blocking rcX(n)":                                                 "the parameter n has no type",
		"1 blocking rcX(n long)":                                            "unknown type long",
		"1 blocking rcX(n float32)":                                         "does not travel in one integer register",
		"1 blocking rcX(u CUuuid)":                                          "does not travel in one integer register",
		"1 blocking rcX(p *void) p:in":                                      "needs a length",
		"1 blocking rcX(p *const int32) p:out":                              "a pointer to const is no output",
		"1 blocking rcX(p *int32) p:new":                                    "is no handle",
		"1 blocking rcX(p *CUevent, n int32) p:new[n]":                      "cannot have a length",
		"1 blocking rcX(p *char, n int32) p:string[n]":                      "cannot have a length",
		"1 blocking rcX(p *int32) p:in[n]":                                  "no length is called n",
		"1 blocking rcX(p *int32, n *int32) p:in[n] n:in":                   "no length when written so",
		"1 blocking rcX(p *int32, n int32) p:in[*n]":                        "no length when written so",
		"1 blocking rcX(p *int32, n *int32) p:out[*n] n:out":                "marked in or inout",
		"1 blocking rcX(p *int32, n *int32) p:out[*n] n:value":              "marked in or inout",
		"1 blocking rcX(p *int32, n *int32, m int32) p:out[*n] n:in[m]":     "must be one value",
		"field CUmemLocation.id":                                            "want: field",
		"field CUmemLocation.name value":                                    "no member CUmemLocation.name",
		"field CUmemLocation.id.x value":                                    "no member CUmemLocation.id.x",
		"field CUmemLocation.id value\nfield CUmemLocation.id null":         "already has a line",
		"field CUmemLocation.id when id=X\n" + takesLocation:                "no enum member is called id",
		"field CUmemLocation.id when type=CU_X\n" + takesLocation:           "CU_X is no CUmemLocationType",
		"field CUlinkState.x value":                                         "no member",
		"field CUctxCigParam.sharedData in[8]\n" + returnsStructWithPointer: "holds pointers",
	} {
		table = "# a comment\n" + table
		place := "x.calls:" + string(rune('1'+strings.Count(table, "\n"))) + ": "
		if _, err := workOut(t, table); err == nil || !strings.HasPrefix(err.Error(), place) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s…%s", table, err, place, want)
		}
	}
}

const (
	takesLocation            = "1 blocking rcX(l CUmemLocation)"
	returnsStructWithPointer = "1 blocking rcX(p *CUctxCigParam) p:out"
)

func TestALengthBehindAPointerComesFirst(t *testing.T) {
	got, err := workOut(t, "1 blocking rcX(b uint8, p *int32, n *uint16) p:out[*n]? n:inout")
	want := codec.Shape{Size: 24, Sites: []codec.Site{
		{Offset: 16, Op: codec.InOut, Required: true, Elem: &codec.Shape{Size: 2}, Count: codec.Count{Fixed: 1}},
		{Offset: 8, Op: codec.Out, Elem: &codec.Shape{Size: 4}, Count: codec.Count{Offset: 16, Size: 2, Indirect: true}},
	}}
	if err != nil || !reflect.DeepEqual(got[0].Args, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestTheTableReadsTheSameHoweverItIsSaved(t *testing.T) {
	clean, err := loaded()
	if err != nil {
		t.Fatal(err)
	}
	names, _ := fs.Glob(files, "calls/*.calls")
	for how, save := range map[string]func(string) string{
		"CRLF":   strings.NewReplacer("\n", "\r\n").Replace,
		"BOM":    func(text string) string { return "\ufeff" + text },
		"spaces": strings.NewReplacer("\n", " \t\n  ", " *", " \t*").Replace,
	} {
		a := *clean
		a.Rows, a.Fields = map[string]*Row{}, map[string]FieldNote{}
		for _, name := range names {
			text, _ := files.ReadFile(name)
			if err := a.AddTable(name, save(string(text))); err != nil {
				t.Fatalf("with %s: %v", how, err)
			}
		}
		for name, want := range clean.Rows {
			if got := a.Rows[name]; !reflect.DeepEqual(got, want) {
				t.Errorf("with %s, the row %+v became %+v", how, want, got)
			}
		}
		if len(a.Rows) != len(clean.Rows) || !reflect.DeepEqual(a.Fields, clean.Fields) {
			t.Errorf("with %s, rows were added or fields changed", how)
		}
	}
}
