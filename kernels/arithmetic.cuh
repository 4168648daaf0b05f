// Integer types, and the arithmetic that several kernels share.
#pragma once

#include "ptx.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP_SIZE = 32;
constexpr u32 FULL_MASK = 0xFFFFFFFF;

// Floats in [2^23, 2^24) have a spacing of 1, so an integer added to this constant becomes the low
// bits of the mantissa.
constexpr float MAGIC_FLOAT = 0x1p23f;

__host__ __device__ constexpr int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

template <class T>
__device__ T clamp(T value, T low, T high) {
    return min(max(value, low), high);
}

// The warp's index in the grid. Consecutive indices belong to different thread blocks, so that a
// small workload is still distributed over many multiprocessors.
__device__ inline int get_interleaved_warp_index() {
    return threadIdx.x / WARP_SIZE * gridDim.x + blockIdx.x;
}

// Pack byte INDEX of each of four words into one word.
template <int INDEX>
__device__ u32 gather_bytes(const u32* words) {
    constexpr u32 selector = 0x40 + 0x11 * INDEX;
    return __byte_perm(__byte_perm(words[0], words[1], selector),
                       __byte_perm(words[2], words[3], selector), 0x5410);
}

// Add every thread's `value` to `total`, which is in shared memory. The caller synchronizes.
__device__ inline void block_reduce_sum(int& total, int value) {
#pragma unroll
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2)
        value += __shfl_xor_sync(FULL_MASK, value, mask);
    if (threadIdx.x % WARP_SIZE == 0) atomicAdd(&total, value);
}

// floor(sqrt(dx² + dy²)), exactly. With 0.5 added, the root's distance to any integer is at
// least 16 times the error of sqrt_approx.
__device__ inline float compute_magnitude(float dx, float dy) {
    const float root = sqrt_approx(fmaf(dx, dx, fmaf(dy, dy, 0.5f)));
    return __fadd_rz(root, MAGIC_FLOAT) - MAGIC_FLOAT;
}

// floor(sqrt(x)), exactly, for an integer x < 2^24: the rounded root, minus 1 if its square > x.
__device__ inline int integer_sqrt(float x) {
    const float rounded = sqrt_approx(x) + MAGIC_FLOAT - MAGIC_FLOAT;
    return int(rounded - fma_saturated(rounded, rounded, -x));
}

// The floor of the IEEE square root of any x >= 0. The lower bound keeps 0 off the slow path.
__device__ inline int floor_sqrt(float x) {
    return int(__fsqrt_rn(fmaxf(x, 0.25f)));
}

// C += A × B on the tensor cores, with m × n × k = 16 × 8 × 16 and the layout of ptx.cuh.
__device__ inline void mma(int (&c)[4], u32 a0, u32 a1, u32 b0) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k16(c, a0, a1, b0);
#else
    mma_m8n8k16(c[0], c[1], a0, b0);
    mma_m8n8k16(c[2], c[3], a1, b0);
#endif
}

// C += A × B, with m × n × k = 16 × 8 × 32.
__device__ inline void mma(int (&c)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k32(c, a0, a1, a2, a3, b0, b1);
#else
    mma(c, a0, a1, b0);
    mma(c, a2, a3, b1);
#endif
}
