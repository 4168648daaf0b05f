// All inline PTX, with one instruction per function.
//
// The mma instructions add A × B to C, for uint8 A (m × k), int8 B (k × 8) and int32 C (m × 8).
// A register of A or B holds four values that are consecutive in k. With g = lane / 4 and
// t = lane % 4, a lane holds:
//
//     a0: row g,     k = 4t ...        b0: column g, k = 4t ...        c0, c1: row g
//     a1: row g + 8, k = 4t ...        b1: column g, k = 16 + 4t ...   c2, c3: row g + 8
//     a2: row g,     k = 16 + 4t ...                                   at columns 2t and 2t + 1
//     a3: row g + 8, k = 16 + 4t ...
//
// The smaller shapes use the first registers of the same layout.
#ifndef PTX_CUH
#define PTX_CUH

__device__ inline void mma_m8n8k16(int& c0, int& c1, unsigned a0, unsigned b0) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c0), "+r"(c1)
                 : "r"(a0), "r"(b0));
}

#if __CUDA_ARCH__ >= 800
__device__ inline void mma_m16n8k16(int (&c)[4], unsigned a0, unsigned a1, unsigned b0) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a0), "r"(a1), "r"(b0));
}

__device__ inline void mma_m16n8k32(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                                    unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

// `sum` plus the dot product of the two 16-bit `halves` with the two low, or high, `bytes`.
// NVRTC 12.0 declares intrinsics for these, but cannot link them.
__device__ inline unsigned dp2a_lo(unsigned halves, unsigned bytes, unsigned sum) {
    asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(halves), "r"(bytes));
    return sum;
}

__device__ inline unsigned dp2a_hi(unsigned halves, unsigned bytes, unsigned sum) {
    asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(halves), "r"(bytes));
    return sum;
}

// a × b + c, clamped to 0..1. Written in C++, the clamp would be a second instruction.
__device__ inline float fma_saturated(float a, float b, float c) {
    float result;
    asm("fma.rn.ftz.sat.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
    return result;
}

// The relative error is at most 2^-23.
__device__ inline float sqrt_approx(float x) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
}

#endif
