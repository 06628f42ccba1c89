package gen

import (
	"fmt"
	"slices"

	"rcuda/proto/api"
	"rcuda/proto/libcall"
)

// served says what a call normally costs.
func (f *mathFunction) served() (class api.Class, detail string) {
	switch {
	case f.Refusal != "":
		return api.Refused, ": " + f.Refusal
	case f.Get && f.Number != 0:
		return api.Local, ", once the value is known"
	case f.Cached:
		return api.Blocking, " the first time"
	case f.Queued && slices.ContainsFunc(f.Params, func(p libcall.Param) bool {
		return slices.ContainsFunc(p.Uses, func(u libcall.Use) bool { return u.Writes() })
	}):
		return api.Queued, ", unless its result is for the host"
	case f.Queued && f.Vet != nil:
		return api.Queued, ", after the first of its kind"
	}
	return f.row.Class, ""
}

// emitMathCoverage writes a page for each library.
func emitMathCoverage(a *api.API, out *output, all []*mathLibrary) error {
	soft, err := softLibraryFunctions(a, out.root)
	for _, l := range all {
		var rows file
		classes, implemented := map[api.Class]int{}, 0
		for _, fn := range l.exports() {
			class, detail := fn.served()
			only, software := "", "-"
			if fn.declared.Only != 0 {
				only = fmt.Sprintf(" (CUDA %d)", fn.declared.Only)
			}
			if fn.Number != 0 {
				software = map[bool]string{true: "yes", false: "no"}[soft[fn.Name]]
				implemented += int(libcall.Truth(soft[fn.Name]))
			}
			classes[class]++
			rows.line("| %s%s | %s%s | %s |", fn.Name, only, class, detail, software)
		}
		f := out.create("docs/coverage/" + l.Name + ".md")
		f.line("# Coverage of %s\n", l.Title)
		f.line("[api-coverage.md](../api-coverage.md) explains the classes, and [libraries.md](../libraries.md) how a call is forwarded.")
		f.line("The last column says whether the software GPU has a function that crosses the wire.\n")
		f.line("| Functions | local | queued | blocking | composed | refused | In the software GPU |\n|---|---|---|---|---|---|---|")
		f.line("| %d | %d | %d | %d | %d | %d | %d |\n", len(l.exports()),
			classes[api.Local], classes[api.Queued], classes[api.Blocking], classes[api.Composed], classes[api.Refused], implemented)
		f.line("| Function | Served | Software GPU |\n|---|---|---|")
		f.Write(rows.Bytes())
	}
	return err
}
