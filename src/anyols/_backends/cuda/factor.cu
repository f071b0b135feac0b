// Scale, factor and invert one Q x Q Gram matrix in each block, and measure the growth of rounding.
//
// The output is the workspace: Schur complements shrink in its lower triangle while the inverse factor
// grows above. The launcher defines Q.

typedef long long Index;

extern "C" __global__ void factor(
    const double* gram, Index gram_problem, Index gram_row, Index gram_column, double* out, double* growth) {
    __shared__ double scale[Q], root[Q], lengths[Q];
    const int thread = threadIdx.x, threads = blockDim.x;
    gram += blockIdx.x * gram_problem;
    out += Index(blockIdx.x) * Q * Q;

    for (int i = thread; i < Q; i += threads) scale[i] = 1.0 / sqrt(gram[i * (gram_row + gram_column)]);
    __syncthreads();
    for (int e = thread; e < Q * Q; e += threads) {
        const int i = e / Q, l = e % Q;
        out[e] = i < l ? 0.0 : gram[i * gram_row + l * gram_column] * scale[i] * scale[l];
    }

    // Step j reads column j and writes only the columns after it.
    for (int j = 0; j < Q; j++) {
        __syncthreads();
        const double reciprocal = 1.0 / out[j * Q + j];
        if (thread == 0) root[j] = sqrt(reciprocal);
        for (int e = thread; e < Q * Q; e += threads) {
            const int i = e / Q, l = e % Q;
            if (l > j && (i <= j || i >= l)) out[e] -= out[l * Q + j] * reciprocal * (i == j ? 1.0 : out[i * Q + j]);
        }
    }
    __syncthreads();
    for (int e = thread; e < Q * Q; e += threads) {
        const int i = e / Q, l = e % Q;
        out[e] = i > l ? 0.0 : (i == l ? 1.0 : out[e]) * root[l];
    }
    __syncthreads();

    for (int i = thread; i < Q; i += threads) {
        double squares = 0.0;
        for (int l = 0; l < Q; l++) {
            double inverse = 0.0;
            for (int j = i > l ? i : l; j < Q; j++) inverse += out[i * Q + j] * out[l * Q + j];
            squares += inverse * inverse;
        }
        lengths[i] = squares;
    }
    __syncthreads();
    for (int e = thread; e < Q * Q; e += threads) out[e] *= scale[e / Q];
    if (thread == 0) {
        double largest = 0.0;
        for (int i = 0; i < Q; i++)
            if (lengths[i] > largest || lengths[i] != lengths[i]) largest = lengths[i];  // NaN wins
        growth[blockIdx.x] = sqrt(largest);
    }
}
