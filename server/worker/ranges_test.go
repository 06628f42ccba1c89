package worker

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

func TestAddressSetAgreesWithABitmap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set addressSet
		var model [48]bool
		for range 40 {
			start, size := rapid.Uint64Range(0, 35).Draw(t, "start"), rapid.Uint64Range(1, 12).Draw(t, "size")
			part := model[start:][:size]
			if got := set.holds(spanOf(cu.CUdeviceptr(start), size)); got == slices.Contains(part, false) {
				t.Fatalf("%v holds %d+%d: %v", set.spans, start, size, got)
			}
			adding := rapid.Bool().Draw(t, "adding")
			copy(part, slices.Repeat([]bool{adding}, len(part)))
			if adding {
				set.add(cu.CUdeviceptr(start), size)
			} else {
				set.remove(cu.CUdeviceptr(start), size)
			}
		}
	})
}

func TestAVariableIsFoundByAnyRangeInIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set variableSet
		var model []variable
		for id := range handle.ID(40) {
			s := spanOf(cu.CUdeviceptr(rapid.Uint64Range(0, 35).Draw(t, "start")), rapid.Uint64Range(1, 12).Draw(t, "size"))
			want := slices.IndexFunc(model, func(v variable) bool { return v.holds(s) })
			if module, found := set.moduleOf(s); found != (want >= 0) || found && module != model[want].module {
				t.Fatalf("%v has %v in module %d: %v", set.list, s, module, found)
			}
			if rapid.Bool().Draw(t, "adding") {
				set.add(variable{s, id})
				model = append(slices.DeleteFunc(model, func(v variable) bool { return v.start < s.end && s.start < v.end }), variable{s, id})
			}
		}
	})
}

// LowerLimits lasts for a test.
func LowerLimits(t *testing.T, handles, modules int) {
	oldHandles, oldModules := maxHandles, maxModules
	maxHandles, maxModules = handles, modules
	t.Cleanup(func() { maxHandles, maxModules = oldHandles, oldModules })
}
