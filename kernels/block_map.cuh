// The memory layout of a level's HOG blocks: compute_hog_blocks writes it, score_windows reads it.
//
// There is one block at every point of a grid with a spacing of GRID_PITCH pixels. A block's bytes
// are split into PLANE_COUNT chunks of 16, each of which is one row of an mma operand. The 16 rows
// of an operand come from blocks that are INTERLEAVE grid columns apart, so those are adjacent:
//
//     uint4 [row][plane][column % INTERLEAVE][column / INTERLEAVE]
//
// Every load of score_windows then covers 128 consecutive bytes, at any window stride.
#pragma once

#include "batch.cuh"

// The distance between rows of the map, in chunks.
__device__ inline i64 get_map_row_pitch(const Level& level) {
    return i64(level.map_pitch) * (PLANE_COUNT * INTERLEAVE);
}

// The address of a chunk in `row`. The column's term is added last, so that the compiler can fold
// it into a load's immediate offset.
template <class Chunk>
__device__ Chunk* get_map_chunk(const Level& level, Chunk* row, int plane, u32 column) {
    return row + (plane * INTERLEAVE + int(column % INTERLEAVE)) * level.map_pitch +
           column / INTERLEAVE;
}
