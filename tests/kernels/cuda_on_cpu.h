// Enough of CUDA to run a kernel on the CPU: each thread of a block is a coroutine that yields at a barrier.
#include <ucontext.h>

#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static ucontext_t scheduler, contexts[1024];
static bool finished[1024];
static std::function<void()> body;

struct Barrier {
    unsigned waiting, generation;
    void wait(unsigned count) {
        const unsigned entered = generation;
        if (++waiting == count) waiting = 0, generation++;
        while (generation == entered) swapcontext(&contexts[threadIdx.x], &scheduler);
    }
};
static Barrier block_barrier, warp_barriers[32];

static void __syncthreads() { block_barrier.wait(blockDim.x); }

static void __syncwarp() { warp_barriers[threadIdx.x / 32].wait(32); }

static void atomicAdd(double* target, double value) { *target += value; }

static double __shfl_sync(unsigned, double value, int lane) {
    static double slots[2][1024];
    Barrier& warp = warp_barriers[threadIdx.x / 32];
    double* slot = slots[warp.generation % 2];
    slot[threadIdx.x] = value;
    warp.wait(32);
    return slot[threadIdx.x / 32 * 32 + lane];
}

static void run_thread() {
    body();
    finished[threadIdx.x] = true;
}

template <typename... Types, size_t... I>
static void call(void (*kernel)(Types...), long long* arguments, std::index_sequence<I...>) {
    kernel((Types)arguments[I]...);
}

template <typename... Types>
static void run_grid(void (*kernel)(Types...), unsigned blocks, unsigned threads, long long* arguments) {
    constexpr size_t STACK = 1 << 15;
    std::vector<char> stacks(threads * STACK);
    body = [&] { call(kernel, arguments, std::index_sequence_for<Types...>()); };
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned t = 0; t < threads; t++) {
            getcontext(&contexts[t]);
            contexts[t].uc_stack = {&stacks[t * STACK], 0, STACK};
            contexts[t].uc_link = &scheduler;
            makecontext(&contexts[t], run_thread, 0);
            finished[t] = false;
        }
        for (bool running = true; running;) {
            running = false;
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
                if (finished[threadIdx.x]) continue;
                running = true;
                swapcontext(&scheduler, &contexts[threadIdx.x]);
            }
        }
    }
}
