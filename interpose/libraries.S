// The math libraries' exports. Each names itself to the core, which knows from the call table where its arguments are.
//
// With SHIM set to a SONAME this is the whole of that library. Assembled plainly it is librcuda.so's part, which has the
// symbols of them all, since a preloaded symbol comes before that of a library which the program finds by itself.

.macro stub label, code, failure
	.text
	.p2align 3
	.globl \label
	.type \label, @function
\label:
	mov $\code, %eax
	mov $\failure, %r10d
#ifdef SHIM
	jmp *rcuda_library_call@GOTPCREL(%rip)
#else
	jmp .Lcall
#endif
	.size \label, . - \label
.endm

.macro export name, code, failure, soname
#ifdef SHIM
.ifc \soname,SHIM
	stub \name, \code, \failure
.endif
#else
// No version is the default, so a lookup without one finds only the libraries that the program has loaded.
.ifnc \soname,-
	stub math\@, \code, \failure
	.symver math\@, \name@\soname
.endif
#endif
.endm

// The code is read by library.Decode.
.macro function name, library, index, failure, cuda12, cuda13, part
	export \name, (1<<31|\library<<20|\index), \failure, \cuda12
	export \name, (1<<31|\library<<20|1<<16|\index), \failure, \cuda13
	export \name, (1<<31|\library<<20|1<<16|\index), \failure, \part
.endm

#define SONAME(name)
#define FUNCTION(...) function __VA_ARGS__
#include "libraries.gen.h"

#ifndef SHIM

// The stack becomes a library.Frame. %r10d is the result if the core cannot run, and -1 if that is a text.
	.set FLOATS, 48
	.set RESULT, 112
	.set FRAME, 136

	.text
	.globl rcuda_library_call
	.type rcuda_library_call, @function
	.hidden forward_to
rcuda_library_call:
.Lcall:
	.cfi_startproc
	sub $FRAME, %rsp
	.cfi_adjust_cfa_offset FRAME
	.set slot, 0
.irp register, rdi, rsi, rdx, rcx, r8, r9
	mov %\register, slot(%rsp)
	.set slot, slot + 8
.endr
.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	movq %xmm\n, FLOATS + 8 * \n(%rsp)
.endr
	lea .Lno_core(%rip), %rdx
	cmp $-1, %r10d
	cmove %rdx, %r10
	mov %r10, RESULT(%rsp)
	movq $0, RESULT + 8(%rsp)
	mov %eax, %edi
	mov %rsp, %rsi
	lea RESULT(%rsp), %rdx
	call forward_to
	mov RESULT(%rsp), %rax
	movq RESULT(%rsp), %xmm0
	movq RESULT + 8(%rsp), %xmm1
	add $FRAME, %rsp
	.cfi_adjust_cfa_offset -FRAME
	ret
	.cfi_endproc
	.size rcuda_library_call, . - rcuda_library_call

	.section .rodata
.Lno_core:
	.asciz "rcuda cannot run in this process"

#endif

	.section .note.GNU-stack, "", @progbits
