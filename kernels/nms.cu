// nms_proposals and nms_detections: greedy non-maximum suppression, before each network and after
// the last.
//
// A thread block owns one image, and resolves 32 boxes per round. Each warp tests one of them
// against all kept boxes and against the higher-scoring boxes of the round. Warp 0 then decides.
#include "boxes.cuh"
#include "sort_keys.cuh"

static_assert(SORT_THREADS == WARP_SIZE * WARP_SIZE && MAX_PRE_NMS_TOP_K <= 1 << 16);

// An image's proposals in descending score order. The kept ones are compacted to the front.
struct NmsState {
    union {
        u64 keys[MAX_PRE_NMS_TOP_K];
        Box boxes[MAX_PRE_NMS_TOP_K];
    };
    u16 indices[MAX_PRE_NMS_TOP_K];  // of each box's proposal
    // For each box of the round: a bit for each higher-scoring box of the round that overlaps it,
    // or its own bit if a kept box suppresses it.
    u32 overlap_masks[WARP_SIZE];
    int kept_count;
    int remaining_top_k;  // negative when no further box can be kept
};

// Load the bounding boxes of an image's proposals, sorting them unless `is_sorted`.
__device__ inline void load_boxes(NmsState& state, const Image& image, bool is_sorted, int top_k,
                                  int box_padding = 0) {
    const int count = image.proposal_count;
    __syncthreads();  // all reads of the previous image's state have finished
    if (!is_sorted) {
        for (int i = threadIdx.x; i < count; i += SORT_THREADS)
            state.keys[i] = make_key(image.proposals[i].score, i);
        sort_keys(state.keys, count);
    }
    for (int i = threadIdx.x; i < count; i += SORT_THREADS) {
        const int index = is_sorted ? i : get_key_position(state.keys[i]);
        state.indices[i] = index;
        state.boxes[i] = compute_bounds(image.proposals[index].quad, image.octaves[0], box_padding);
    }
    if (threadIdx.x == 0) state.kept_count = 0, state.remaining_top_k = top_k;
    __syncthreads();
}

// The mask of the round's boxes that survive, by fixed-point iteration. A box depends only on the
// lower lanes, so each iteration finalizes at least one more; two or three usually finalize all.
__device__ inline u32 resolve_round(bool is_eligible, u32 overlap_mask) {
    u32 survivors = 0, previous;
    do {
        previous = survivors;
        survivors = __ballot_sync(FULL_MASK, is_eligible && !(overlap_mask & previous));
    } while (survivors != previous);
    return survivors;
}

// Return the number of kept boxes. NMS stops at the first score below `min_score`, or after it has
// kept `top_k` boxes that score below `keep_score`.
__device__ inline int run_nms(NmsState& state, const Image& image, NmsThresholds thresholds,
                              int min_score, int keep_score) {
    const int lane = threadIdx.x % WARP_SIZE, warp = threadIdx.x / WARP_SIZE;
    const int count = image.proposal_count;
    const u32 lower_lanes = (1u << lane) - 1;

    for (int first = 0; first < count && state.remaining_top_k >= 0; first += WARP_SIZE) {
        const int kept_count = state.kept_count, remaining_top_k = state.remaining_top_k;
        if (first + warp < count) {
            const Box box = state.boxes[first + warp];
            bool is_suppressed = false;
            for (int i = lane; i < kept_count; i += WARP_SIZE)
                is_suppressed |= exceeds_overlap(box, state.boxes[i], thresholds);
            const u32 overlap_mask = __ballot_sync(
                FULL_MASK,
                lane < warp && exceeds_overlap(box, state.boxes[first + lane], thresholds));
            is_suppressed = __any_sync(FULL_MASK, is_suppressed);
            if (lane == 0) state.overlap_masks[warp] = is_suppressed ? 1u << warp : overlap_mask;
        }
        __syncthreads();

        if (warp == 0) {
            const int rank = min(first + lane, count - 1), index = state.indices[rank];
            const Box box = state.boxes[rank];
            const u32 overlap_mask = state.overlap_masks[rank - first];
            const int score = image.proposals[index].score;
            const bool is_eligible =
                first + lane < count && score >= min_score && !(overlap_mask >> lane & 1);
            bool is_kept = resolve_round(is_eligible, overlap_mask) >> lane & 1;

            const bool is_limited = is_kept && score < keep_score;  // it counts toward top_k
            const u32 limited_mask = __ballot_sync(FULL_MASK, is_limited);
            if (is_limited && __popc(limited_mask & lower_lanes) >= remaining_top_k)
                is_kept = false;
            const u32 kept_mask = __ballot_sync(FULL_MASK, is_kept);
            const bool is_last_round = __any_sync(FULL_MASK, score < min_score);
            __syncwarp();  // every lane has read its box
            if (is_kept) {
                const int kept_index = kept_count + __popc(kept_mask & lower_lanes);
                state.boxes[kept_index] = box;
                state.indices[kept_index] = index;
            }
            if (lane == 0) {
                state.kept_count = kept_count + __popc(kept_mask);
                state.remaining_top_k = is_last_round ? -1 : remaining_top_k - __popc(limited_mask);
            }
        }
        __syncthreads();
    }
    return state.kept_count;
}

// Replace each kept box by the result of box voting among all proposals, one thread per kept box.
__device__ inline void apply_box_voting(NmsState& state, const Image& image, int box_padding,
                                        int vote_margin) {
    for (int i = threadIdx.x; i < image.proposal_count; i += SORT_THREADS)
        state.boxes[i] = compute_bounds(image.proposals[i].quad, image.octaves[0], box_padding);
    __syncthreads();
    Box voted[MAX_PRE_NMS_TOP_K / SORT_THREADS];
    for (int i = threadIdx.x; i < state.kept_count; i += SORT_THREADS)
        voted[i / SORT_THREADS] =
            compute_voted_box(state.boxes, image, state.indices[i], vote_margin);
    __syncthreads();
    for (int i = threadIdx.x; i < state.kept_count; i += SORT_THREADS)
        state.boxes[i] = voted[i / SORT_THREADS];
    __syncthreads();
}

// Append each image's surviving proposals to proposal_lists[list_index]. The order of the images
// there is nondeterministic, and no result depends on it. `top_k` is per megapixel, or
// TOP_K_FROM_PLAN for each image's own `post_nms_top_k`.
extern "C" __global__ void __launch_bounds__(SORT_THREADS, 1)
    nms_proposals(Batch* batch, int list_index, int is_sorted, int min_score, int keep_score,
                  int top_k) {
    __shared__ NmsState state;
    __shared__ int list_offset;
    ProposalList& list = batch->proposal_lists[list_index];
    if (blockIdx.x == 0 && threadIdx.x == 0) batch->proposal_lists[1 - list_index].count = 0;

    for (int image_index = blockIdx.x; image_index < batch->image_count; image_index += gridDim.x) {
        Image& image = batch->images[image_index];
        const Proposal* proposals = image.proposals;
        load_boxes(state, image, is_sorted,
                   top_k == TOP_K_FROM_PLAN
                       ? image.post_nms_top_k
                       : (top_k * image.megapixels_fixed) >> MEGAPIXEL_FRACTION_BITS);
        const int kept_count = run_nms(state, image, {PROPOSAL_NMS}, min_score, keep_score);

        if (threadIdx.x == 0) list_offset = atomicAdd(&list.count, kept_count);
        __syncthreads();
        Proposal* kept = list.proposals + list_offset;
        for (int i = threadIdx.x; i < kept_count; i += SORT_THREADS)
            kept[i] = proposals[state.indices[i]];
        if (threadIdx.x == 0) image.proposals = kept, image.proposal_count = kept_count;
    }
}

// One warp appends the kept detections that reach `min_score` to batch.plates, and writes the
// header of the image's results. If the list overflows, the host enlarges it and reruns the batch.
__device__ inline void list_plates(Batch& batch, const NmsState& state, const Image& image,
                                   int min_score) {
    const int lane = threadIdx.x;
    const auto get_detection = [&](int rank) { return image.proposals + state.indices[rank]; };
    int count = 0;
    for (u32 mask = FULL_MASK; mask == FULL_MASK; count += __popc(mask)) {
        const int rank = count + lane;
        mask = __ballot_sync(FULL_MASK,
                             rank < state.kept_count && get_detection(rank)->score >= min_score);
    }
    const int first =
        __shfl_sync(FULL_MASK, lane == 0 && count ? atomicAdd(&batch.plates.count, count) : 0, 0);
    for (int rank = lane; rank < min(count, batch.plate_capacity - first); rank += WARP_SIZE)
        batch.plates.proposals[first + rank] = *get_detection(rank);
    if (lane == 0) *image.result = {state.kept_count, count, first};
}

// Write each image's detections directly to pinned host memory, which saves the host a round trip
// for the count. Those that reach `min_read_score` are also listed for the recognizer.
extern "C" __global__ void __launch_bounds__(SORT_THREADS, 1)
    nms_detections(Batch* batch, int is_sorted, int box_padding, int vote_margin,
                   int min_read_score) {
    __shared__ NmsState state;

    for (int image_index = blockIdx.x; image_index < batch->image_count; image_index += gridDim.x) {
        const Image& image = batch->images[image_index];
        load_boxes(state, image, is_sorted, MAX_PRE_NMS_TOP_K, box_padding);
        const NmsThresholds thresholds =
            vote_margin ? NmsThresholds{VOTING_NMS} : NmsThresholds{DETECTION_NMS};
        const int kept_count = run_nms(state, image, thresholds, -SCORE_LIMIT, -SCORE_LIMIT);
        if (vote_margin) apply_box_voting(state, image, box_padding, vote_margin);

        if (threadIdx.x < WARP_SIZE) list_plates(*batch, state, image, min_read_score);

        // One thread per int, so that the writes over PCIe are coalesced.
        int* const fields = reinterpret_cast<int*>(image.result + 1);
        constexpr int FIELD_COUNT = sizeof(Detection) / sizeof(int);
        for (int i = threadIdx.x; i < FIELD_COUNT * kept_count; i += SORT_THREADS) {
            const auto [left, top, right, bottom] = state.boxes[i / FIELD_COUNT];
            const Proposal& proposal = image.proposals[state.indices[i / FIELD_COUNT]];
            const auto [c, u, v, w] = proposal.quad;
            const Detection detection{
                left, top, right, bottom, proposal.score, {c.x, c.y, u.x, u.y, v.x, v.y, w.x, w.y}};
            fields[i] = reinterpret_cast<const int*>(&detection)[i % FIELD_COUNT];
        }
    }
}
