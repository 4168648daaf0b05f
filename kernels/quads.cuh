// Applying a network's outputs to a quadrilateral.
#pragma once

#include "batch.cuh"

// `deltas` holds four pairs (a, b). Add a·u + b·v to the center, to u and to v, and set the taper
// to a·u + b·v. The center is clamped to the frame, and each vector to the frame's width and
// height.
__device__ inline QuadParams apply_deltas(const QuadParams& quad, const int* deltas,
                                          const GrayImage& frame) {
    const i64 width = frame.width << QUAD_FRACTION_BITS,
              height = frame.height << QUAD_FRACTION_BITS;
    const auto add_delta = [&](int2 point, const int* pair, int min_sign) {
        const i64 a = clamp(pair[0], -MAX_DELTA, MAX_DELTA);
        const i64 b = clamp(pair[1], -MAX_DELTA, MAX_DELTA);
        constexpr int HALF = 1 << (DELTA_FRACTION_BITS - 1);
        const i64 x = point.x + ((a * quad.u.x + b * quad.v.x + HALF) >> DELTA_FRACTION_BITS);
        const i64 y = point.y + ((a * quad.u.y + b * quad.v.y + HALF) >> DELTA_FRACTION_BITS);
        return int2{int(clamp(x, min_sign * width, width)),
                    int(clamp(y, min_sign * height, height))};
    };
    return {add_delta(quad.center, deltas, 0), add_delta(quad.u, deltas + 2, -1),
            add_delta(quad.v, deltas + 4, -1), add_delta({0, 0}, deltas + 6, -1)};
}

// Rotate `quad` by 180° if `flip_logit` outweighs the prior that plates are upright.
__device__ inline QuadParams flip_if_inverted(const QuadParams& quad, int flip_logit) {
    const auto [center, u, v, w] = quad;
    const int upright_sign = abs(u.x) <= abs(u.y) ? 0 : u.x > 0 ? 1 : -1;
    if (flip_logit <= upright_sign * UPRIGHT_PRIOR_LOGIT) return quad;
    return {center, {-u.x, -u.y}, {-v.x, -v.y}, w};
}

// The quadrilateral of the corners that a `Plate` reports, which are rounded to 0.1 px. Reading a
// plate in the pipeline then gives the same logits as reading it later from a saved record.
__device__ inline QuadParams round_to_reported_corners(const QuadParams& quad) {
    constexpr int ONE = 1 << QUAD_FRACTION_BITS;
    const auto round_to_tenths = [](int value) {  // ties to even, like Python's round()
        const int scaled = 10 * value;
        return (scaled + ONE / 2 - 1 + (scaled >> QUAD_FRACTION_BITS & 1)) >> QUAD_FRACTION_BITS;
    };
    const auto average = [](i64 sum) {  // of four values in tenths, to 1/256 px, toward zero
        return int(sum * ONE / 40);
    };
    const auto round_axis = [&](int c, int u, int v, int w) {
        const int top_left = round_to_tenths(c - u - v + w),
                  top_right = round_to_tenths(c + u - v - w);
        const int bottom_right = round_to_tenths(c + u + v + w),
                  bottom_left = round_to_tenths(c - u + v - w);
        return int3{average(top_left + top_right + bottom_right + bottom_left),
                    average(top_right + bottom_right - top_left - bottom_left),
                    average(bottom_right + bottom_left - top_left - top_right)};
    };
    const auto [center, u, v, w] = quad;
    const int3 x = round_axis(center.x, u.x, v.x, w.x), y = round_axis(center.y, u.y, v.y, w.y);
    return {{x.x, y.x}, {x.y, y.y}, {x.z, y.z}};  // sampling ignores the taper
}
