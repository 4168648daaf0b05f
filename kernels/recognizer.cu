// recognizer_forward: the CTC logits of each detection that nms_detections selected for reading.
//
// A thread block owns one plate. It has the maximum size, because a batch has few plates and the
// latency of one decides the kernel's time. Traffic per plate: 1.2 MB of weights from L2, and 22 kB
// of logits written directly to pinned host memory.
#include "convolution.cuh"
#include "quads.cuh"
#include "roi_align.cuh"

extern "C" __global__ void __launch_bounds__(RECOGNIZER_THREADS, 1)
    recognizer_forward(const Batch* __restrict__ batch, const Convolution* __restrict__ layers) {
    constexpr int THREADS = RECOGNIZER_THREADS;
    constexpr int2 PATCH = {RECOGNIZER_PATCH_SIZE}, CENTER = {RECOGNIZER_CENTER_SIZE};
    __shared__ uint4 shared_buffer[RECOGNIZER_BUFFER_BYTES / 16];
    __shared__ ContrastSums sums;
    u8* const buffer = reinterpret_cast<u8*>(shared_buffer);
    auto& patch = reinterpret_cast<u8(&)[PATCH.y + 2][PATCH.x + PATCH_PADDING]>(shared_buffer);
    const int plate_count = min(batch->plates.count, batch->plate_capacity);

    for (int index = blockIdx.x; index < plate_count; index += gridDim.x) {
        const Proposal plate = batch->plates.proposals[index];
        sample_patch<THREADS, PATCH.x>(patch, batch->images[plate.image_index],
                                       round_to_reported_corners(plate.quad),
                                       {RECOGNIZER_PLATE_SIZE});
        if (threadIdx.x == 0) sums = {};
        __syncthreads();
        normalize_contrast<THREADS, PATCH.x, CENTER.x, CENTER.y>(patch, sums);
        __syncthreads();

        const u8* input = buffer;
        for (int layer = 0; layer < RECOGNIZER_LAYER_COUNT - 1; ++layer) {
            const Convolution convolution = layers[layer];
            const FeatureMap output(buffer + convolution.output_offset, convolution, true);
            output.clear_border(convolution.row_count);
            convolve<THREADS, 3>(convolution, input, output);
            input = buffer + convolution.output_offset;
            __syncthreads();
        }

        const Convolution head = layers[RECOGNIZER_LAYER_COUNT - 1];
        int* const logits = batch->logits + i64(index) * RECOGNIZER_LOGIT_COUNT;
        convolve<THREADS, 3>(head, input, [&](int row, int column, int channel, const int (&v)[4]) {
            const int position = (row << head.column_bits) + column;
            int* address = logits + (position * head.output_channels + channel);
            *reinterpret_cast<int4*>(address) = {v[0], v[1], v[2], v[3]};
        });
        __syncthreads();
    }
}
