//go:build !go1.27 && !purego && linux && !nogpu

#include "textflag.h"
#include "go_asm.h"

GLOBL ·trampoline(SB), NOPTR|RODATA, $8
DATA ·trampoline(SB)/8, $apply<>(SB)

// DI points to a frame. Its first six arguments go in registers, and the other two on
// the stack, which the saved frame pointer leaves aligned to 16 bytes.
TEXT apply<>(SB), NOSPLIT, $16
	MOVQ DI, R11
	MOVQ frame_args+0(R11), DI
	MOVQ frame_args+8(R11), SI
	MOVQ frame_args+16(R11), DX
	MOVQ frame_args+24(R11), CX
	MOVQ frame_args+32(R11), R8
	MOVQ frame_args+40(R11), R9
	MOVQ frame_args+48(R11), AX
	MOVQ AX, 0(SP)
	MOVQ frame_args+56(R11), AX
	MOVQ AX, 8(SP)
	MOVQ frame_f(R11), R10
	XORL AX, AX // no argument is in a vector register
	CALL R10
	RET
