// FusedCells and IntegralCells: two ways to compute a tile's cell histograms from its pixels.
//
// Both accumulate the gradients of each subcell, a square of GRID_PITCH = gcd(stride, CELL_SIZE)
// pixels. If the window stride is a multiple of the cell size, a subcell is a cell. Otherwise a
// cell covers several subcells, and is read from their integral histogram (Porikli 2005).
#pragma once

#include "resize.cuh"

constexpr int SUBCELLS_PER_CELL = CELL_SIZE / GRID_PITCH;  // along each axis

// Pixel (column, row) of subcell (x, y), counted from its 1 px border, plus MAGIC_FLOAT, which
// cancels in differences. This takes one byte permute; a conversion has 1/8 of that throughput.
__device__ inline float load_biased_pixel(const Tile& tile, int x, int y, int column, int row) {
    const u32* words = tile.words[y * GRID_PITCH + row];
    const u32 exponent = __float_as_uint(MAGIC_FLOAT);
    if constexpr (GRID_PITCH % 4 == 0)
        return __uint_as_float(
            __byte_perm(words[x * (GRID_PITCH / 4) + column / 4], exponent, 0x7650 + column % 4));
    else
        return __uint_as_float(reinterpret_cast<const u8*>(words)[x * GRID_PITCH + column] |
                               exponent);
}

struct Gradient {
    float dx, dy;
};

__device__ inline Gradient compute_gradient(const Tile& tile, int x, int y, int column, int row) {
    const auto load = [&](int dx, int dy) {
        return load_biased_pixel(tile, x, y, column + dx, row + dy);
    };
    return {load(1, 0) - load(-1, 0), load(0, 1) - load(0, -1)};
}

// Add one subcell's gradients to four bins, at 0°, 45°, 90° and 135°. Each gradient is decomposed
// into a diagonal component, min(|dx|, |dy|), and the remainder along an axis.
__device__ inline void accumulate_split_gradients(const Tile& tile, int x, int y, float* bins) {
    float horizontal = 0, vertical = 0, diagonal = 0, obtuse = 0;  // obtuse: diagonals at 135°
#pragma unroll
    for (int i = 0; i < GRID_PITCH * GRID_PITCH; ++i) {
        const auto [dx, dy] = compute_gradient(tile, x, y, 1 + i % GRID_PITCH, 1 + i / GRID_PITCH);
        const float component = min(fabsf(dx), fabsf(dy));
        horizontal += fabsf(dx), vertical += fabsf(dy), diagonal += component;
        obtuse = fmaf(fma_saturated(-dx, dy, 0), component, obtuse);
    }
    bins[0] += horizontal - diagonal, bins[1] += diagonal - obtuse;
    bins[2] += vertical - diagonal, bins[3] += obtuse;
}

// Add one subcell's gradient magnitudes to their orientation bins.
//
// Computing a bin index would index registers at run time. Instead the gradient is folded into the
// first quadrant, its magnitude is added to one cumulative sum for each bin edge that its angle
// exceeds, and the bins are differences of those sums. All values are integers below 2^24, so
// floats are exact, and they have twice the throughput of ints.
__device__ inline void accumulate_gradients(const Tile& tile, int x, int y,
                                            float (&bins)[BIN_COUNT]) {
    if constexpr (SPLIT_GRADIENTS) return accumulate_split_gradients(tile, x, y, bins);
    constexpr float tangents[] = {0, TANGENTS};  // sum 0 includes every gradient
    constexpr int SUM_COUNT = sizeof(tangents) / sizeof(float);
    float total[SUM_COUNT + 1] = {}, obtuse[SUM_COUNT + 1] = {};  // obtuse: angles over 90°

#pragma unroll(GRID_PITCH <= 6 ? GRID_PITCH : 1)
    for (int row = 1; row <= GRID_PITCH; ++row) {
#pragma unroll
        for (int column = 1; column <= GRID_PITCH; ++column) {
            const auto [dx, dy] = compute_gradient(tile, x, y, column, row);
            const float magnitude = compute_magnitude(dx, dy);
            const float obtuse_magnitude = magnitude * fma_saturated(-dx, dy, 0);
            total[0] += magnitude;
            obtuse[0] += obtuse_magnitude;
#pragma unroll
            for (int k = 1; k < SUM_COUNT; ++k) {
                const float is_steeper =  // 0 or 1
                    fma_saturated(fabsf(dx), -tangents[k], fabsf(dy) * TANGENT_SCALE);
                total[k] = fmaf(is_steeper, magnitude, total[k]);
                obtuse[k] = fmaf(is_steeper, obtuse_magnitude, obtuse[k]);
            }
        }
    }

#pragma unroll
    for (int k = 0; k < SUM_COUNT; ++k) {
        const float obtuse_bin = obtuse[k] - obtuse[k + 1];
        bins[k] += total[k] - total[k + 1] - obtuse_bin;
        bins[(BIN_COUNT - !CENTERED_BINS - k) % BIN_COUNT] += obtuse_bin;
    }
}

struct Cell {
    int values[BIN_COUNT];  // each bin, or with SQRT_NORMALIZE 16 times its square root
    int sum;                // of the bins
};

template <class Number>
__device__ Cell make_cell(const Number (&bins)[BIN_COUNT]) {
    Cell cell;
    Number sum = 0;
#pragma unroll
    for (int bin = 0; bin < BIN_COUNT; ++bin) {
        cell.values[bin] = SQRT_NORMALIZE ? integer_sqrt(256.0f * bins[bin]) : int(bins[bin]);
        sum += bins[bin];
    }
    cell.sum = sum;
    return cell;
}

// For a stride that is a multiple of the cell size. A thread accumulates one cell in registers.
class FusedCells {
    u16 values[BIN_COUNT][SUBCELLS_Y][SUBCELLS_X], sums[SUBCELLS_Y][SUBCELLS_X];

public:
    __device__ void compute(const Tile& tile, int row_count) {
        for (u32 i = threadIdx.x; i < row_count * SUBCELLS_X; i += TILE_THREADS) {
            const int x = i % SUBCELLS_X, y = i / SUBCELLS_X;
            float bins[BIN_COUNT] = {};
            accumulate_gradients(tile, x, y, bins);
            const Cell cell = make_cell(bins);
#pragma unroll
            for (int bin = 0; bin < BIN_COUNT; ++bin) values[bin][y][x] = cell.values[bin];
            sums[y][x] = cell.sum;
        }
        __syncthreads();
    }

    __device__ Cell get(int x, int y) const {
        Cell cell;
#pragma unroll
        for (int bin = 0; bin < BIN_COUNT; ++bin) cell.values[bin] = values[bin][y][x];
        cell.sum = sums[y][x];
        return cell;
    }
};

// For any stride: the tile's integral histogram, with two 16-bit bins in each word. The bins may
// overflow and carry into each other, since the four-corner difference cancels both effects.
class IntegralCells {
    static constexpr int WORD_COUNT = ceil_div(BIN_COUNT, 2);
    // Row 0 and column 0 are zeros. With an odd pitch, a warp scans 32 rows without bank conflicts.
    u32 integral[WORD_COUNT][SUBCELLS_Y + 1][(SUBCELLS_X + 1) | 1];

public:
    __device__ void compute(const Tile& tile, int row_count) {
        for (u32 i = threadIdx.x; i < row_count * SUBCELLS_X; i += TILE_THREADS) {
            const int x = i % SUBCELLS_X, y = i / SUBCELLS_X;
            float bins[BIN_COUNT] = {};
            accumulate_gradients(tile, x, y, bins);
#pragma unroll
            for (int bin = 0; bin < BIN_COUNT; bin += 2)
                integral[bin / 2][y + 1][x + 1] =
                    u32(bins[bin]) | (bin + 1 < BIN_COUNT ? u32(bins[bin + 1]) << 16 : 0);
        }
        __syncthreads();

        // Prefix sums along each row, then down each column.
        for (int i = threadIdx.x; i < WORD_COUNT * row_count; i += TILE_THREADS) {
            u32* row = integral[i / row_count][i % row_count + 1];
            u32 sum = row[0] = 0;
#pragma unroll 8
            for (int x = 1; x <= SUBCELLS_X; ++x) row[x] = sum += row[x];
        }
        __syncthreads();

        for (u32 i = threadIdx.x; i < WORD_COUNT * (SUBCELLS_X + 1); i += TILE_THREADS) {
            auto& plane = integral[i / (SUBCELLS_X + 1)];
            const int x = i % (SUBCELLS_X + 1);
            u32 sum = plane[0][x] = 0;
#pragma unroll 8
            for (int y = 1; y <= row_count; ++y) plane[y][x] = sum += plane[y][x];
        }
        __syncthreads();
    }

    __device__ Cell get(int x, int y) const {
        int bins[BIN_COUNT];
        const int right = x + SUBCELLS_PER_CELL;
#pragma unroll
        for (int bin = 0; bin < BIN_COUNT; ++bin) {
            const u32 *top = integral[bin / 2][y],
                      *bottom = integral[bin / 2][y + SUBCELLS_PER_CELL];
            const u32 pair = bottom[right] - bottom[x] - top[right] + top[x];
            bins[bin] = bin % 2 ? pair >> 16 : pair & 0xFFFF;
        }
        return make_cell(bins);
    }
};
