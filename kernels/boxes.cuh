// Axis-aligned boxes: the bounding box of a quadrilateral, the NMS overlap test, and box voting.
#pragma once

#include "batch.cuh"

static_assert(MAX_IMAGE_SIDE < 1 << 16);

struct alignas(8) Box {
    u16 left, top, right, bottom;
};

// A box suppresses a lower-scoring one if their intersection exceeds either percentage: of their
// union, or of the smaller box.
struct NmsThresholds {
    int iou_percent, containment_percent;
};

// The bounding box of `quad` plus `padding` (in 1/256 px), clipped to `frame` and never empty.
__device__ inline Box compute_bounds(const QuadParams& quad, const GrayImage& frame, int padding) {
    const auto compute_extent = [padding](i64 center, i64 u, i64 v, i64 w, i64 size) {
        // The corners of one diagonal are at w ± (u + v), and those of the other at -w ± (u - v).
        const i64 diagonal = llabs(u + v), antidiagonal = llabs(u - v);
        const i64 rounded_center = center + (1 << (QUAD_FRACTION_BITS - 1));
        const i64 first = rounded_center + min(w - diagonal, -w - antidiagonal) - padding;
        const i64 last = rounded_center + max(w + diagonal, -w + antidiagonal) + padding;
        const i64 low = clamp<i64>(first >> QUAD_FRACTION_BITS, 0, size - 1);
        const i64 high = clamp(last >> QUAD_FRACTION_BITS, low + 1, size);
        return int2{int(low), int(high)};
    };
    const int2 x = compute_extent(quad.center.x, quad.u.x, quad.v.x, quad.w.x, frame.width);
    const int2 y = compute_extent(quad.center.y, quad.u.y, quad.v.y, quad.w.y, frame.height);
    return {u16(x.x), u16(y.x), u16(x.y), u16(y.y)};
}

__device__ inline int compute_area(Box box) {
    return (box.right - box.left) * (box.bottom - box.top);
}

__device__ inline bool exceeds_overlap(Box a, Box b, NmsThresholds thresholds) {
    const int width = min(int(a.right), int(b.right)) - max(int(a.left), int(b.left));
    const int height = min(int(a.bottom), int(b.bottom)) - max(int(a.top), int(b.top));
    if (width <= 0 || height <= 0) return false;
    const int intersection = width * height, area_a = compute_area(a), area_b = compute_area(b);
    return i64(100) * intersection >
           min(i64(thresholds.iou_percent) * (area_a - intersection + area_b),
               i64(thresholds.containment_percent) * min(area_a, area_b));
}

// The rounded weighted mean of the boxes that overlap boxes[index]. A box's weight is `vote_margin`
// minus its score deficit against that box; a higher-scoring box has weight 0.
__device__ inline Box compute_voted_box(const Box* boxes, const Image& image, int index,
                                        int vote_margin) {
    const Box kept = boxes[index];
    const int score = image.proposals[index].score;
    u64 left = 0, top = 0, right = 0, bottom = 0, total_weight = 0;
    for (int i = 0; i < image.proposal_count; ++i) {
        const Box box = boxes[i];
        if (!exceeds_overlap(kept, box, {VOTING_NMS})) continue;
        const u32 deficit = score - image.proposals[i].score;
        const u64 weight = deficit < vote_margin ? vote_margin - deficit : 0;
        left += weight * box.left, top += weight * box.top;
        right += weight * box.right, bottom += weight * box.bottom;
        total_weight += weight;
    }
    const auto divide = [=](u64 sum) { return u16((sum + total_weight / 2) / total_weight); };
    return {divide(left), divide(top), divide(right), divide(bottom)};
}
