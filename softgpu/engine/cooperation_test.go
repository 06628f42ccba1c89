package engine_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"rcuda/softgpu/engine"
)

func TestCooperation(t *testing.T) {
	eachBuild(t, "cooperation.cu", map[string]func(*testing.T, *device){
		"warp": checkWarpWide, "lock": checkSpinLock, "chain": checkBackwardChain, "grid": checkGridSync,
		"named": checkNamedBarriers, "staged": checkStagedCopy, "sort": checkBlockSort, "lookback": checkLookBack,
		"pace": checkWarpsKeepPace,
	}, "-arch=compute_100")
}

func checkWarpWide(t *testing.T, d *device) {
	out := newArray[[12]int32](d, 64)
	d.run("warpWide", shape(1, 64), out)
	expect(t, "thread", out.values, func(thread int) [12]int32 {
		i, is := int32(thread), func(b bool) int32 { return int32(bit(b)) }
		return [12]int32{
			i - 3*is(i%8 >= 3), i + 5*is(i%16 < 11), i&^3 + i*3%4,
			int32(bitwise(32, func(lane uint64) uint64 { return bit((uint64(i&32)+lane)%3 == 0) })),
			0x11111111 << (i % 4), -(i &^ 15), (i ^ 1) * (1 - 2*(i%2)), 113, 2 - i/32, 63 * 32,
			is(i%4 != 3) * (i%32 - i%32/4 + 1), is(i%4 != 3) * 48,
		}
	})
}

func checkSpinLock(t *testing.T, d *device) {
	lock, total := newArray[int32](d, 1), newArray[int32](d, 1)
	d.run("spinLock", shape(4, 64), lock, total)
	expect(t, "total", total.values, func(int) int32 { return 255 * 128 })
}

func checkBackwardChain(t *testing.T, d *device) {
	const blocks, threads = 6, 40
	values := newArray[int32](d, blocks*threads)
	d.run("backwardChain", shape(blocks, threads), values, blocks*threads)
	expect(t, "values", values.values, func(i int) int32 { return int32(blocks*threads - i) })
}

func checkGridSync(t *testing.T, d *device) {
	const blocks, threads, rounds = 150, 64, 3
	values, c := arrayOf(d, blocks*threads, func(i int) int32 { return int32(i) }), shape(blocks, threads)
	var f *engine.Fault
	if _, err := d.launch("gridRotate", c, values, rounds); !errors.As(err, &f) || f.Kind != engine.Trap {
		t.Errorf("an ordinary launch gave %v", err)
	}
	c.Cooperative = true
	d.run("gridRotate", c, values, rounds)
	expect(t, "values", values.values, func(i int) int32 { return int32((i + rounds*threads) % (blocks * threads)) })
}

func checkWarpsKeepPace(t *testing.T, d *device) {
	out := newArray[int32](d, 128)
	d.run("sumTwice", shape(1, 128), out)
	expect(t, "out", out.values, func(int) int32 { return 128 * 127 * 64 })
}

func checkNamedBarriers(t *testing.T, d *device) {
	out := newArray[int32](d, 64)
	d.run("namedBarriers", shape(1, 64), out)
	expect(t, "out", out.values, func(i int) int32 { return int32(i / 32 * 10 * (63 - i)) })
}

func checkStagedCopy(t *testing.T, d *device) {
	in, out := arrayOf(d, 384, func(i int) int32 { return int32(i) }), newArray[int32](d, 128)
	d.run("stagedCopy", shape(1, 128), in, out)
	expect(t, "out", out.values, func(i int) int32 { return int32(3*(127-i) + 384 + i) })
}

func checkBlockSort(t *testing.T, d *device) {
	r := rand.New(rand.NewPCG(3, 4))
	keys := arrayOf(d, 3*512, func(int) float32 { return float32(r.NormFloat64()) })
	want := slices.Clone(keys.values)
	for block := range slices.Chunk(want, 512) {
		slices.Sort(block)
	}
	d.run("blockSort", shape(3, 128), keys)
	expect(t, "keys", keys.values, func(i int) float32 { return want[i] })
}

func checkLookBack(t *testing.T, d *device) {
	const tiles = 1024
	states, values := newArray[[2]uint64](d, tiles+32), arrayOf(d, 64*tiles, func(i int) int64 { return int64(i) << 20 })
	d.run("startLookBack", shape(tiles/64, 64), states, tiles)
	d.run("lookBack", shape(tiles, 64), states, values)
	expect(t, "sums", values.values, func(i int) int64 { return int64(i) * int64(i+1) << 19 })
}

func TestBulkCopyCompletesABarrier(t *testing.T) {
	d := assemble(t, `.entry bulk(.param .u64 data) { .reg .b64 p; .reg .b32 leader; .reg .pred first, done;
		.shared .align 16 .b8 tile[64]; .shared .b64 arrived;
		ld.param.u64 p, [data]; elect.sync leader|first, -1;
		@first mbarrier.init.shared.b64 [arrived], 1;
		bar.sync 0; @!first bra wait;
		mbarrier.arrive.expect_tx.shared::cta.b64 _, [arrived], 64;
		cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [p], 64, [arrived];
		ret;
	wait: mbarrier.try_wait.parity.shared.b64 done, [arrived], 0; @!done bra wait;
		cp.async.bulk.global.shared::cta.bulk_group [p+64], [tile], 64; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
	}`)
	data := arrayOf(d, 128, func(i int) byte { return byte(i) })
	d.run("bulk", shape(1, 32), data)
	expect(t, "data", data.values, func(i int) byte { return byte(i % 64) })
}
