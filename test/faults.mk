.PHONY: test-faults

# `make test` runs the same tests at a tenth of the size.
test-faults: all toolkits
	RCUDA_TEST_BUILT=1 RCUDA_TEST_FAULTS=1 $(GO) test -count=1 -timeout 20m -v -run '^(TestCuts|TestSoak)$$' ./test
