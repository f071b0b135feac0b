// Enough of CUDA to run a kernel on the CPU: each thread of a block is a coroutine that yields at a barrier.
// It includes no header of C++, since reading those would take longer than compiling a kernel.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

extern "C" double sqrt(double), fabs(double), fma(double, double, double), rint(double), floor(double);
extern "C" double exp(double), log(double), fmin(double, double), fmax(double, double);

static bool isnan(double value) { return __builtin_isnan(value); }
static bool isinf(double value) { return __builtin_isinf(value); }
static bool isfinite(double value) { return __builtin_isfinite(value); }
template <typename T> static T min(T a, T b) { return b < a ? b : a; }
template <typename T> static T max(T a, T b) { return a < b ? b : a; }
template <typename T, typename S> static void atomicAdd(T* target, S value) { *target += value; }
template <typename T> static void atomicMax(T* target, T value) { *target = max(*target, value); }

// The odd size keeps the tops of the stacks from competing for one set of the cache.
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = (1 << 15) + 320;
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static bool finished[MOST_THREADS];
static unsigned unfinished;
static void (*body)();

// A Place is where a coroutine goes on. Changing places is most of the emulator's time, and swapcontext makes
// a system call for it. On x86-64 it is enough to push the saved registers and change stacks.
#ifdef __x86_64__
typedef void** Place;

__attribute__((naked, noipa, no_sanitize_address)) static void change(Place* from, Place* to) {
    asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
}

static void prepare(Place* place, char* stack, void (*start)()) {
    *place = (void**)(stack + STACK_BYTES) - 8;
    (*place)[6] = (void*)start;  // the return address, above the registers
}
#else
#include <ucontext.h>
typedef ucontext_t Place;

static void change(Place* from, Place* to) { swapcontext(from, to); }

static void prepare(Place* place, char* stack, void (*start)()) {
    getcontext(place);
    place->uc_stack = {stack, 0, STACK_BYTES};
    makecontext(place, start, 0);
}
#endif

static Place launcher, places[MOST_THREADS];
alignas(16) static char stacks[MOST_THREADS][STACK_BYTES];

// The threads take turns, and the last to finish goes back to the launch.
static void yield() {
    const unsigned from = threadIdx.x;
    do threadIdx.x = threadIdx.x + 1 < blockDim.x ? threadIdx.x + 1 : 0;
    while (unfinished && finished[threadIdx.x]);
    if (unfinished && threadIdx.x == from) return;
    change(&places[from], unfinished ? &places[threadIdx.x] : &launcher);
}

struct Barrier {
    unsigned waiting, generation;
    void wait(unsigned count) {
        const unsigned entered = generation;
        if (++waiting == count) waiting = 0, generation++;
        while (generation == entered) yield();
    }
};
static Barrier block_barrier, warp_barriers[32];

static void __syncthreads() { block_barrier.wait(blockDim.x); }

static void __syncwarp() { warp_barriers[threadIdx.x / 32].wait(32); }

static double __shfl_sync(unsigned, double value, int lane) {
    static double slots[2][MOST_THREADS];
    Barrier& warp = warp_barriers[threadIdx.x / 32];
    double* slot = slots[warp.generation % 2];
    slot[threadIdx.x] = value;
    warp.wait(32);
    return slot[threadIdx.x / 32 * 32 + lane];
}

// A coroutine serves its thread in every block of every launch.
static void serve() {
    for (;;) {
        body();
        finished[threadIdx.x] = true, unfinished--;
        yield();
    }
}

// Each argument is in the first bytes of a word.
template <typename... Types>
static void call(void (*kernel)(Types...), const long long* words) {
    struct InOrder {
        InOrder(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
    };
    InOrder{kernel, *(const Types*)words++...};
}

template <auto kernel>
static void run_grid(unsigned blocks, unsigned threads, const long long* words) {
    static const long long* arguments;
    static unsigned started;
    arguments = words;
    body = [] { call(kernel, arguments); };
    for (; started < threads; started++) prepare(&places[started], stacks[started], serve);
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned t = 0; t < threads; t++) finished[t] = false;
        unfinished = threads, threadIdx.x = 0;
        change(&launcher, &places[0]);
    }
}
