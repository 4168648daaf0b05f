// Sort keys. They are unique, so no result depends on the order in which threads run.
#pragma once

#include "arithmetic.cuh"

// Ascending key order is descending score, then ascending position.
constexpr int POSITION_BITS = 36, SCORE_LIMIT = 1 << (63 - POSITION_BITS);

__device__ inline u64 make_key(int score, i64 position) {
    return u64(SCORE_LIMIT - score) << POSITION_BITS | position;
}
__device__ inline int get_key_score(u64 key) {
    return SCORE_LIMIT - int(key >> POSITION_BITS);
}
__device__ inline i64 get_key_position(u64 key) {
    return key & ((u64(1) << POSITION_BITS) - 1);
}

__device__ inline int next_power_of_two(int n) {
    return n > 1 ? 1 << (32 - __clz(n - 1)) : 1;
}

// Block-wide bitonic sort. `keys` is in shared memory, and has next_power_of_two(count) elements.
// There is a barrier before the first comparison and after the last.
__device__ inline void sort_keys(u64* keys, int count) {
    const int size = next_power_of_two(count);
    for (int i = count + threadIdx.x; i < size; i += SORT_THREADS) keys[i] = ~u64(0);
    __syncthreads();
    for (int run_length = 2; run_length <= size; run_length *= 2) {
        for (int stride = run_length / 2; stride > 0; stride /= 2) {
            for (int pair = threadIdx.x; pair < size / 2; pair += SORT_THREADS) {
                const int i = 2 * pair - (pair & (stride - 1));
                const u64 first = keys[i], second = keys[i + stride];
                if ((first > second) == !(i & run_length)) {
                    keys[i] = second;
                    keys[i + stride] = first;
                }
            }
            __syncthreads();
        }
    }
}
