// Scale, factor and invert one Q x Q Gram matrix in each block, and measure its condition.
//
// The matrix stays in the registers of DOWN x ACROSS threads, and each step shares only its pivot column.
// Schur complements shrink in the lower triangle. The inverse factor grows above them, and the inverse of
// the whole matrix in the corner that they have left. The launcher defines Q, DOWN and ACROSS.

typedef long long Index;

constexpr int THREADS = DOWN * ACROSS, TALL = (Q + DOWN - 1) / DOWN, WIDE = (Q + ACROSS - 1) / ACROSS;

// Visit this thread's entries: row i and column l of the matrix, held in `entry`.
#define EACH_ENTRY(...)                                                           \
    _Pragma("unroll") for (int a = 0; a < TALL; a++)                              \
    _Pragma("unroll") for (int b = 0; b < WIDE; b++) {                            \
        const int i = a * DOWN + thread / ACROSS, l = b * ACROSS + thread % ACROSS; \
        double& entry = entries[a][b];                                            \
        if (i < Q && l < Q) { __VA_ARGS__; }                                      \
    }

extern "C" __global__ void __launch_bounds__(THREADS) factor(
    const double* gram, Index gram_problem, Index gram_row, Index gram_column, double* out, double* condition) {
    __shared__ double scale[Q], reciprocals[Q], columns[2][Q], lengths[Q];
    double entries[TALL][WIDE] = {};
    const int thread = threadIdx.x;
    gram += blockIdx.x * gram_problem;
    out += Index(blockIdx.x) * Q * Q;

    for (int i = thread; i < Q; i += THREADS) scale[i] = 1.0 / sqrt(gram[i * (gram_row + gram_column)]);
    __syncthreads();
    EACH_ENTRY(if (i >= l) entry = gram[i * gram_row + l * gram_column] * scale[i] * scale[l])

    for (int j = 0; j < Q; j++) {
        double* column = columns[j & 1];
        EACH_ENTRY(if (l == j) {
            column[i] = i == j ? 1.0 : entry;
            if (i == j) reciprocals[j] = 1.0 / entry;
        })
        __syncthreads();
        const double reciprocal = reciprocals[j];
        EACH_ENTRY(
            const double term = column[l] * reciprocal * column[i];
            if (l > j && (i <= j || i >= l)) entry -= term;
            if (l <= i && i <= j) entry = i == j ? term : entry + term)
    }

    EACH_ENTRY(if (l <= i) out[i * Q + l] = out[l * Q + i] = entry)
    __syncthreads();
    for (int i = thread; i < Q; i += THREADS) {
        double squares = 0.0;
        for (int l = 0; l < Q; l++) squares += out[l * Q + i] * out[l * Q + i];
        lengths[i] = reciprocals[i] > 0.0 ? squares : sqrt(-1.0);
    }
    __syncthreads();
    EACH_ENTRY(out[i * Q + l] = i > l ? 0.0 : (i == l ? 1.0 : entry) * sqrt(reciprocals[l]) * scale[i])
    if (thread == 0) {
        double largest = 0.0;
        for (int i = 0; i < Q; i++)
            if (lengths[i] > largest || lengths[i] != lengths[i]) largest = lengths[i];  // NaN wins
        condition[blockIdx.x] = sqrt(largest);
    }
}
