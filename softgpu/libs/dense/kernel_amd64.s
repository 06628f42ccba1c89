#include "textflag.h"

// Y0 to Y11 hold the block's six columns, Y12 and Y13 a column of a, and Y14 an element of b.

#define LOAD(top, bottom) VMOVUPS (DX), top; VMOVUPS 32(DX), bottom; ADDQ R8, DX
#define STORE(top, bottom) VMOVUPS top, (DX); VMOVUPS bottom, 32(DX); ADDQ R8, DX
#define COLUMNS(MOVE) MOVQ DI, DX; MOVE(Y0, Y1); MOVE(Y2, Y3); MOVE(Y4, Y5); MOVE(Y6, Y7); MOVE(Y8, Y9); MOVE(Y10, Y11)
#define ADD(BROADCAST, FMA, from, top, bottom) BROADCAST from, Y14; FMA Y12, Y14, top; FMA Y13, Y14, bottom

#define KERNEL(BROADCAST, FMA, size) \
	LEAQ (BX)(R9*2), SI \
	ADDQ R9, SI \
	COLUMNS(LOAD) \
again: \
	VMOVUPS (AX), Y12 \
	VMOVUPS 32(AX), Y13 \
	ADD(BROADCAST, FMA, (BX), Y0, Y1) \
	ADD(BROADCAST, FMA, (BX)(R9*1), Y2, Y3) \
	ADD(BROADCAST, FMA, (BX)(R9*2), Y4, Y5) \
	ADD(BROADCAST, FMA, (SI), Y6, Y7) \
	ADD(BROADCAST, FMA, (SI)(R9*1), Y8, Y9) \
	ADD(BROADCAST, FMA, (SI)(R9*2), Y10, Y11) \
	ADDQ R8, AX \
	ADDQ $size, BX \
	ADDQ $size, SI \
	DECQ CX \
	JNZ again \
	COLUMNS(STORE) \
	VZEROUPPER

TEXT ·singleAVX2(SB), NOSPLIT, $0-48
	MOVQ a+0(FP), AX
	MOVQ b+8(FP), BX
	MOVQ sums+16(FP), DI
	MOVQ aStride+24(FP), R8
	MOVQ bStride+32(FP), R9
	MOVQ depth+40(FP), CX
	KERNEL(VBROADCASTSS, VFMADD231PS, 4)
	RET

TEXT ·doubleAVX2(SB), NOSPLIT, $0-48
	MOVQ a+0(FP), AX
	MOVQ b+8(FP), BX
	MOVQ sums+16(FP), DI
	MOVQ aStride+24(FP), R8
	MOVQ bStride+32(FP), R9
	MOVQ depth+40(FP), CX
	KERNEL(VBROADCASTSD, VFMADD231PD, 8)
	RET
