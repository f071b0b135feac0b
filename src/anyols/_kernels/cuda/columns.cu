// Weighted products of each of many shifted columns with the Q columns of Z, and with itself, in float64.
//
// A thread takes one column, and its block shares tiles of Z. Block number `part * groups + group` takes every
// `parts`-th tile, and writes out[part, :, its columns]. The launcher defines GType, Q and WEIGHTED.

typedef long long Index;

constexpr int THREADS = 128, ROWS = 32, AHEAD = 8;

extern "C" __global__ void __launch_bounds__(THREADS) columns(
    const GType* G, Index g_row, Index g_column, const double* shift,
    const double* Z, Index z_row, Index z_column, const double* w, Index w_row,
    Index n, Index m, Index parts, double* out) {
    __shared__ double tile[ROWS][Q], weights[ROWS];
    const int thread = threadIdx.x;
    const Index groups = (m + THREADS - 1) / THREADS, part = blockIdx.x / groups;
    const Index wanted = blockIdx.x % groups * THREADS + thread, column = wanted < m ? wanted : m - 1;
    const double origin = shift[column];
    double sums[Q + 1] = {};
    G += column * g_column;

    for (Index first = part * ROWS; first < n; first += parts * ROWS) {
        const int rows = n - first < ROWS ? int(n - first) : ROWS;
        __syncthreads();
        if (thread < ROWS) weights[thread] = thread >= rows ? 0.0 : WEIGHTED ? w[(first + thread) * w_row] : 1.0;
        for (int e = thread; e < ROWS * Q; e += THREADS)
            tile[e / Q][e % Q] = e / Q < rows ? Z[(first + e / Q) * z_row + e % Q * z_column] : 0.0;
        __syncthreads();
        for (int row = 0; row < rows; row += AHEAD) {
            GType values[AHEAD];
            #pragma unroll
            for (int i = 0; i < AHEAD; i++) values[i] = G[(first + (row + i < rows ? row + i : row)) * g_row];
            #pragma unroll
            for (int i = 0; i < AHEAD; i++) {
                const double weight = weights[row + i];
                const double value = weight == 0.0 ? 0.0 : double(values[i]) - origin, weighted = value * weight;
                #pragma unroll
                for (int j = 0; j < Q; j++) sums[j] += weighted * tile[row + i][j];
                sums[Q] += weighted * value;
            }
        }
    }
    #pragma unroll
    for (int j = 0; j <= Q; j++)
        if (wanted < m) out[(part * (Q + 1) + j) * m + column] = sums[j];
}
