// resize_tile: one tile of a pyramid level, resized into shared memory and never stored.
//
// The result equals OpenCV's INTER_LINEAR_EXACT bit for bit. A thread owns four adjacent columns,
// so its horizontal weights stay in registers while it iterates over the rows.
#pragma once

#include "batch.cuh"

// A tile is SUBCELLS_X × SUBCELLS_Y subcells, plus a 1 px border for the gradients.
constexpr int TILE_WORDS = ceil_div(SUBCELLS_X * GRID_PITCH + 2, 4);
constexpr int TILE_HEIGHT = SUBCELLS_Y * GRID_PITCH + 2;
static_assert(TILE_WORDS <= TILE_THREADS);

struct Tile {
    u32 words[TILE_HEIGHT][TILE_WORDS];  // four pixels each
    int source_x[4 * TILE_WORDS], source_y[TILE_HEIGHT];
};

// The source coordinate of pixel i, in 1/256 px, with replicated borders. These are OpenCV's
// operations in OpenCV's order, without FMA contraction, so that ties round the same way.
__device__ inline int map_to_source(int i, int size, double scale, int source_size) {
    const double position = __dadd_rn(__dmul_rn(scale, clamp(i, 0, size - 1) + 0.5), -0.5);
    return clamp(__double2int_rn(position * 256), 0, (source_size - 1) * 256);
}

// The horizontal pass for two adjacent pixels. A level is always over 1/3 of its source's size, so
// their four source pixels are within two aligned words.
class PixelPair {
    int word;
    u32 selector, weights[2];

public:
    __device__ explicit PixelPair(const int* source_x) : word(source_x[0] >> 10), selector(0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const u32 byte = (source_x[i] >> 8) - 4 * word, fraction = source_x[i] & 255;
            selector |= (byte | (byte + 1) << 4) << 8 * i;
            weights[i] = (256 - fraction) | fraction << 16;
        }
    }

    // Both pixels times 256, for the source row that starts at word `row_offset`.
    __device__ uint2 interpolate(const u32* source, int row_offset) const {
        const u32* words = source + (row_offset + word);
        const u32 bytes = __byte_perm(__ldg(words), __ldg(words + 1), selector);
        return {dp2a_lo(weights[0], bytes, 0u), dp2a_hi(weights[1], bytes, 0u)};
    }
};

// Fill the first `height` rows of the tile whose border starts at pixel `origin` of the level.
__device__ inline void resize_tile(Tile& tile, const Level& level, int2 origin, int height) {
    const GrayImage source = level.source;
#pragma unroll 1
    for (int x = threadIdx.x; x < 4 * TILE_WORDS; x += TILE_THREADS)
        tile.source_x[x] = map_to_source(origin.x + x, level.width, level.scale_x, source.width);
#pragma unroll 1
    for (int y = threadIdx.x; y < height; y += TILE_THREADS)
        tile.source_y[y] = map_to_source(origin.y + y, level.height, level.scale_y, source.height);
    __syncthreads();

    constexpr int ROWS_PER_PASS = TILE_THREADS / TILE_WORDS;
    const int column = threadIdx.x % TILE_WORDS, first_row = threadIdx.x / TILE_WORDS;
    const PixelPair pairs[] = {PixelPair(tile.source_x + 4 * column),
                               PixelPair(tile.source_x + 4 * column + 2)};
    const u32* words = reinterpret_cast<const u32*>(source.pixels);
    const int pitch = source.pitch >> 2;
    if (first_row < ROWS_PER_PASS) {
#pragma unroll 2
        for (int y = first_row; y < height; y += ROWS_PER_PASS) {
            const int row_offset = (tile.source_y[y] >> 8) * pitch;
            const u32 bottom_weight = tile.source_y[y] & 255, top_weight = 256 - bottom_weight;
            u32 pixels[4];  // times 65536
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const uint2 top = pairs[i].interpolate(words, row_offset);
                const uint2 bottom = pairs[i].interpolate(words, row_offset + pitch);
                pixels[2 * i] = top.x * top_weight + (bottom.x * bottom_weight + 32768);
                pixels[2 * i + 1] = top.y * top_weight + (bottom.y * bottom_weight + 32768);
            }
            tile.words[y][column] = gather_bytes<2>(pixels);
        }
    }
    __syncthreads();
}
