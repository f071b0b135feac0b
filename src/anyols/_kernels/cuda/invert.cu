// Invert Q x Q upper triangles by back substitution, with a warp for each column. The launcher defines Q.

typedef long long Index;

constexpr int SLOTS = (Q + 31) / 32;

extern "C" __global__ void invert(
    const double* upper, Index upper_problem, Index upper_row, Index upper_column, Index problems, double* out) {
    const Index warp = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / 32, problem = warp / Q;
    const int lane = threadIdx.x & 31, column = warp % Q;
    if (problem >= problems) return;
    upper += problem * upper_problem;

    double x[SLOTS], diagonal[SLOTS];
    #pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
        const int i = 32 * slot + lane;
        x[slot] = i == column;
        diagonal[slot] = i <= column ? upper[i * (upper_row + upper_column)] : 1.0;
    }
    #pragma unroll
    for (int last = SLOTS - 1; last >= 0; last--) {
        for (int j = column < 32 * last + 31 ? column : 32 * last + 31; j >= 32 * last; j--) {
            if (lane == (j & 31)) x[last] /= diagonal[last];
            const double solved = __shfl_sync(~0u, x[last], j & 31);
            #pragma unroll
            for (int slot = 0; slot <= last; slot++)
                if (32 * slot + lane < j) x[slot] -= upper[(32 * slot + lane) * upper_row + j * upper_column] * solved;
        }
    }
    #pragma unroll
    for (int slot = 0; slot < SLOTS; slot++)
        if (32 * slot + lane < Q) out[(problem * Q + 32 * slot + lane) * Q + column] = x[slot];
}
