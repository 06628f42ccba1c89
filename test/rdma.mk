.PHONY: test-rdma

# RDMA_TESTS is a pattern that picks among the tests.
test-rdma: all
	GO="$(GO)" scripts/test-rdma '$(RDMA_TESTS)'
