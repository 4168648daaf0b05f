// find_peaks and select_top_k: from the score maps to each image's best proposals, sorted.
#include "batch.cuh"
#include "sort_keys.cuh"

// Whether `score` is > the four neighbors that precede the window, and >= the four that follow it.
__device__ inline bool is_local_maximum(const Level& level, int window_index, int score) {
    const int x = window_index % level.window_columns, y = window_index / level.window_columns;
    bool is_maximum = true;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int dx = i % 3 - 1, dy = i / 3 - 1;
        if (i == 4 || u32(x + dx) >= level.window_columns || u32(y + dy) >= level.window_rows)
            continue;
        const int neighbor =
            unpack_score(__ldg(level.scores + window_index + dy * level.window_columns + dx));
        is_maximum &= i < 4 ? score > neighbor : score >= neighbor;
    }
    return is_maximum;
}

// A thread block owns PEAK_WINDOWS consecutive windows, few of which reach `min_score`. Two peaks
// are never adjacent, so a buffer for a quarter of the image's windows cannot overflow.
extern "C" __global__ void __launch_bounds__(TILE_THREADS)
    find_peaks(const Batch* __restrict__ batch, int min_score) {
    for (int item = blockIdx.x; item < batch->item_count[PEAKS]; item += gridDim.x) {
        const Level level = find_level(*batch, PEAKS, item);
        Image& image = batch->images[level.image_index];
        const i64 level_offset = level.scores - batch->levels[image.first_level].scores;
        const int start = (item - level.first_item[PEAKS]) * PEAK_WINDOWS;
        const int end = min(start + PEAK_WINDOWS, level.window_columns * level.window_rows);

        for (int index = start + threadIdx.x; index < end; index += TILE_THREADS) {
            const int score = unpack_score(__ldg(level.scores + index));
            if (score + level.score_bonus >= min_score && is_local_maximum(level, index, score))
                image.peaks[atomicAdd(&image.peak_count, 1u)] =
                    make_key(score + level.score_bonus, level_offset + index);
        }
    }
}

// Return an upper bound that admits at least min(k, count) keys, and at most next_power_of_two(k),
// which costs no more to sort. The radix is 32, so each warp scans the histogram with one bin per
// lane.
__device__ inline u64 radix_select(const u64* keys, u32 count, u32 k, u32 (&histogram)[WARP_SIZE]) {
    const int lane = threadIdx.x % WARP_SIZE;
    u64 low = 0, high = ~u64(0);
    u32 below_count = 0, admitted_count = count;  // keys < low, and keys <= high
    for (int shift = 60; admitted_count > next_power_of_two(k); shift -= 5) {
        if (threadIdx.x < WARP_SIZE) histogram[lane] = 0;
        __syncthreads();
        for (u32 i = threadIdx.x; i < count; i += SORT_THREADS) {
            const u64 key = keys[i];
            if (low <= key && key <= high) atomicAdd(&histogram[(key - low) >> shift], 1u);
        }
        __syncthreads();

        const u32 bin_count = histogram[lane];
        u32 prefix_sum = bin_count;
#pragma unroll
        for (int offset = 1; offset < WARP_SIZE; offset *= 2) {
            const u32 preceding = __shfl_up_sync(FULL_MASK, prefix_sum, offset);
            if (lane >= offset) prefix_sum += preceding;
        }
        const int bin = __popc(__ballot_sync(FULL_MASK, below_count + prefix_sum < k));
        admitted_count = below_count + __shfl_sync(FULL_MASK, prefix_sum, bin);
        below_count = admitted_count - __shfl_sync(FULL_MASK, bin_count, bin);
        low += u64(bin) << shift;
        high = low + ((u64(1) << shift) - 1);
        __syncthreads();
    }
    return high;
}

// The sliding window, in level pixels, and each template's axes u and v, in 1/256 px.
struct WindowGeometry {
    int stride, padding, width, height;
    int2 template_axes[MAX_TEMPLATES][2];
};

// The quadrilateral, in frame coordinates, of the peak at `position` in an image's score maps.
__device__ inline QuadParams decode_peak(i64 position, const Level* levels, int level_count,
                                         const WindowGeometry& window) {
    const int* score = levels[0].scores + position;
    int level_index = 0;
    while (level_index + 1 < level_count && levels[level_index + 1].scores <= score) ++level_index;
    const Level& level = levels[level_index];
    const int window_index = score - level.scores;

    const int left = window_index % level.window_columns * window.stride - window.padding;
    const int top = window_index / level.window_columns * window.stride - window.padding;
    const auto scale_to_frame = [&](i64 x, i64 y) {
        return int2{int(x * level.step_x >> STEP_FRACTION_BITS),
                    int(y * level.step_y >> STEP_FRACTION_BITS)};
    };
    constexpr i64 HALF = 1 << (QUAD_FRACTION_BITS - 1);
    const int2* axes = window.template_axes[unpack_template_index(*score)];
    return {scale_to_frame((2 * left + window.width) * HALF, (2 * top + window.height) * HALF),
            scale_to_frame(axes[0].x, axes[0].y), scale_to_frame(axes[1].x, axes[1].y)};
}

// A thread block owns one image, and keeps its `pre_nms_top_k` best peaks. Ties are broken by
// (level, row, column).
extern "C" __global__ void __launch_bounds__(SORT_THREADS, 1)
    select_top_k(const Batch* __restrict__ batch, const WindowGeometry* __restrict__ window) {
    __shared__ u64 keys[MAX_PRE_NMS_TOP_K];
    __shared__ u32 histogram[WARP_SIZE];
    __shared__ int key_count;

    for (int image_index = blockIdx.x; image_index < batch->image_count; image_index += gridDim.x) {
        Image& image = batch->images[image_index];
        const u64* peaks = image.peaks;
        const u32 peak_count = image.peak_count;
        const u64 max_key = radix_select(peaks, peak_count, image.pre_nms_top_k, histogram);

        if (threadIdx.x == 0) key_count = 0;
        __syncthreads();
        for (u32 i = threadIdx.x; i < peak_count; i += SORT_THREADS)
            if (peaks[i] <= max_key) keys[atomicAdd(&key_count, 1)] = peaks[i];
        __syncthreads();
        const int proposal_count = min(key_count, image.pre_nms_top_k);
        sort_keys(keys, key_count);

        const Level* levels = batch->levels + image.first_level;
        for (int i = threadIdx.x; i < proposal_count; i += SORT_THREADS) {
            const QuadParams quad =
                decode_peak(get_key_position(keys[i]), levels, image.level_count, *window);
            image.proposals[i] = {quad, get_key_score(keys[i]), image_index};
        }
        if (threadIdx.x == 0) image.proposal_count = proposal_count;
    }
}
