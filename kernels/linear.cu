// linear_forward computes a hidden layer. cascade_head_forward, regression_head_forward and
// score_head_forward compute a network's output layer, and apply it to the proposals.
//
// A warp owns 16 proposals × 16 outputs, and consecutive work items go to different
// multiprocessors, so that even the few proposals of one frame load the weights through many of
// them. Traffic: the weights, and as many bytes of inputs, from L2.
#include "layer.cuh"
#include "quads.cuh"

// One tile of outputs, clamped to ±MAX_EXACT_SUM. Each row's inputs start at byte `input_offset`.
__device__ inline TileSums compute_linear_tile(const Batch& batch, const Layer& layer,
                                               int input_offset, int first_row, int row_count,
                                               int group) {
    const auto get_row = [&](int half) {
        const int index = min(first_row + Lane().g + 8 * half, row_count - 1);
        return reinterpret_cast<const uint2*>(get_activations(batch, index) + input_offset);
    };
    const uint2* rows[] = {get_row(0), get_row(1)};
    TileSums sums = multiply_tile<8>(
        layer, group, [&](int half, int chunk) { return __ldg(rows[half] + chunk); });

    const LaneParams biases(layer.biases, group), multipliers(layer.scales, group);
#pragma unroll
    for (auto& outputs : sums.values) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const i64 scaled = (i64(outputs[i]) + biases.values[i]) * multipliers.values[i];
            outputs[i] = clamp<i64>(scaled >> MULTIPLIER_BITS, -MAX_EXACT_SUM, MAX_EXACT_SUM);
        }
    }
    return sums;
}

// The outputs are stored directly after the inputs, in each proposal's row of activations.
extern "C" __global__ void __launch_bounds__(LINEAR_THREADS, 2)
    linear_forward(const Batch* __restrict__ batch, int list_index,
                   const Layer* __restrict__ layer_pointer, int input_offset) {
    const Layer layer = *layer_pointer;
    const Lane lane;
    const int row_count = batch->proposal_lists[list_index].count;
    const int output_offset = input_offset + layer.step_count * STEP_INPUTS;
    const int item_count = ceil_div(row_count, MMA_ROWS) * layer.group_count;

    for (int item = get_interleaved_warp_index(); item < item_count;
         item += gridDim.x * (LINEAR_THREADS / WARP_SIZE)) {
        const int first_row = item / layer.group_count * MMA_ROWS, group = item % layer.group_count;
        const TileSums sums =
            compute_linear_tile(*batch, layer, input_offset, first_row, row_count, group);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int row = first_row + lane.g + 8 * half;
            if (row >= row_count) continue;
            u32* words = reinterpret_cast<u32*>(get_activations(*batch, row) + output_offset);
            words[4 * group + lane.t] = clamp_and_pack(sums.values[half]);
        }
    }
}

// Compute an output layer of one group. One lane per proposal then calls
// `update(proposal, outputs, frame)`.
template <class Update>
__device__ void apply_output_layer(const Batch& batch, int list_index, const Layer layer,
                                   int input_offset, Update update) {
    constexpr int WARP_COUNT = LINEAR_THREADS / WARP_SIZE;
    __shared__ int block_outputs[WARP_COUNT][MMA_ROWS]
                                [GROUP_OUTPUTS + 1];  // odd: no bank conflicts
    auto& outputs = block_outputs[threadIdx.x / WARP_SIZE];
    const ProposalList list = batch.proposal_lists[list_index];
    const Lane lane;

    for (int tile = get_interleaved_warp_index(); tile * MMA_ROWS < list.count;
         tile += gridDim.x * WARP_COUNT) {
        const TileSums sums =
            compute_linear_tile(batch, layer, input_offset, tile * MMA_ROWS, list.count, 0);
#pragma unroll
        for (int i = 0; i < 8; ++i)
            outputs[lane.g + i / 4 * 8][4 * lane.t + i % 4] = sums.values[i / 4][i % 4];
        __syncwarp();
        const int index = tile * MMA_ROWS + lane.index;
        if (lane.index < MMA_ROWS && index < list.count) {
            Proposal& proposal = list.proposals[index];
            update(proposal, outputs[lane.index], batch.images[proposal.image_index].octaves[0]);
        }
        __syncwarp();
    }
}

// A cascade stage's head: regress the quadrilateral, flip it if it is upside down, and replace the
// score by a weighted sum. The weights have SCORE_WEIGHT_BITS fractional bits.
extern "C" __global__ void __launch_bounds__(LINEAR_THREADS, 2)
    cascade_head_forward(const Batch* __restrict__ batch, int list_index,
                         const Layer* __restrict__ layer, int input_offset, int prior_score_weight,
                         int objectness_weight, int quality_weight) {
    const auto update = [=](Proposal& proposal, const int* outputs, GrayImage frame) {
        const i64 sum = i64(prior_score_weight) * proposal.score +
                        i64(objectness_weight) * outputs[OBJECTNESS] +
                        i64(quality_weight) * outputs[IOU_QUALITY];
        proposal.score = clamp<i64>(sum >> SCORE_WEIGHT_BITS, -MAX_EXACT_SUM, MAX_EXACT_SUM);
        proposal.quad =
            flip_if_inverted(apply_deltas(proposal.quad, outputs + DELTAS, frame), outputs[FLIP]);
    };
    apply_output_layer(*batch, list_index, *layer, input_offset, update);
}

// An MLP regressor's head. It has six outputs, padded with zeros, so the taper becomes 0.
extern "C" __global__ void __launch_bounds__(LINEAR_THREADS, 2)
    regression_head_forward(const Batch* __restrict__ batch, int list_index,
                            const Layer* __restrict__ layer, int input_offset) {
    const auto update = [](Proposal& proposal, const int* outputs, GrayImage frame) {
        proposal.quad = apply_deltas(proposal.quad, outputs, frame);
    };
    apply_output_layer(*batch, list_index, *layer, input_offset, update);
}

// An MLP verifier's head: its output, plus the weighted previous score.
extern "C" __global__ void __launch_bounds__(LINEAR_THREADS, 2)
    score_head_forward(const Batch* __restrict__ batch, int list_index,
                       const Layer* __restrict__ layer, int input_offset, int prior_score_weight) {
    const auto update = [=](Proposal& proposal, const int* outputs, GrayImage) {
        const i64 previous = (i64(proposal.score) * prior_score_weight) >> SCORE_WEIGHT_BITS;
        proposal.score = clamp<i64>(outputs[0] + previous, -MAX_EXACT_SUM, MAX_EXACT_SUM);
    };
    apply_output_layer(*batch, list_index, *layer, input_offset, update);
}
