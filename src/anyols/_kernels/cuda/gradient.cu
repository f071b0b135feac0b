// The sums of splitting.py in one read of X. LANES neighbouring lanes share a row, and keep their own columns
// of the grid in registers.
//
// Block number `(problem * outcomes + outcome) * parts + part` writes a row of `out`: the exact products with
// [1, X], the rest of them, and the squares. `grid` has the fields of a Grid side by side, in a row for each
// outcome. The launcher defines XType, YType, P, LANES, AHEAD and WEIGHTED.

typedef long long Index;

constexpr int THREADS = 128, SLOTS = (P + LANES - 1) / LANES, GROUP = THREADS / LANES;

// The total over the lanes of the block that have the same columns, in a fixed order.
__device__ __forceinline__ void write_total(double value, double* target, bool wanted) {
    __shared__ double values[THREADS];
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x >= LANES || !wanted) return;
    for (int other = threadIdx.x + LANES; other < THREADS; other += LANES) value += values[other];
    *target = value;
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) gradient(
    const XType* X, Index x_problem, Index x_row, Index x_column,
    const YType* y, Index y_problem, Index y_row, Index y_column,
    const double* w, Index w_problem, Index w_row,
    const double* grid, Index n, Index outcomes, Index parts, double* out) {
    const int lane = threadIdx.x & 31, across = lane % LANES;
    const Index job = blockIdx.x / parts, problem = job / outcomes;
    X += problem * x_problem + across * x_column;
    y += problem * y_problem + job % outcomes * y_column;
    w += problem * w_problem;
    grid += job * (3 * P + 6);

    double scale[SLOTS], shift[SLOTS], slope[SLOTS], whole_slope[SLOTS];
    #pragma unroll
    for (int s = 0; s < SLOTS; s++) {
        const int c = s * LANES + across;
        scale[s] = c < P ? grid[c] : 0.0;
        shift[s] = c < P ? grid[P + c] : 0.0;
        slope[s] = c < P ? grid[2 * P + c] : 0.0;
        whole_slope[s] = rint(slope[s]);
    }
    grid += 3 * P;
    const double y_scale = grid[0], y_shift = grid[1], constant = grid[2], constant_rest = grid[3];
    const double residual_scale = grid[4], weight_scale = grid[5];

    double exact_sums[SLOTS + 1] = {}, rest_sums[SLOTS + 1] = {}, squares = 0.0;
    for (Index first = blockIdx.x % parts * AHEAD * GROUP; first < n; first += parts * AHEAD * GROUP) {
        XType xs[AHEAD][SLOTS] = {};
        YType ys[AHEAD] = {};
        double weights[AHEAD] = {};
        #pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            const Index row = first + i * GROUP + threadIdx.x / LANES;
            #pragma unroll
            for (int s = 0; s < SLOTS; s++)
                if (row < n && s * LANES + across < P) xs[i][s] = X[row * x_row + s * LANES * x_column];
            if (row < n) ys[i] = y[row * y_row];
            if (row < n) weights[i] = WEIGHTED ? w[row * w_row] : 1.0;
        }
        #pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            const bool absent = WEIGHTED && weights[i] == 0.0;  // and so may hold anything
            double wholes[SLOTS], rests[SLOTS], exact = 0.0, small = 0.0;
            #pragma unroll
            for (int s = 0; s < SLOTS; s++) {
                const double value = absent ? 0.0 : double(xs[i][s]) * scale[s], steps = rint(value);
                rests[s] = value - steps;
                wholes[s] = steps - shift[s];
                exact += whole_slope[s] * wholes[s];
                small += (slope[s] - whole_slope[s]) * wholes[s] + slope[s] * rests[s];
            }
            #pragma unroll
            for (int reach = 1; reach < LANES; reach *= 2) {
                exact += __shfl_sync(~0u, exact, lane ^ reach);
                small += __shfl_sync(~0u, small, lane ^ reach);
            }
            const double value = absent ? 0.0 : double(ys[i]) * y_scale, steps = rint(value);
            exact = steps - y_shift - constant - exact;
            small = value - steps - constant_rest - small;

            const double weight = weights[i] * weight_scale, factor = residual_scale * weight;
            const double residual = exact + small, left = residual * factor, whole = rint(left);
            squares += residual * weight * residual;
            small = small * factor + (exact * factor - whole);
            exact_sums[SLOTS] += whole;
            rest_sums[SLOTS] += small;
            #pragma unroll
            for (int s = 0; s < SLOTS; s++) {
                exact_sums[s] += whole * wholes[s];
                rest_sums[s] += small * wholes[s] + left * rests[s];
            }
        }
    }

    out += Index(blockIdx.x) * (2 * P + 3);
    #pragma unroll
    for (int s = 0; s <= SLOTS; s++) {
        const int c = s < SLOTS ? 1 + s * LANES + across : 0;
        const bool wanted = s < SLOTS ? c <= P : across == 0;
        write_total(exact_sums[s], out + c, wanted);
        write_total(rest_sums[s], out + 1 + P + c, wanted);
    }
    write_total(squares, out + 2 * P + 2, across == 0);
}
