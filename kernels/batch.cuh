// The descriptors of a batch, which gpu_lpd/backends/cuda/batch_layout.py writes.
//
// No launch parameter depends on the batch. Each kernel is launched with the grid that fills the
// GPU, and runs a grid-stride loop over the work items listed here. One CUDA graph therefore serves
// any number of frames, of any sizes.
#pragma once

#include "arithmetic.cuh"

// An input frame, with byte strides of any sign. The channel order is BGR; a gray frame has
// channel_stride 0.
struct Frame {
    const u8* pixels;
    i64 row_stride, column_stride, channel_stride;
};

// A gray image with 8-byte aligned rows. At least 4 columns and 1 row of padding extend it to whole
// 8 × 8 tiles, so that a kernel may load a neighbor whose weight is 0.
struct GrayImage {
    u8* pixels;
    int width, height, pitch;
};

// A quadrilateral in 1/256 px: its center, the vectors to the midpoints of its right and bottom
// sides, and its taper.
struct QuadParams {
    int2 center, u, v, w;
};

// One result, as the host reads it: DETECTION_DTYPE.
struct Detection {
    int left, top, right, bottom, score;
    int quad_params[QUAD_PARAM_COUNT];
};

// The header of an image's results. Its detections follow it, in descending score order.
struct ImageResult {
    int detection_count;
    int plate_count, first_plate;  // the first detections, as a range of Batch::plates
};

struct Proposal {
    QuadParams quad;
    int score;
    int image_index;
};

struct Image {
    Frame frame;  // the caller's device memory, or the upload buffer
    GrayImage octaves[MAX_OCTAVES];
    u64* peaks;           // unordered sort keys; the capacity is the largest possible count
    Proposal* proposals;  // in descending score order, until a network rescores them
    ImageResult* result;  // in pinned host memory
    int octave_count, first_level, level_count, pre_nms_top_k, post_nms_top_k, megapixels_fixed;
    u32 peak_count;
    int proposal_count;
};

// The stages that divide each level into work items, which are numbered across the batch.
enum Stage { HOG_BLOCKS, WINDOW_SCORES, PEAKS, STAGE_COUNT };

struct Level {
    GrayImage source;         // the octave that the level is resized from
    double scale_x, scale_y;  // source pixels per level pixel
    uint4* blocks;            // see block_map.cuh
    int* scores;  // (window_rows, window_columns) of pack_score(), at ascending addresses by level
    int first_item[STAGE_COUNT];
    int image_index;
    int width, height;                     // in pixels, without padding
    int map_columns, map_rows, map_pitch;  // of the block map
    int window_columns, window_rows;
    int strip_rows;      // window rows in one WINDOW_SCORES item
    int step_x, step_y;  // frame pixels per level pixel, with STEP_FRACTION_BITS fractional bits
    int score_bonus;
};

// The proposals of all images that a network will process.
struct ProposalList {
    Proposal* proposals;
    int count;
};

struct Batch {
    Image* images;
    Level* levels;
    ProposalList proposal_lists[2];  // double-buffered: each cascade stage reads the previous one's
    u8* activations;      // one row per listed proposal, holding the inputs of every linear layer
    ProposalList plates;  // the detections to read; `count` may exceed `plate_capacity`
    int* logits;          // in pinned host memory: RECOGNIZER_LOGIT_COUNT for each of `plates`
    int plate_capacity, activation_pitch, image_count, level_count;
    int item_count[STAGE_COUNT];
};

static_assert(sizeof(Proposal) == PROPOSAL_BYTES && sizeof(Image) == IMAGE_BYTES &&
              sizeof(Level) == LEVEL_BYTES && sizeof(Batch) == BATCH_BYTES);

__device__ inline u8* get_activations(const Batch& batch, int proposal_index) {
    return batch.activations + i64(proposal_index) * batch.activation_pitch;
}

// The level that contains a warp's work item. This is a 32-ary search with one probe per lane, so
// two dependent loads search 1,024 levels.
__device__ inline const Level& find_level(const Batch& batch, Stage stage, int item) {
    const Level* first = batch.levels;
    for (int count = batch.level_count; count > 1;) {
        const int step = ceil_div(count, WARP_SIZE), probe = threadIdx.x % WARP_SIZE * step;
        const bool is_before = probe < count && __ldg(&first[probe].first_item[stage]) <= item;
        const int skipped = (__popc(__ballot_sync(FULL_MASK, is_before)) - 1) * step;
        first += skipped;
        count = min(step, count - skipped);
    }
    return *first;
}

// A score and its template index share one int. The maximum of packed values has the highest score
// and, on a tie, the lowest index.
constexpr int TEMPLATE_BITS = 4, TEMPLATE_MASK = (1 << TEMPLATE_BITS) - 1;
static_assert(MAX_TEMPLATES <= 1 << TEMPLATE_BITS);

__device__ inline int pack_score(int score, int template_index) {
    return score * (1 << TEMPLATE_BITS) + TEMPLATE_MASK - template_index;
}
__device__ inline int unpack_score(int packed) {
    return packed >> TEMPLATE_BITS;
}
__device__ inline int unpack_template_index(int packed) {
    return ~packed & TEMPLATE_MASK;
}
