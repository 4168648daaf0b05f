// A stack of convolutions on one patch, computed by one thread block of THREADS threads.
//
// The patch and every feature map but the last exist only in shared memory, as (row, column,
// channel) with a 1 px border. A convolution is an implicit GEMM with one row per output position:
// the host lists the offset of every 8 input bytes under a filter. The first layer has 1 byte per
// pixel, so its filter is widened to compute all the adjacent outputs within 8 px at once.
#pragma once

#include "layer.cuh"

struct Convolution {
    Layer layer;
    const int* offsets;             // [step][4], from the top left of the window's border
    int row_count, column_bits;     // of output positions; there are 2^column_bits columns
    int tile_count;                 // of MMA_ROWS positions
    int tile_reciprocal;            // ceil(2^16 / tile_count)
    int row_stride, column_stride;  // input bytes between output positions
    int output_channels;
    int output_offset;  // of the output feature map in the shared buffer
};
static_assert(sizeof(Convolution) == CONVOLUTION_BYTES);

struct ContrastSums {
    int gray, deviation;
};

// Normalize a patch that is WIDTH px wide plus its border, by the mean and the mean absolute
// deviation of its central CENTER_WIDTH × CENTER_HEIGHT px. `sums` start at 0.
template <int THREADS, int WIDTH, int CENTER_WIDTH, int CENTER_HEIGHT, int ROW_COUNT, int PITCH>
__device__ void normalize_contrast(u8 (&patch)[ROW_COUNT][PITCH], ContrastSums& sums) {
    constexpr int TOP = (ROW_COUNT - CENTER_HEIGHT) / 2, LEFT = (WIDTH + 2 - CENTER_WIDTH) / 2;
    constexpr u32 CENTER_AREA = CENTER_WIDTH * CENTER_HEIGHT;
    const auto compute_mean = [&](int& total, auto transform) {
        int sum = 0;
#pragma unroll
        for (u32 first = 0; first < CENTER_AREA; first += THREADS) {
            const u32 i = first + threadIdx.x, row = TOP + i / CENTER_WIDTH;
            if (i < CENTER_AREA)
                sum += transform(patch[row][LEFT + i % CENTER_WIDTH] << GRAY_FRACTION_BITS);
        }
        block_reduce_sum(total, sum);
        __syncthreads();
        return int(total / CENTER_AREA);
    };
    const int mean = compute_mean(sums.gray, [](int gray) { return gray; });
    const int deviation = compute_mean(sums.deviation, [=](int gray) { return abs(gray - mean); });
    const int gain = (CONTRAST_GAIN << CONTRAST_BITS) / (deviation + CONTRAST_EPSILON);

    u32* words = reinterpret_cast<u32*>(patch);
    for (int i = threadIdx.x; i < ROW_COUNT * PITCH / 4; i += THREADS) {
        int normalized[4];
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) {
            const int gray = __byte_perm(words[i], 0, 0x4440 + byte) << GRAY_FRACTION_BITS;
            normalized[byte] = 128 + (((gray - mean) * gain) >> CONTRAST_BITS);
        }
        words[i] = clamp_and_pack(normalized);
    }
}

// A convolution's uint8 output. All sizes are in bytes.
class FeatureMap {
    u8* origin;  // the first value inside the border
    int border, position_bytes, width, pitch;

public:
    __device__ FeatureMap(u8* start, const Convolution& convolution, bool has_border)
        : border(has_border ? convolution.output_channels : 0),
          position_bytes(convolution.layer.group_count * GROUP_OUTPUTS),
          width(position_bytes << convolution.column_bits),
          pitch(width + 2 * border) {
        origin = has_border ? start + pitch + border : start;
    }

    // Zero the border around `row_count` rows. A thread clears at most 16 bytes of each side, and
    // 16 threads share a row.
    __device__ void clear_border(int row_count) const {
        const auto clear = [&](int row, int byte) {
            *reinterpret_cast<uint4*>(origin + (row * pitch + byte)) = {};
        };
        if (const int byte = 16 * threadIdx.x; byte < pitch)
            clear(-1, byte - border), clear(row_count, byte - border);
        if (const int row = threadIdx.x / 16, byte = threadIdx.x % 16 * 16;
            row < row_count && byte < border)
            clear(row, byte - border), clear(row, width + byte);
    }

    // Store four consecutive channels of one position, after the ReLU.
    __device__ void operator()(int row, int column, int channel, const int (&values)[4]) const {
        u8* address = origin + (row * pitch + column * position_bytes + channel);
        *reinterpret_cast<u32*>(address) = clamp_and_pack(values);
    }
};

// A warp computes 16 positions × 16 output channels at a time, with the loads of UNROLL steps in
// flight. Each lane then calls `store(row, column, first channel, four values)`.
template <int THREADS, int UNROLL, class Store>
__device__ void convolve(const Convolution& convolution, const u8* input, Store store) {
    const Layer& layer = convolution.layer;
    const Lane lane;
    const int column_bits = convolution.column_bits, column_mask = (1 << column_bits) - 1;
    const int position_count = convolution.row_count << column_bits;

    for (int item = threadIdx.x / WARP_SIZE; item < layer.group_count * convolution.tile_count;
         item += THREADS / WARP_SIZE) {
        const int group = item * convolution.tile_reciprocal >> 16;
        const int first_position = (item - group * convolution.tile_count) * MMA_ROWS + lane.g;
        const auto get_window = [&](int half) {  // a map may have fewer positions than a tile
            const int position = min(first_position + 8 * half, position_count - 1);
            return input + ((position >> column_bits) * convolution.row_stride +
                            (position & column_mask) * convolution.column_stride);
        };
        const u8* windows[] = {get_window(0), get_window(1)};
        const LaneParams biases(layer.biases, group), shifts(layer.scales, group);
        TileSums sums = multiply_tile<UNROLL>(layer, group, [&](int half, int chunk) {
            const u8* inputs = windows[half] + __ldg(convolution.offsets + chunk);
            return *reinterpret_cast<const uint2*>(inputs);
        });

#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int position = first_position + 8 * half;
            if (position >= position_count) continue;
            auto& values = sums.values[half];
#pragma unroll
            for (int i = 0; i < 4; ++i)
                values[i] = (values[i] + biases.values[i]) >> shifts.values[i];
            store(position >> column_bits, position & column_mask,
                  GROUP_OUTPUTS * group + 4 * lane.t, values);
        }
    }
}
