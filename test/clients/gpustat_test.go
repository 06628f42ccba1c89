package clients

import "testing"

func TestGPUStat(t *testing.T) {
	c := start(t, "gpustat", "--soft-gpus", "3", "--soft-memory", "2GiB")
	c.server.Flags = []string{"--gpus", "2", "--gpu-memory", "1GiB"}
	c.unittest(t, "test_gpustat.py")
}
