// sample_patch: a block of THREADS threads rectifies one quadrilateral into a patch in shared
// memory.
#pragma once

#include "batch.cuh"

// The pixel at (x, y), in 1/4096 px, as OpenCV's fixed-point remap gives it with BORDER_REPLICATE.
__device__ inline int sample_bilinear(const GrayImage& image, int x, int y) {
    constexpr int ONE = 1 << SAMPLE_FRACTION_BITS;
    x = clamp(x >> (POSITION_FRACTION_BITS - SAMPLE_FRACTION_BITS), 0, (image.width - 1) * ONE);
    y = clamp(y >> (POSITION_FRACTION_BITS - SAMPLE_FRACTION_BITS), 0, (image.height - 1) * ONE);
    const u8* above =
        image.pixels + ((y >> SAMPLE_FRACTION_BITS) * image.pitch + (x >> SAMPLE_FRACTION_BITS));
    const u8* below = above + image.pitch;
    const int fraction_x = x & (ONE - 1), fraction_y = y & (ONE - 1);
    const int top = __ldg(above) * (ONE - fraction_x) + __ldg(above + 1) * fraction_x;
    const int bottom = __ldg(below) * (ONE - fraction_x) + __ldg(below + 1) * fraction_x;
    return (top * (ONE - fraction_y) + bottom * fraction_y + ONE * ONE / 2) >>
           2 * SAMPLE_FRACTION_BITS;
}

// Fill a patch that is WIDTH px wide plus a 1 px border. `quad`, without its taper, maps to the
// central `plate_size` px. The source is the octave in which samples are 0.75 to 1.5 px apart.
template <int THREADS, int WIDTH, int ROW_COUNT, int PITCH>
__device__ void sample_patch(u8 (&patch)[ROW_COUNT][PITCH], const Image& image,
                             const QuadParams& quad, int2 plate_size) {
    const auto compute_step = [](int half_side, int pixel_count) {  // in 1/4096 px
        constexpr int SHIFT = RECIPROCAL_BITS + QUAD_FRACTION_BITS - POSITION_FRACTION_BITS - 1;
        return (i64(half_side) * ((1 << RECIPROCAL_BITS) / pixel_count)) >> SHIFT;
    };
    const i64 ux = compute_step(quad.u.x, plate_size.x), uy = compute_step(quad.u.y, plate_size.x);
    const i64 vx = compute_step(quad.v.x, plate_size.y), vy = compute_step(quad.v.y, plate_size.y);
    const i64 spacing = max(llabs(ux), llabs(uy)) + max(llabs(vx), llabs(vy));
    int octave = 0;
    while (octave + 1 < image.octave_count && spacing >= 3 << (POSITION_FRACTION_BITS + octave))
        ++octave;
    const GrayImage source = image.octaves[octave];

    struct AffineRow {  // one source coordinate as a function of the patch's column and row
        int origin, per_column, per_row;
    };
    const auto make_affine_row = [octave](i64 center, i64 u, i64 v) {
        const int per_column = clamp<i64>(u >> octave, -MAX_SAMPLE_STEP, MAX_SAMPLE_STEP);
        const int per_row = clamp<i64>(v >> octave, -MAX_SAMPLE_STEP, MAX_SAMPLE_STEP);
        const int half_extent = ((WIDTH + 1) * per_column + (ROW_COUNT - 1) * per_row) >> 1;
        // Round to the nearest 1/32 px, and measure from the center of the first pixel.
        constexpr int ROUNDING = (1 << (POSITION_FRACTION_BITS - SAMPLE_FRACTION_BITS - 1)) -
                                 (1 << (POSITION_FRACTION_BITS - 1));
        const int octave_center =
            center * (1 << (POSITION_FRACTION_BITS - QUAD_FRACTION_BITS)) >> octave;
        return AffineRow{octave_center - half_extent + ROUNDING, per_column, per_row};
    };
    const AffineRow x = make_affine_row(quad.center.x, ux, vx);
    const AffineRow y = make_affine_row(quad.center.y, uy, vy);

    constexpr int ROWS_PER_PASS = THREADS / (WIDTH + 2);
    const int column = threadIdx.x % (WIDTH + 2), first_row = threadIdx.x / (WIDTH + 2);
    if (first_row >= ROWS_PER_PASS) return;
#pragma unroll 6
    for (int row = first_row; row < ROW_COUNT; row += ROWS_PER_PASS)
        patch[row][column] =
            sample_bilinear(source, x.origin + column * x.per_column + row * x.per_row,
                            y.origin + column * y.per_column + row * y.per_row);
}
