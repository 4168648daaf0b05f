// extract_patch_features: rectify each proposal into a patch, and compute an MLP's input features.
//
// A thread block owns one proposal. The patch and its pooled cells are in shared memory.
#include "roi_align.cuh"

constexpr int CELLS_X = PATCH_WIDTH / PATCH_CELL_SIZE, CELLS_Y = PATCH_HEIGHT / PATCH_CELL_SIZE;
constexpr int CELL_COUNT = CELLS_X * CELLS_Y;
constexpr int GRAY_CHANNEL = PATCH_DIRECTIONS, CHANNEL_COUNT = PATCH_DIRECTIONS + 1;
static_assert(PATCH_DIRECTIONS == 8 && (CELLS_X + 1) * (CELLS_Y + 1) <= TILE_THREADS);

struct FeaturePatch {
    u8 pixels[PATCH_HEIGHT + 2][PATCH_WIDTH + 2];  // with a 1 px border
    int cells[CHANNEL_COUNT][CELLS_Y][CELLS_X];
    int energy[CELLS_Y][CELLS_X];  // a cell's sum over the directions
    int total_energy, total_gray, total_deviation;
};

// A pixel's channels: its gradient, decomposed over eight directions, then its gray level.
__device__ inline void compute_channels(const FeaturePatch& patch, int x, int y,
                                        int (&channels)[CHANNEL_COUNT]) {
    const int dx = patch.pixels[y + 1][x + 2] - patch.pixels[y + 1][x];
    const int dy = patch.pixels[y + 2][x + 1] - patch.pixels[y][x + 1];
    const int components[] = {dx - abs(dy), -dx - abs(dy), dy - abs(dx), -dy - abs(dx),
                              min(dx, dy),  min(-dx, dy),  min(dx, -dy), min(-dx, -dy)};
#pragma unroll
    for (int d = 0; d < PATCH_DIRECTIONS; ++d) channels[d] = max(components[d], 0);
    channels[GRAY_CHANNEL] = patch.pixels[y + 1][x + 1];
}

// Pool the channels with the triangular filter 1 3 5 7 7 5 3 1 around each cell. A thread owns the
// 4 × 4 pixels between the centers of four cells, so each pixel's channels are computed once.
__device__ inline void pool_cells(FeaturePatch& patch) {
    const int corner_x = threadIdx.x % (CELLS_X + 1), corner_y = threadIdx.x / (CELLS_X + 1);
    if (corner_y > CELLS_Y) return;
    const auto get_coordinate = [](int corner, int i, int size) {
        return clamp(corner * PATCH_CELL_SIZE - PATCH_CELL_SIZE / 2 + i, 0, size - 1);
    };
    const auto get_weight = [](int i, int is_next_cell) {
        return 2 * (is_next_cell ? i : PATCH_CELL_SIZE - 1 - i) + 1;
    };

    int sums[2][2][CHANNEL_COUNT] = {};
#pragma unroll
    for (int j = 0; j < PATCH_CELL_SIZE; ++j) {
        int row[2][CHANNEL_COUNT] = {};
#pragma unroll
        for (int i = 0; i < PATCH_CELL_SIZE; ++i) {
            int channels[CHANNEL_COUNT];
            compute_channels(patch, get_coordinate(corner_x, i, PATCH_WIDTH),
                             get_coordinate(corner_y, j, PATCH_HEIGHT), channels);
#pragma unroll
            for (int c = 0; c < CHANNEL_COUNT; ++c)
                for (int k = 0; k < 2; ++k) row[k][c] += get_weight(i, k) * channels[c];
        }
#pragma unroll
        for (int c = 0; c < CHANNEL_COUNT; ++c)
            for (int k = 0; k < 4; ++k)
                sums[k / 2][k % 2][c] += get_weight(j, k / 2) * row[k % 2][c];
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
        const u32 x = corner_x - 1 + k % 2, y = corner_y - 1 + k / 2;
        if (x >= CELLS_X || y >= CELLS_Y) continue;
#pragma unroll
        for (int c = 0; c < CHANNEL_COUNT; ++c)
            atomicAdd(&patch.cells[c][y][x], sums[k / 2][k % 2][c]);
    }
}

// Normalize the contrast of the pooled cells; a thread owns one cell. `features` receives the
// gradient channels as (row, column, direction), then the gray levels as (row, column).
__device__ inline void normalize_cells(FeaturePatch& patch, u8* features) {
    const bool has_cell = threadIdx.x < CELL_COUNT;
    const int x = threadIdx.x % CELLS_X, y = threadIdx.x / CELLS_X;
    int cell[CHANNEL_COUNT], energy = 0;
#pragma unroll
    for (int c = 0; c < CHANNEL_COUNT; ++c) {
        cell[c] = has_cell ? patch.cells[c][y][x] : 0;
        if (c != GRAY_CHANNEL) energy += cell[c];
    }
    if (has_cell) patch.energy[y][x] = energy;
    block_reduce_sum(patch.total_energy, energy);
    block_reduce_sum(patch.total_gray, cell[GRAY_CHANNEL]);
    __syncthreads();
    const int gray = cell[GRAY_CHANNEL] - patch.total_gray / CELL_COUNT;
    block_reduce_sum(patch.total_deviation, has_cell ? abs(gray) : 0);
    __syncthreads();
    if (!has_cell) return;

    int local_energy = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int* row = patch.energy[clamp(y + i / 3 - 1, 0, CELLS_Y - 1)];
        local_energy += row[clamp(x + i % 3 - 1, 0, CELLS_X - 1)];
    }
    const int contrast = local_energy / 9 + patch.total_energy / CELL_COUNT + PATCH_EPSILON;
    const float gain = __fdiv_rn(PATCH_GAIN, contrast);
    u32 directions[PATCH_DIRECTIONS];
#pragma unroll
    for (int d = 0; d < PATCH_DIRECTIONS; ++d)
        directions[d] = min(floor_sqrt(__fmul_rn(cell[d], gain)), 255);
    reinterpret_cast<uint2*>(features)[threadIdx.x] = {gather_bytes<0>(directions),
                                                       gather_bytes<0>(directions + 4)};

    const int deviation = patch.total_deviation / CELL_COUNT + PATCH_EPSILON;
    features[CELL_COUNT * PATCH_DIRECTIONS + threadIdx.x] =
        clamp((128 * deviation + gray * PATCH_GRAY_GAIN) / deviation, 0, 255);
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 3)
    extract_patch_features(const Batch* __restrict__ batch, int list_index, int plate_width,
                           int plate_height) {
    __shared__ FeaturePatch patch;
    const ProposalList list = batch->proposal_lists[list_index];

    for (int index = blockIdx.x; index < list.count; index += gridDim.x) {
        const Proposal proposal = list.proposals[index];
        sample_patch<TILE_THREADS, PATCH_WIDTH>(patch.pixels, batch->images[proposal.image_index],
                                                proposal.quad, {plate_width, plate_height});
        for (int i = threadIdx.x; i < CHANNEL_COUNT * CELL_COUNT; i += TILE_THREADS)
            patch.cells[i / CELL_COUNT][i / CELLS_X % CELLS_Y][i % CELLS_X] = 0;
        if (threadIdx.x == 0) patch.total_energy = patch.total_gray = patch.total_deviation = 0;
        __syncthreads();
        pool_cells(patch);
        __syncthreads();
        normalize_cells(patch, get_activations(*batch, index));
        __syncthreads();
    }
}
