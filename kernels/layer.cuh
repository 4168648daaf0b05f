// The int8 tensor-core matrix product that convolutions and linear layers share.
//
// A warp multiplies 16 rows of inputs by the weights of a group of 16 outputs, 32 inputs per step.
// Integer sums are associative, so the k axis may be permuted: a lane loads 8 consecutive inputs of
// a row at once. The host permutes the weights to match, and so that each lane ends with 4
// consecutive outputs of two rows.
#pragma once

#include "batch.cuh"

static_assert(MMA_ROWS == 16 && GROUP_OUTPUTS == 16 && STEP_INPUTS == 32);

// The weights are zero-padded to whole steps, so the padding of an input row may hold any value.
struct Layer {
    const uint4* weights;  // [group][step][lane]
    const int4* biases;
    const int4* scales;  // a convolution's shifts, or a linear layer's multipliers
    int step_count, group_count;
};
static_assert(sizeof(Layer) == LAYER_BYTES);

// A lane's coordinates in a tile, as in ptx.cuh: rows g and g + 8, quarter t of a step or a group.
struct Lane {
    int index, g, t;

    __device__ Lane() : index(threadIdx.x % WARP_SIZE), g(index / 4), t(index % 4) {}
};

// A lane's fragment of a tile's results: [row g, or g + 8][output].
struct TileSums {
    int values[2][4];
};

// `load_inputs(half, chunk)` returns 8 bytes of row g + 8 × half. The loads of UNROLL steps are in
// flight together.
template <int UNROLL, class LoadInputs>
__device__ TileSums multiply_tile(const Layer& layer, int group, LoadInputs load_inputs) {
    const Lane lane;
    const uint4* weights = layer.weights + (group * layer.step_count * WARP_SIZE + lane.index);
    int first[4] = {}, second[4] = {};
#pragma unroll UNROLL
    for (int step = 0; step < layer.step_count; ++step) {
        const uint4 b = __ldg(weights + step * WARP_SIZE);
        const int chunk = 4 * step + lane.t;
        const uint2 upper = load_inputs(0, chunk), lower = load_inputs(1, chunk);
        mma(first, upper.x, lower.x, upper.y, lower.y, b.x, b.y);
        mma(second, upper.x, lower.x, upper.y, lower.y, b.z, b.w);
    }
    return {
        {{first[0], first[1], second[0], second[1]}, {first[2], first[3], second[2], second[3]}}};
}

// The biases or scales of the lane's four outputs in a group.
struct LaneParams {
    int values[4];

    __device__ LaneParams(const int4* params, int group) {
        const int4 loaded = __ldg(params + 4 * group + Lane().t);
        values[0] = loaded.x, values[1] = loaded.y, values[2] = loaded.z, values[3] = loaded.w;
    }
};

// Pack four values as uint8. For a layer's outputs, the clamp to 0..255 is also the ReLU.
__device__ inline u32 clamp_and_pack(const int (&values)[4]) {
    u32 bytes[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes[i] = clamp(values[i], 0, 255);
    return gather_bytes<0>(bytes);
}
