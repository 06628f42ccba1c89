package driver

import (
	"cmp"

	"rcuda/proto/abi/cu"
)

type occupancyKey struct {
	search    bool // for the best block of up to that size
	blockSize int32
	shared    uint64
	flags     uint32
	cache     uint32 // the context's preference
}

// occupancy remembers the answers of ask, since libraries want them before every launch.
func (f *function) occupancy(key occupancyKey, ask func() ([2]int32, cu.CUresult)) ([2]int32, cu.CUresult) {
	known := &f.attributes.Load().occupancy
	if l := f.context.life.Load(); l != nil {
		key.cache = l.cacheConfig.Load()
	}
	if answer, ok := known.Load(key); ok {
		return answer.([2]int32), 0
	}
	answer, result := ask()
	if result == 0 {
		known.Store(key, answer)
	}
	return answer, result
}

func (t *Thread) CuOccupancyMaxActiveBlocksPerMultiprocessor(blocks *int32, h cu.CUfunction, blockSize int32, shared uint64) cu.CUresult {
	return t.CuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, h, blockSize, shared, 0)
}

func (t *Thread) CuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks *int32, h cu.CUfunction, blockSize int32, shared uint64, flags uint32) cu.CUresult {
	return t.withFunction(h, func(f *function) cu.CUresult {
		answer, result := f.occupancy(occupancyKey{blockSize: blockSize, shared: shared, flags: flags}, func() (n [2]int32, result cu.CUresult) {
			result = t.within(f.context).CuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&n[0], f.handle, blockSize, shared, flags)
			return n, result
		})
		return give(blocks, answer[0], result)
	})
}

func (t *Thread) CuOccupancyMaxPotentialBlockSize(grid, block *int32, h cu.CUfunction, sharedFor cu.CUoccupancyB2DSize, shared uint64, limit int32) cu.CUresult {
	return t.CuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, h, sharedFor, shared, limit, 0)
}

// CuOccupancyMaxPotentialBlockSizeWithFlags does the search itself if that needs the program's callback.
func (t *Thread) CuOccupancyMaxPotentialBlockSizeWithFlags(grid, block *int32, h cu.CUfunction, sharedFor cu.CUoccupancyB2DSize,
	shared uint64, limit int32, flags uint32,
) cu.CUresult {
	f, result := t.function(h, nil)
	if result = cmp.Or(result, invalidIf(grid == nil || block == nil || limit < 0)); result != 0 {
		return result
	}
	if sharedFor == 0 {
		best, result := f.occupancy(occupancyKey{search: true, blockSize: limit, shared: shared, flags: flags}, func() (n [2]int32, result cu.CUresult) {
			result = t.within(f.context).CuOccupancyMaxPotentialBlockSizeWithFlags(&n[0], &n[1], f.handle, 0, shared, limit, flags)
			return n, result
		})
		return cmp.Or(give(grid, best[0], result), give(block, best[1], result))
	}
	d := f.context.device
	warp, most := max(d.attribute(cu.CU_DEVICE_ATTRIBUTE_WARP_SIZE), 1), int32(f.attributes.Load().threads)
	if limit > 0 {
		most = min(most, limit)
	}
	var bestSize, bestBlocks, blocks int32
	for rounded := (most + warp - 1) / warp * warp; rounded > 0; rounded -= warp {
		size := min(rounded, most)
		shared := uint64(process.Call(uintptr(sharedFor), uintptr(size), 0, 0))
		if result := t.CuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, h, size, shared, flags); result != 0 {
			return result
		}
		if size*blocks > bestSize*bestBlocks {
			bestSize, bestBlocks = size, blocks
		}
		if bestSize*bestBlocks == d.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) {
			break
		}
	}
	*grid, *block = bestBlocks*d.attribute(cu.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), bestSize
	return 0
}

// inStreamOf addresses the context of a configuration's stream, in which a kernel then stands for its function.
func (t *Thread) inStreamOf(config *cu.CUlaunchConfig) remote {
	if config != nil {
		if s, result := t.stream(config.HStream); result == 0 {
			return t.within(s.context)
		}
	}
	return t.remote
}

func (t *Thread) CuOccupancyMaxActiveClusters(clusters *int32, h cu.CUfunction, config *cu.CUlaunchConfig) cu.CUresult {
	return t.inStreamOf(config).CuOccupancyMaxActiveClusters(clusters, h, config)
}

func (t *Thread) CuOccupancyMaxPotentialClusterSize(size *int32, h cu.CUfunction, config *cu.CUlaunchConfig) cu.CUresult {
	return t.inStreamOf(config).CuOccupancyMaxPotentialClusterSize(size, h, config)
}
