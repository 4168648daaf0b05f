// compute_hog_blocks: from the octaves to the normalized HOG blocks of every level, in one launch.
//
// A thread block owns one tile of one level. The tile's pixels and cell histograms exist only in
// shared memory. Traffic: about 1.5 bytes read per level pixel, 16 × PLANE_COUNT written per block.
#include "block_map.cuh"
#include "cell_histograms.cuh"

#if FUSED_CELLS
using Cells = FusedCells;
#else
using Cells = IntegralCells;
#endif

// A block extends this many subcells past its first one, so adjacent tiles overlap by as many.
constexpr int OVERLAP = CELLS_PER_BLOCK * SUBCELLS_PER_CELL - 1;
constexpr int TILE_COLUMNS = SUBCELLS_X - OVERLAP, TILE_ROWS = SUBCELLS_Y - OVERLAP;

// Normalize the block at (x, y) of the tile: value × ((255 << 16) / (sum + epsilon)) >> 16.
__device__ inline void normalize_block(const Cells& cells, int x, int y,
                                       uint4 (&chunks)[PLANE_COUNT]) {
    u32 values[16 * PLANE_COUNT] = {};
    int sum = NORM_EPSILON;
#pragma unroll
    for (int i = 0; i < CELLS_PER_BLOCK * CELLS_PER_BLOCK; ++i) {
        const Cell cell = cells.get(x + i % CELLS_PER_BLOCK * SUBCELLS_PER_CELL,
                                    y + i / CELLS_PER_BLOCK * SUBCELLS_PER_CELL);
        sum += cell.sum;
#pragma unroll
        for (int bin = 0; bin < BIN_COUNT; ++bin) values[i * BIN_COUNT + bin] = cell.values[bin];
    }

    const u32 gain = (255u << 16) / (SQRT_NORMALIZE ? floor_sqrt(256.0f * sum) : sum);
#pragma unroll
    for (u32& value : values) value *= gain;
#pragma unroll
    for (int plane = 0; plane < PLANE_COUNT; ++plane) {
        const u32* chunk = values + 16 * plane;
        chunks[plane] = {gather_bytes<2>(chunk), gather_bytes<2>(chunk + 4),
                         gather_bytes<2>(chunk + 8), gather_bytes<2>(chunk + 12)};
    }
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS)
    compute_hog_blocks(const Batch* __restrict__ batch) {
    __shared__ Tile tile;
    __shared__ Cells cells;

    for (int item = blockIdx.x; item < batch->item_count[HOG_BLOCKS]; item += gridDim.x) {
        const Level level = find_level(*batch, HOG_BLOCKS, item);
        const u32 tile_index = item - level.first_item[HOG_BLOCKS];
        const u32 tiles_per_row = ceil_div(level.map_columns, TILE_COLUMNS);
        const int left = tile_index % tiles_per_row * TILE_COLUMNS;
        const int top = tile_index / tiles_per_row * TILE_ROWS;
        const int column_count = min(TILE_COLUMNS, level.map_columns - left);
        const int row_count = min(TILE_ROWS, level.map_rows - top);

        const int2 origin = {left * GRID_PITCH - PADDING - 1, top * GRID_PITCH - PADDING - 1};
        resize_tile(tile, level, origin, (row_count + OVERLAP) * GRID_PITCH + 2);
        cells.compute(tile, row_count + OVERLAP);

        // No barrier follows this loop: the next tile passes two before it writes to `cells`.
        for (u32 i = threadIdx.x; i < row_count * SUBCELLS_X; i += TILE_THREADS) {
            const int x = i % SUBCELLS_X, y = i / SUBCELLS_X;
            if (x >= column_count) continue;
            uint4 chunks[PLANE_COUNT];
            normalize_block(cells, x, y, chunks);
            uint4* row = level.blocks + (top + y) * get_map_row_pitch(level);
#pragma unroll
            for (int plane = 0; plane < PLANE_COUNT; ++plane)
                *get_map_chunk(level, row, plane, left + x) = chunks[plane];
        }
    }
}
