package library

import (
	"encoding/binary"
	"strings"
	"testing"

	"rcuda/proto/api"
	"rcuda/proto/handle"
)

func TestLtDescriptorsHoldEveryAttribute(t *testing.T) {
	a, err := api.Load()
	if err != nil {
		t.Fatal(err)
	}
	m := a.Math[1]
	for i, typ := range ltTypes {
		create, set := m.Function("cublasLt"+typ.name+"Create"), m.Function("cublasLt"+typ.name+"SetAttribute")
		if kind := m.Objects[set.Params[0].Type].Kind; ltTypeOf(handle.Kind(kind)) != &ltTypes[i] {
			t.Errorf("%s is of kind %d", typ.name, kind)
		}
		if room := m.Sizeof(api.Type(strings.Replace(string(set.Params[0].Type), "_t", "Opaque_t", 1))); typ.size() > room {
			t.Errorf("%s takes %d bytes, and the program gives it %d", typ.name, typ.size(), room)
		}
		for _, v := range m.Def(set.Params[1].Type).Values {
			if int(v.Value) >= len(typ.attributes) || typ.attributes[v.Value].size == 0 {
				t.Errorf("%s lacks %s", typ.name, v.Name)
			}
		}
		arguments := 0
		for _, attribute := range typ.attributes {
			arguments += min(len(attribute.argument), 1)
		}
		if arguments != len(create.Params)-1 {
			t.Errorf("%s keeps %d of the arguments of %s", typ.name, arguments, create.Name)
		}
	}
}

func TestTheCacheIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	var c cache
	reply, used := make([]byte, 1000), []byte("used at every step")
	c.put(used, answer{result: 7})
	for i := range uint64(20 * generationBytes / len(reply)) {
		c.put(binary.LittleEndian.AppendUint64(nil, i), answer{reply: reply})
		if got, _ := c.get(used); got.result != 7 {
			t.Fatalf("an answer in use went after %d others", i)
		}
	}
	if held := (len(c.young) + len(c.old)) * len(reply); held > 2*generationBytes {
		t.Errorf("the cache holds %d bytes", held)
	}
}
