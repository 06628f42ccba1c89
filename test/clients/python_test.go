package clients

import "testing"

func TestNumba(t *testing.T) {
	c := start(t, "numba")
	c.unittest(t, "test_numba.py")
}
