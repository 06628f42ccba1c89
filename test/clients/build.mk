CLIENTS ?= cupy numba pycuda llama.cpp pytorch gpustat

.PHONY: test-clients

# Installing comes first, so that its progress shows and no test's time limit covers it.
test-clients: all
	@for client in $(CLIENTS); do scripts/client $$client >/dev/null || exit; done
	RCUDA_TEST_BUILT=1 RCUDA_TEST_CLIENTS="$(CLIENTS)" $(GO) test -count=1 -timeout 2h -v ./test/clients
