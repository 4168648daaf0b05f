// conv_branches_forward: each proposal's RoI patches, and all convolutions of a refinement network
// on them, in one launch.
//
// A thread block owns one branch of one proposal. Traffic: the branch's weights, from L2, and its
// last feature map, which is written to the proposal's activations.
#include "convolution.cuh"
#include "roi_align.cuh"

struct ConvBranch {
    Convolution convolutions[MAX_LAYERS];
    int2 plate_size;
    int layer_count, feature_offset;
};
static_assert(sizeof(ConvBranch) == CONV_BRANCH_BYTES);

extern "C" __global__ void __launch_bounds__(TILE_THREADS, 3)
    conv_branches_forward(const Batch* __restrict__ batch, int list_index,
                          const ConvBranch* __restrict__ branches, int branch_count) {
    __shared__ uint4 shared_buffer[CONV_BUFFER_BYTES / 16];
    __shared__ ContrastSums sums;
    u8* const buffer = reinterpret_cast<u8*>(shared_buffer);
    auto& patch = reinterpret_cast<u8(&)[ROI_HEIGHT + 2][ROI_WIDTH + PATCH_PADDING]>(shared_buffer);
    const ProposalList list = batch->proposal_lists[list_index];

    for (int item = blockIdx.x; item < branch_count * list.count; item += gridDim.x) {
        const ConvBranch& branch = branches[item / list.count];
        const int index = item % list.count;
        const Proposal proposal = list.proposals[index];

        sample_patch<TILE_THREADS, ROI_WIDTH>(patch, batch->images[proposal.image_index],
                                              proposal.quad, branch.plate_size);
        if (threadIdx.x == 0) sums = {};
        __syncthreads();
        normalize_contrast<TILE_THREADS, ROI_WIDTH, ROI_CENTER_WIDTH, ROI_CENTER_HEIGHT>(patch,
                                                                                         sums);
        __syncthreads();

        const u8* input = buffer;
        for (int layer = 0; layer < branch.layer_count; ++layer) {
            const Convolution convolution = branch.convolutions[layer];
            const bool is_last = layer + 1 == branch.layer_count;
            u8* const start = is_last ? get_activations(*batch, index) + branch.feature_offset
                                      : buffer + convolution.output_offset;
            const FeatureMap output(start, convolution, !is_last);
            if (!is_last) output.clear_border(convolution.row_count);
            convolve<TILE_THREADS, 3>(convolution, input, output);
            input = buffer + convolution.output_offset;
            __syncthreads();
        }
    }
}
