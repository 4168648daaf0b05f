// score_windows: HOG × SVM on the int8 tensor cores, for any geometry and stride.
//
// A warp owns 16 runs of RUN_LENGTH adjacent windows, and iterates over the block rows under them.
// It multiplies each block row with every row of every template at once:
//
//     M  16 windows, one from each run
//     K  the channels of the blocks under one row of a window
//     N  accumulators, one per (template, template row): TILE_COUNT tiles of 8 columns
//
// A block is loaded once for all the windows of its run that cover it. The accumulators form a
// shift register: before the next block row, each moves to the slot of its template's next row. A
// finished score leaves each template's last slot, and no partial sum leaves the registers.
//
// A template occupies TEMPLATE_SPAN columns. Its slots are ordered by tile first, so that a shift
// is mostly register renaming; unused slots come first, with zero weights. 8 templates of 4 rows
// have TEMPLATE_SPAN 1 and TILE_COUNT 4; one template of 8 rows has TEMPLATE_SPAN 8 and
// TILE_COUNT 1.
#include "block_map.cuh"

// On the block grid, windows are WINDOW_STEP apart, and a window's blocks are BLOCK_STEP apart. The
// window rows therefore fall into PHASE_COUNT phases. Those of one phase share block rows, and
// start PHASE_STEP of these rows apart.
static_assert(INTERLEAVE == RUN_LENGTH * WINDOW_STEP &&
              PHASE_COUNT * WINDOW_STEP == PHASE_STEP * BLOCK_STEP);
static_assert(RUN_LENGTH == 1 || (RUN_LENGTH <= 4 && BLOCK_STEP % WINDOW_STEP == 0));

constexpr int TEMPLATES_PER_PASS = 8 / TEMPLATE_SPAN;
constexpr int FRAGMENT_COUNT = TEMPLATE_COLUMNS * TILE_COUNT * PLANE_COUNT;

using Accumulators = int[RUN_LENGTH][TILE_COUNT][4];

// A lane's fragments of operand B, for the templates of one pass.
class Weights {
    const u32* memory;
    u32 registers[WEIGHTS_IN_REGISTERS ? FRAGMENT_COUNT : 1];

public:
    __device__ explicit Weights(const u32* lane_weights) : memory(lane_weights) {
#pragma unroll
        for (int i = 0; i < (WEIGHTS_IN_REGISTERS ? FRAGMENT_COUNT : 0); ++i)
            registers[i] = __ldg(memory + i * WARP_SIZE);
    }

    __device__ u32 operator()(int column, int tile, int plane) const {
        const int i = (column * TILE_COUNT + tile) * PLANE_COUNT + plane;
        return WEIGHTS_IN_REGISTERS ? registers[i] : __ldg(memory + i * WARP_SIZE);
    }
};

// Add one block row to every accumulator. `row` is the chunk under the warp's first window.
__device__ inline void accumulate_row(Accumulators& sums, const Weights& weights,
                                      const Level& level, const uint4* row, int lane) {
    constexpr int LOAD_STEP = RUN_LENGTH > 1 ? WINDOW_STEP : BLOCK_STEP;
    constexpr int LOAD_COUNT =
        ((RUN_LENGTH - 1) * WINDOW_STEP + (TEMPLATE_COLUMNS - 1) * BLOCK_STEP) / LOAD_STEP + 1;
#pragma unroll(WEIGHTS_IN_REGISTERS ? LOAD_COUNT : 1)
    for (int offset = 0; offset < LOAD_COUNT * LOAD_STEP; offset += LOAD_STEP) {
        u32 a[PLANE_COUNT][2];
#pragma unroll
        for (int p = 0; p < PLANE_COUNT; ++p) {
            const u32* words = reinterpret_cast<const u32*>(get_map_chunk(level, row, p, offset));
            a[p][0] = __ldg(words + lane);
            a[p][1] = __ldg(words + lane + WARP_SIZE);
        }
#pragma unroll
        for (int window = 0; window < RUN_LENGTH; ++window) {
            const int window_offset = offset - window * WINDOW_STEP;
            const int column = window_offset / BLOCK_STEP;
            if (window_offset < 0 || window_offset % BLOCK_STEP || column >= TEMPLATE_COLUMNS)
                continue;
#pragma unroll
            for (int tile = 0; tile < TILE_COUNT; ++tile) {
                auto& c = sums[window][tile];
#pragma unroll
                for (int p = 0; p + 1 < PLANE_COUNT; p += 2)
                    mma(c, a[p][0], a[p][1], a[p + 1][0], a[p + 1][1], weights(column, tile, p),
                        weights(column, tile, p + 1));
                if constexpr (constexpr int p = PLANE_COUNT - 1; p % 2 == 0)
                    mma(c, a[p][0], a[p][1], weights(column, tile, p));
            }
        }
    }
}

// Shift every accumulator by one slot, and zero each template's first slot.
__device__ inline void shift_accumulators(Accumulators& sums, int t) {
#pragma unroll
    for (auto& tiles : sums) {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {  // rows g and g + 8; i is column 2t, and i + 1 the next
            const int even = tiles[TILE_COUNT - 1][i], odd = tiles[TILE_COUNT - 1][i + 1];
#pragma unroll
            for (int tile = TILE_COUNT - 1; tile > 0; --tile) {
                tiles[tile][i] = tiles[tile - 1][i];
                tiles[tile][i + 1] = tiles[tile - 1][i + 1];
            }
            const int from_left = TEMPLATE_SPAN > 2 ? __shfl_up_sync(FULL_MASK, odd, 1) : 0;
            tiles[0][i] = 2 * t % TEMPLATE_SPAN ? from_left : 0;
            tiles[0][i + 1] = TEMPLATE_SPAN > 1 ? even : 0;
        }
    }
}

// The packed bias of the template that ends in `column`. If none does, a value that loses every
// max.
__device__ inline int load_packed_bias(const int* biases, int pass, int column) {
    const int index = pass * TEMPLATES_PER_PASS + column / TEMPLATE_SPAN;
    const bool is_last = column % TEMPLATE_SPAN == TEMPLATE_SPAN - 1 && index < TEMPLATE_COUNT;
    return is_last ? pack_score(__ldg(biases + index), index) : -(1 << 30);
}

// Store the best template's packed score for each finished window, up to `count` of them. If
// `merge`, keep the maximum with the previous pass.
__device__ inline void store_best_scores(const Accumulators& sums, int2 bias, int* scores,
                                         int count, int lane, bool merge) {
    const int g = lane / 4, t = lane % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        int lane_score = 0;  // lane t stores window t of its run
#pragma unroll
        for (int window = 0; window < RUN_LENGTH; ++window) {
            const int* last = sums[window][TILE_COUNT - 1] + 2 * half;
            int best = max(last[0] * (1 << TEMPLATE_BITS) + bias.x,
                           last[1] * (1 << TEMPLATE_BITS) + bias.y);
            best = max(best, __shfl_xor_sync(FULL_MASK, best, 1));
            best = max(best, __shfl_xor_sync(FULL_MASK, best, 2));
            if (t == window) lane_score = best;
        }
        const int x = (g + 8 * half) * RUN_LENGTH + t;
        if (t < RUN_LENGTH && x < count)
            scores[x] = merge ? max(lane_score, scores[x]) : lane_score;
    }
}

// fragments: u32 [pass][template column][tile][plane][lane]. biases: int [template].
extern "C" __global__ void __launch_bounds__(SCORE_THREADS)
    score_windows(const Batch* __restrict__ batch, const u32* fragments, const int* biases) {
    constexpr int WARP_COUNT = SCORE_THREADS / WARP_SIZE, STRIP_WIDTH = 16 * RUN_LENGTH;
    const int lane = threadIdx.x % WARP_SIZE, t = lane % 4;

#pragma unroll 1
    for (int pass = 0; pass * TEMPLATES_PER_PASS < TEMPLATE_COUNT; ++pass) {
        const Weights weights(fragments + pass * FRAGMENT_COUNT * WARP_SIZE + lane);
        const int2 bias = {load_packed_bias(biases, pass, 2 * t),
                           load_packed_bias(biases, pass, 2 * t + 1)};

        // A work item is a strip: STRIP_WIDTH window columns × level.strip_rows rows of one phase.
        for (int item = get_interleaved_warp_index(); item < batch->item_count[WINDOW_SCORES];
             item += gridDim.x * WARP_COUNT) {
            const Level level = find_level(*batch, WINDOW_SCORES, item);
            const u32 index = item - level.first_item[WINDOW_SCORES];
            const u32 strips_per_row = ceil_div(level.window_columns, STRIP_WIDTH);
            const u32 strip_y = index / strips_per_row;
            const int left = index % strips_per_row * STRIP_WIDTH;
            const int top =
                strip_y / PHASE_COUNT * (level.strip_rows * PHASE_COUNT) + strip_y % PHASE_COUNT;
            if (top >= level.window_rows) continue;
            const int row_count =
                min(level.strip_rows, ceil_div(level.window_rows - top, PHASE_COUNT));

            const uint4* row =
                level.blocks + top * WINDOW_STEP * get_map_row_pitch(level) + left / RUN_LENGTH;
            int* scores = level.scores + top * level.window_columns + left;
            Accumulators sums = {};
            // `finished` is the first block row of the windows that this iteration completes.
#pragma unroll 1
            for (int finished = 1 - TEMPLATE_ROWS; finished <= (row_count - 1) * PHASE_STEP;
                 ++finished) {
                shift_accumulators(sums, t);
                accumulate_row(sums, weights, level, row, lane);
                row += BLOCK_STEP * get_map_row_pitch(level);
                if (finished >= 0 && finished % PHASE_STEP == 0) {
                    store_best_scores(sums, bias, scores, level.window_columns - left, lane,
                                      pass > 0);
                    scores += PHASE_COUNT * level.window_columns;
                }
            }
        }
    }
}
