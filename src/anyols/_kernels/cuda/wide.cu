// The plain cross-products of sums.cu for any number of columns, which are cut into panels.
//
// A block multiplies one pair of panels on or above the diagonal. The PAIRS blocks of a part follow each other,
// so they find its rows in the cache. As in tiled.cu, the next rows wait in registers. The launcher defines
// PANEL and ROWS.

constexpr int THREADS = 2 * PANEL, PANELS = (WIDTH + PANEL - 1) / PANEL, PAIRS = PANELS * (PANELS + 1) / 2;
constexpr int PITCH = (BY_ROW ? 2 * PANEL : ROWS) + 4, TILE = PITCH * (BY_ROW ? ROWS : 2 * PANEL);
static_assert(PANEL == 128 && ROWS * (1 + K) <= THREADS, "eight warps share 8 x 16 patches");

__device__ __forceinline__ int place(int row, int column) {
    return BY_ROW ? row * PITCH + column : column * PITCH + row;
}

// A warp has two sixteens of the left panel, from either end so that the diagonal leaves all as much to do,
// and every other eight of the right.
__device__ __forceinline__ int left_column(int warp, int a) { return 16 * (a ? 7 - warp % 4 : warp % 4); }
__device__ __forceinline__ int right_column(int warp, int b) { return 16 * b + 8 * (warp / 4); }

// Unless the pair is FULL, patches below the diagonal or past the right panel's `columns` are left out.
template <bool FULL>
__device__ __forceinline__ void accumulate(
    double (&sums)[2][8][4], const double* tile, bool diagonal, int columns, int warp, int lane) {
    const int offset = (!FULL && diagonal ? 0 : PANEL) + (lane >> 2);
    #pragma unroll
    for (int first = 0; first < ROWS; first += 4) {
        const int row = first + (lane & 3);
        double left[4], right[8];
        #pragma unroll
        for (int i = 0; i < 4; i++) left[i] = tile[place(row, left_column(warp, i / 2) + i % 2 * 8 + (lane >> 2))];
        #pragma unroll
        for (int b = 0; b < 8; b++) right[b] = tile[place(row, offset + right_column(warp, b))];
        #pragma unroll
        for (int b = 0; b < 8; b++) {
            #pragma unroll
            for (int a = 0; a < 2; a++)
                if (FULL || (right_column(warp, b) < columns && !(diagonal && 16 * b < left_column(warp, a))))
                    multiply(sums[a][b], left[2 * a], left[2 * a + 1], right[b], lane);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) wide(ARGUMENTS) {
    __shared__ double tile[TILE], shift[2 * PANEL], roots[ROWS];
    const int thread = threadIdx.x, lane = thread & 31, warp = thread >> 5;
    const Index share = blockIdx.x / PAIRS, problem = share / parts, part = share % parts;
    int top = 0, side = blockIdx.x % PAIRS;
    while (side >= PANELS) side -= PANELS - ++top;
    const bool diagonal = top == side;
    top *= PANEL, side *= PANEL;
    if (PACKED) x_row = P, x_column = 1;
    X += problem * x_problem;
    y += problem * y_problem;
    w += problem * w_problem;

    // The tile holds the left panel and then the right one, unless they are the same.
    auto source = [&](int slot) { return slot < PANEL ? top + slot - 1 : diagonal ? -1 : side + slot - PANEL - 1; };
    auto in_x = [](int column) { return 0 <= column && column < P; };
    auto row_of = [&](int i) { return BY_ROW ? i : thread % ROWS; };
    auto slot_of = [&](int i) { return BY_ROW ? thread : i * (THREADS / ROWS) + thread / ROWS; };
    for (int i = thread; i < TILE; i += THREADS) tile[i] = 0.0;
    shift[thread] = in_x(source(thread)) ? x_shift[problem * P + source(thread)] : 0.0;

    // The first threads also take a row each of the ones and of the outcomes.
    const int own_row = thread % ROWS, outcome = thread / ROWS - 1, own_column = outcome < 0 ? 0 : 1 + P + outcome;
    const bool in_y = 0 <= outcome && outcome < K;
    const double own_shift = in_y ? y_shift[problem * K + outcome] : -1.0;

    XType x_next[ROWS] = {};
    YType y_next = 0;
    double w_next = 1.0, sums[2][8][4] = {};
    auto rows_from = [&](Index first) { return first >= n ? 0 : n - first < ROWS ? int(n - first) : ROWS; };
    auto fetch = [&](Index first) {
        const int rows = rows_from(first);
        #pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const int column = source(slot_of(i));
            if (row_of(i) < rows && in_x(column)) x_next[i] = X[(first + row_of(i)) * x_row + column * x_column];
        }
        if (in_y && own_row < rows) y_next = y[(first + own_row) * y_row + outcome * y_column];
        if (WEIGHTED && thread < rows) w_next = w[(first + thread) * w_row];
    };

    fetch(part * ROWS);
    for (Index first = part * ROWS; first < n; first += parts * ROWS) {
        const int rows = rows_from(first);
        auto weighted = [&](int row, double value) {
            return row >= rows || (WEIGHTED && roots[row] == 0.0) ? 0.0 : WEIGHTED ? value * roots[row] : value;
        };
        if (WEIGHTED && thread < ROWS) roots[thread] = sqrt(w_next);
        __syncthreads();
        #pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const int row = row_of(i), slot = slot_of(i);
            if (in_x(source(slot))) tile[place(row, slot)] = weighted(row, double(x_next[i]) - shift[slot]);
        }
        if (outcome < K) {
            const double value = weighted(own_row, double(y_next) - own_shift);
            if (top <= own_column && own_column < top + PANEL) tile[place(own_row, own_column - top)] = value;
            else if (side <= own_column && own_column < side + PANEL) tile[place(own_row, PANEL + own_column - side)] = value;
        }
        __syncthreads();
        fetch(first + parts * ROWS);
        if (!diagonal && side + PANEL <= WIDTH) accumulate<true>(sums, tile, false, PANEL, warp, lane);
        else accumulate<false>(sums, tile, diagonal, WIDTH - side, warp, lane);
    }

    out += share * WIDTH * WIDTH;
    #pragma unroll
    for (int e = 0; e < 64; e++) {
        const int a = e / 32, b = e / 4 % 8, i = e % 4;
        const Index up = top + left_column(warp, a) + 8 * (i >> 1) + (lane >> 2);
        const Index across = side + right_column(warp, b) + 2 * (lane & 3) + (i & 1);
        if (up <= across && across < WIDTH) out[up * WIDTH + across] = out[across * WIDTH + up] = sums[a][b][i];
    }
}
