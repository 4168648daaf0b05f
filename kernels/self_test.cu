// run_self_test: one warp executes the instructions whose behavior no emulator can confirm.
#include "arithmetic.cuh"

// In pinned host memory, so this also tests that kernels can access that.
struct SelfTest {
    u32 a[16][12], b[8][12];          // uint8 and int8, with k = 48 along each row
    int product[16][8];               // a × bᵀ, computed with both mma shapes
    u32 dot_products[WARP_SIZE];      // dp2a.lo and dp2a.hi of the first words of a
    int magnitude_errors[WARP_SIZE];  // counted over every gradient, up to symmetry
};

extern "C" __global__ void __launch_bounds__(WARP_SIZE) run_self_test(SelfTest* test) {
    const int lane = threadIdx.x, g = lane / 4, t = lane % 4;
    const u32 *upper = test->a[g] + t, *lower = test->a[g + 8] + t, *b = test->b[g] + t;

    int c[4] = {};
    mma(c, upper[0], lower[0], upper[4], lower[4], b[0], b[4]);
    mma(c, upper[8], lower[8], b[8]);
    for (int i = 0; i < 4; ++i) test->product[g + i / 2 * 8][2 * t + i % 2] = c[i];

    constexpr u32 WEIGHTS = 256 | 3 << 16;
    test->dot_products[lane] = dp2a_lo(WEIGHTS, *upper, 0u) + 5 * dp2a_hi(WEIGHTS, *upper, 0u);

    int error_count = 0;
    for (int dx = lane; dx < 256; dx += WARP_SIZE) {
        for (int dy = 0; dy <= dx; ++dy) {
            const int root = compute_magnitude(dx, dy), square = dx * dx + dy * dy;
            error_count += root * root > square || (root + 1) * (root + 1) <= square;
        }
    }
    test->magnitude_errors[lane] = error_count;
}
