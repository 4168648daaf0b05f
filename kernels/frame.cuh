// Loading an input frame as gray, with the fixed-point arithmetic of OpenCV's cvtColor.
#pragma once

#include "batch.cuh"

constexpr u32 luma_weights[] = {LUMA_WEIGHTS};
// In 1/65536, so that the gray level is byte 2 of the weighted sum.
constexpr u32 BLUE = 2 * luma_weights[0], GREEN = 2 * luma_weights[1], RED = 2 * luma_weights[2];
constexpr u32 LUMA_ROUNDING = 1 << 15;

__device__ inline u64 pack_gray_levels(const u32 (&sums)[8]) {
    return gather_bytes<2>(sums) | u64(gather_bytes<2>(sums + 4)) << 32;
}

// Load eight interleaved 3-byte pixels from an 8-byte aligned address.
__device__ inline u64 load_interleaved(const u8* pixels, bool is_rgb) {
    const uint2* source = reinterpret_cast<const uint2*>(pixels);
    const uint2 a = __ldg(source), b = __ldg(source + 1), c = __ldg(source + 2);
    const u32 words[] = {a.x, a.y, b.x, b.y, c.x, c.y, 0};
    const u32 first_two = (is_rgb ? RED : BLUE) | GREEN << 16, third = is_rgb ? BLUE : RED;
    u32 sums[8];
#pragma unroll
    for (int x = 0; x < 8; ++x) {
        const int word = 3 * x / 4, byte = 3 * x % 4;
        const u32 pixel = __byte_perm(words[word], words[word + 1], 0x210 + 0x111 * byte);
        sums[x] = dp2a_lo(first_two, pixel, dp2a_hi(third, pixel, LUMA_ROUNDING));
    }
    return pack_gray_levels(sums);
}

// Load eight pixels of `row` byte by byte, from column `left`. `last_column` is replicated.
template <bool IS_COLOR>
__device__ u64 load_strided(const Frame& frame, const u8* row, int left, int last_column) {
    u32 sums[8];
#pragma unroll
    for (int x = 0; x < 8; ++x) {
        const u8* blue = row + min(left + x, last_column) * frame.column_stride;
        const i64 stride = frame.channel_stride;
        sums[x] = IS_COLOR ? __ldg(blue) * BLUE + __ldg(blue + stride) * GREEN +
                                 __ldg(blue + 2 * stride) * RED + LUMA_ROUNDING
                           : __ldg(blue) << 16;
    }
    return pack_gray_levels(sums);
}

// Load the 8 × 8 tile at `tile` of a frame that has the size of `image`, replicating the last row
// and column. Aligned gray and interleaved frames take 1/8 as many loads as the others.
__device__ inline void load_frame_tile(const Frame frame, const GrayImage& image, int2 tile,
                                       u64 (&rows)[8]) {
    const int left = 8 * tile.x, last_column = image.width - 1;
    const bool is_gray = frame.column_stride == 1 && frame.channel_stride == 0;
    const bool is_interleaved = frame.column_stride == 3 && llabs(frame.channel_stride) == 1;
    const int blue_offset = frame.channel_stride < 0 ? 2 : 0;  // from a pixel's lowest address
    const bool is_aligned = ((u64(frame.pixels) - blue_offset) | frame.row_stride) % 8 == 0;
    const bool can_vectorize = is_aligned && left + 8 <= image.width;

    const auto load_rows = [&](auto load_row) {
#pragma unroll
        for (int y = 0; y < 8; ++y)
            rows[y] =
                load_row(frame.pixels + min(8 * tile.y + y, image.height - 1) * frame.row_stride);
    };
    if (can_vectorize && is_gray)
        load_rows([&](const u8* row) { return __ldg(reinterpret_cast<const u64*>(row + left)); });
    else if (can_vectorize && is_interleaved)
        load_rows([&](const u8* row) {
            return load_interleaved(row + 3 * left - blue_offset, blue_offset);
        });
    else if (frame.channel_stride)
        load_rows([&](const u8* row) { return load_strided<true>(frame, row, left, last_column); });
    else
        load_rows(
            [&](const u8* row) { return load_strided<false>(frame, row, left, last_column); });
}
