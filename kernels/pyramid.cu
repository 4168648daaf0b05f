// build_octaves: each frame in gray, and its successive 2× downsamplings. No other pyramid level is
// stored.
//
// A thread owns an 8 × 8 tile of `first_octave`, and downsamples it three times in registers, so
// the kernel is launched with first_octave = 0, 3, 6 and 9. The first launch also converts the
// input frame to octave 0. Traffic: 1 or 3 bytes read and 4/3 written per pixel.
#include "frame.cuh"

// Row y of a square tile of `image`. Row is an integer type with one byte per pixel of the row.
template <class Row>
__device__ Row& get_tile_row(const GrayImage& image, int2 tile, int y) {
    u8* row = image.pixels + (tile.y * int(sizeof(Row)) + y) * image.pitch;
    return reinterpret_cast<Row*>(row)[tile.x];
}

// The four rounded 2 × 2 means of two rows of eight pixels.
__device__ inline u32 average_2x2(u64 top, u64 bottom) {
    constexpr u32 WEIGHTS = 64 | 64 << 16;
    u32 pixels[4];  // times 256
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const u32 upper = top >> 32 * i, lower = bottom >> 32 * i;
        pixels[2 * i] = dp2a_lo(WEIGHTS, upper, dp2a_lo(WEIGHTS, lower, 128u));
        pixels[2 * i + 1] = dp2a_hi(WEIGHTS, upper, dp2a_hi(WEIGHTS, lower, 128u));
    }
    return gather_bytes<1>(pixels);
}

// Downsample a tile into octaves[0], that into octaves[1], and so on, at most `octave_count` times.
template <class Row, class... NarrowerRows>
__device__ void downsample_tile(const u64* rows, int2 tile, const GrayImage* octaves,
                                int octave_count) {
    if (octave_count < 1) return;
    const GrayImage octave = *octaves;
    u64 downsampled[sizeof(Row)];
#pragma unroll
    for (int y = 0; y < sizeof(Row); ++y)
        get_tile_row<Row>(octave, tile, y) = downsampled[y] =
            average_2x2(rows[2 * y], rows[2 * y + 1]);
    if constexpr (sizeof...(NarrowerRows) > 0)
        downsample_tile<NarrowerRows...>(downsampled, tile, octaves + 1, octave_count - 1);
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS)
    build_octaves(const Batch* __restrict__ batch, int first_octave) {
    const int blocks_per_image = max(int(gridDim.x) / batch->image_count, 1);
    for (int item = blockIdx.x; item < batch->image_count * blocks_per_image; item += gridDim.x) {
        const Image& image = batch->images[item / blocks_per_image];
        if (first_octave >= image.octave_count) continue;
        const GrayImage source = image.octaves[first_octave];
        const int tiles_per_row = ceil_div(source.width, 8);
        const int tile_count = tiles_per_row * ceil_div(source.height, 8);

        const int first_tile = item % blocks_per_image * TILE_THREADS + threadIdx.x;
        for (int i = first_tile; i < tile_count; i += blocks_per_image * TILE_THREADS) {
            const int2 tile = {i % tiles_per_row, i / tiles_per_row};
            u64 rows[8];
            if (first_octave == 0) {
                load_frame_tile(image.frame, source, tile, rows);
#pragma unroll
                for (int y = 0; y < 8; ++y) get_tile_row<u64>(source, tile, y) = rows[y];
            } else {
#pragma unroll
                for (int y = 0; y < 8; ++y) rows[y] = get_tile_row<u64>(source, tile, y);
            }
            downsample_tile<u32, u16, u8>(rows, tile, &image.octaves[first_octave + 1],
                                          image.octave_count - first_octave - 1);
        }
    }
}
