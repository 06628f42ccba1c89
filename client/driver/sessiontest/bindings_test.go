package sessiontest

import (
	"math/rand/v2"
	"testing"

	"rcuda/client/driver"
	"rcuda/proto/abi/cu"
)

func TestContextArgumentsThatWereNeverPassed(t *testing.T) {
	run(t, 1, func(p *program, _ *rand.Rand) {
		device := cu.CUdevice(-1)
		for _, leftover := range []cu.CUcontext{1, 0x7ffc_1234_5678, ^cu.CUcontext(0), cu.CUcontext(p.stream)} {
			p.ok(p.CuCtxGetDevice_v2(&device, leftover))
			p.ok(p.CuCtxSynchronize_v2(leftover))
		}
		var gone cu.CUcontext
		p.ok(p.CuCtxCreate_v2(&gone, 0, device))
		p.ok(p.CuCtxDestroy_v2(gone))
		if p.CuCtxGetDevice_v2(&device, gone) == 0 || p.CuCtxSynchronize_v2(gone) == 0 {
			t.Error("a destroyed context was accepted")
		}
	})
}

func TestBestBlockSizeIsAskedOnce(t *testing.T) {
	run(t, 1, func(p *program, _ *rand.Rand) {
		var meter driver.Meter
		p.Enter(&meter, false)
		for range 5 {
			for _, limit := range []int32{64, 256} {
				var grid, block, resident, multiprocessors int32
				p.ok(p.CuOccupancyMaxPotentialBlockSize(&grid, &block, p.step, 0, 0, limit))
				p.ok(p.CuOccupancyMaxActiveBlocksPerMultiprocessor(&resident, p.step, limit, 0))
				p.ok(p.CuDeviceGetAttribute(&multiprocessors, cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0))
				if block != limit || grid != resident*multiprocessors {
					t.Errorf("up to %d threads: %d blocks of %d, with %d on each of %d", limit, grid, block, resident, multiprocessors)
				}
			}
		}
		if got := meter.RoundTrips.Load(); got != 4 {
			t.Errorf("%d round trips for 4 different questions", got)
		}
	})
}

func TestFreeingEverythingKeepsTheNextAllocationLocal(t *testing.T) {
	run(t, 1, func(p *program, _ *rand.Rand) {
		var before, after, total uint64
		var meter driver.Meter
		p.ok(p.CuMemGetInfo_v2(&before, &total))
		for i := range 10 {
			p.ok(p.CuMemAlloc_v2(&p.values, 4000))
			p.ok(p.CuMemFree_v2(p.values))
			if i == 0 {
				p.Enter(&meter, false)
			}
		}
		if got := meter.RoundTrips.Load(); got != 0 {
			t.Errorf("%d round trips", got)
		}
		if p.ok(p.CuMemGetInfo_v2(&after, &total)); after != before {
			t.Errorf("%d bytes were free before, and %d after", before, after)
		}
	})
}
