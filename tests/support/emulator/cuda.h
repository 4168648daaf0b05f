// The subset of CUDA that runs the kernels on the CPU, with one fiber per thread. For tests only.
//
// The schedule is the most adversarial that CUDA allows: a warp runs alone until a barrier, and a
// lane until a warp-wide instruction, in ascending or in reverse order. Shared memory starts with
// garbage, and divergence at a barrier or a shuffle is an error.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __host__
#define __device__
#define __global__
#define __launch_bounds__(...)
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static  // ASan does not instrument variables in a named section
#else
#define __shared__ static __attribute__((section("shared_memory")))
#endif
extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));

struct alignas(8) int2 {
    int x, y;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct int3 {
    int x, y, z;
};
struct alignas(16) int4 {
    int x, y, z, w;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

// Executed instructions, summed over threads, if COUNTING is set: compiler.py's COUNTERS.
enum Counter { MMA_COUNT, APPROXIMATE_ROOTS, IEEE_ROOTS, DOT_PRODUCTS, BYTE_LOADS, LOADED_BYTES, COUNTERS };
extern "C" {
__attribute__((visibility("default"))) long long counts[COUNTERS];
}
inline void count_event(Counter counter, int amount = 1) {
    if (COUNTING) counts[counter] += amount;
}

namespace emulator {

enum Wait { EXIT, BARRIER, SHUFFLE, MMA };
constexpr int STACK_BYTES = 1 << 16;

struct Thread {
    void* context[5];
    bool started;
    Wait wait;
    int line;  // the source line at which it waits
    alignas(16) char stack[STACK_BYTES];
};

static Thread threads[1024];
static void* scheduler[5];
static void (*body)();
static unsigned shuffle_inputs[32], shuffle_outputs[32];
static struct {
    int *c[4], m, k;
    unsigned a[4], b[2];
} operands[32];

#define CONTEXT_SWITCH __attribute__((noipa, no_sanitize("address")))

CONTEXT_SWITCH static void jump(void** context) { __builtin_longjmp(context, 1); }

CONTEXT_SWITCH static void wait(Wait reason, int line) {
    Thread& thread = threads[threadIdx.x];
    thread.wait = reason, thread.line = line;
    if (!__builtin_setjmp(thread.context)) jump(scheduler);
}

CONTEXT_SWITCH static void start(Thread& thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {thread.stack, 0, STACK_BYTES};
    makecontext(
        &context,
        [] {
            for (;;) body(), wait(EXIT, 0);
        },
        0);
    thread.started = true;
    setcontext(&context);
}

CONTEXT_SWITCH static void resume(int index) {
    threadIdx.x = index;
    if (__builtin_setjmp(scheduler)) return;
    if (threads[index].started) jump(threads[index].context);
    start(threads[index]);
}

// The layout is the PTX manual's. Only a GPU can confirm it: see kernels/self_test.cu.
static void multiply() {
    count_event(MMA_COUNT, 32);
    short a[16][32] = {}, b[8][32] = {};
    const int halves = operands[0].m / 8, steps = operands[0].k / 16;
    for (int lane = 0; lane < 32; ++lane)
        for (int step = 0; step < steps; ++step)
            for (int byte = 0; byte < 4; ++byte) {
                const int g = lane / 4, k = 16 * step + lane % 4 * 4 + byte;
                b[g][k] = (signed char)(operands[lane].b[step] >> 8 * byte);
                for (int half = 0; half < halves; ++half)
                    a[g + 8 * half][k] = operands[lane].a[2 * step + half] >> 8 * byte & 255;
            }
    for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 2 * halves; ++i) {
            const short *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
            int sum = 0;
            for (int k = 0; k < 32; ++k) sum += row[k] * column[k];
            *operands[lane].c[i] += sum;
        }
}

// Whether every `step`th thread of the range waits at the same instruction.
static bool is_converged(int first, int count, int step) {
    for (int i = first; i < first + count; i += step)
        if (threads[i].wait != threads[first].wait || threads[i].line != threads[first].line)
            return false;
    return true;
}

static const char* run_block(int size, bool reverse_order) {
    for (char* byte = __start_shared_memory; byte < __stop_shared_memory; ++byte) *byte = 0xA7;
    do {
        for (int warp = 0; warp < size; warp += 32) {
            const int first = reverse_order ? size - 32 - warp : warp;
            do {
                for (int lane = 0; lane < 32; ++lane)
                    resume(first + (reverse_order ? 31 - lane : lane));
                if (!is_converged(first, 32, 1)) return "the lanes of a warp have diverged";
                if (threads[first].wait == MMA) multiply();
                memcpy(shuffle_outputs, shuffle_inputs, sizeof shuffle_inputs);
            } while (threads[first].wait > BARRIER);
        }
        if (!is_converged(0, size, 32)) return "the warps of a block have diverged";
    } while (threads[0].wait == BARRIER);
    return nullptr;
}

struct Launch {
    int grid, size, reverse_order, count;
    void** arguments;
    const int* bytes;
};

// Returns an error message, or null.
template <class... Parameters, size_t... I>
const char* run(void (*kernel)(Parameters...), const Launch& launch, std::index_sequence<I...>) {
    if (launch.count != sizeof...(I) || ((launch.bytes[I] != sizeof(Parameters)) || ...))
        return "the arguments do not match the kernel's parameters";
    static void (*function)(Parameters...);
    static void** arguments;
    function = kernel, arguments = launch.arguments;
    body = [] { function(*static_cast<Parameters*>(arguments[I])...); };
    gridDim.x = launch.grid;
    for (int block = 0; block < launch.grid; ++block) {
        blockIdx.x = launch.reverse_order ? launch.grid - 1 - block : block;
        if (const char* error = run_block(launch.size, launch.reverse_order)) {
            for (Thread& thread : threads) thread.started = false;
            return error;
        }
    }
    return nullptr;
}

template <class... Parameters>
const char* run(void (*kernel)(Parameters...), const Launch& launch) {
    return run(kernel, launch, std::index_sequence_for<Parameters...>());
}

static int lane() { return threadIdx.x % 32; }

// Publish `value` to the warp, and return the values of all lanes.
static const unsigned* exchange(unsigned mask, unsigned value, int line) {
    if (mask != ~0u) abort();
    shuffle_inputs[lane()] = value;
    wait(SHUFFLE, line);
    return shuffle_outputs;
}

template <class To, class From>
To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace emulator

#define EXPORT(kernel)                                                             \
    extern "C" __attribute__((visibility("default"))) const char* launch_##kernel( \
        const emulator::Launch* launch) {                                          \
        return emulator::run(kernel, *launch);                                     \
    }

// Barriers, shuffles and votes.
#define CALL_SITE int line = __builtin_LINE()
inline void __syncthreads(CALL_SITE) { emulator::wait(emulator::BARRIER, line); }
inline void __syncwarp(CALL_SITE) { emulator::exchange(~0u, 0, line); }
template <class T>
T __shfl_sync(unsigned mask, T value, int from, CALL_SITE) {
    return emulator::exchange(mask, value, line)[from % 32];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, CALL_SITE) {
    return __shfl_sync(mask, value, emulator::lane() ^ bits, line);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int step, CALL_SITE) {
    return __shfl_sync(mask, value, emulator::lane() - (emulator::lane() < step ? 0 : step), line);
}
inline unsigned __ballot_sync(unsigned mask, bool vote, CALL_SITE) {
    const unsigned* votes = emulator::exchange(mask, vote, line);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
    return ballot;
}
inline bool __any_sync(unsigned mask, bool vote, CALL_SITE) { return __ballot_sync(mask, vote, line); }

// Memory and arithmetic. Both arguments of min and max must have the same type.
template <class T>
T __ldg(const T* address) {
    count_event(LOADED_BYTES, sizeof(T)), count_event(BYTE_LOADS, sizeof(T) == 1);
    return *address;
}
template <class T>
T atomicAdd(T* address, T value) {
    return std::exchange(*address, *address + value);
}
template <class T>
T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __float_as_uint(float x) { return emulator::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bit_cast<float>(x); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float x) { return count_event(IEEE_ROOTS), sqrtf(x); }
inline float __fadd_rz(float a, float b) {  // a double has 29 more bits
    return emulator::bit_cast<double>(emulator::bit_cast<long long>(double(a) + b) >> 29 << 29);
}
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __double2int_rn(double x) { return lrint(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    if (selector & 0x8888) abort();  // a selector that is out of range
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    const auto byte = [&](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255); };
    return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

// The emulation of kernels/ptx.cuh.
#define PTX_CUH
inline void mma_m8n8k16(int& c0, int& c1, unsigned a0, unsigned b0, CALL_SITE) {
    emulator::operands[emulator::lane()] = {{&c0, &c1}, 8, 16, {a0}, {b0}};
    emulator::wait(emulator::MMA, line);
}
inline void mma_m16n8k16(int (&c)[4], unsigned a0, unsigned a1, unsigned b0, CALL_SITE) {
    emulator::operands[emulator::lane()] = {{c, c + 1, c + 2, c + 3}, 16, 16, {a0, a1}, {b0}};
    emulator::wait(emulator::MMA, line);
}
inline void mma_m16n8k32(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                         unsigned b0, unsigned b1, CALL_SITE) {
    emulator::operands[emulator::lane()] = {
        {c, c + 1, c + 2, c + 3}, 16, 32, {a0, a1, a2, a3}, {b0, b1}};
    emulator::wait(emulator::MMA, line);
}
inline unsigned dp2a_lo(unsigned halves, unsigned bytes, unsigned sum) {
    count_event(DOT_PRODUCTS);
    return sum + (halves & 0xFFFF) * (bytes & 255) + (halves >> 16) * (bytes >> 8 & 255);
}
inline unsigned dp2a_hi(unsigned halves, unsigned bytes, unsigned sum) {
    return dp2a_lo(halves, bytes >> 16, sum);
}
inline float fma_saturated(float a, float b, float c) {
    return min(max(fmaf(a, b, c), 0.0f), 1.0f);
}
inline float sqrt_approx(float x) {  // with an error of ±4 ulp
    count_event(APPROXIMATE_ROOTS);
    return x ? __uint_as_float(__float_as_uint(sqrtf(x)) + (threadIdx.x % 2 ? 4 : -4)) : 0;
}
