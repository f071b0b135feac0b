// The sums of sums.cu for as many columns as one block can hold the patches of, and for very few.
//
// A block fetches the next tile of rows into registers while it works on the current one in shared memory.
// The patches are dealt to ROLES warps, and TEAMS such sets of warps share out the rows. The launcher defines
// ROWS and ROLES.

constexpr int THREADS = 256, TEAMS = THREADS / 32 / ROLES, SHARE = (PATCHES + ROLES - 1) / ROLES;
constexpr int LOADS = (ROWS * P + THREADS - 1) / THREADS;

// A pitch of 4 modulo 8 puts the 4 rows by 8 columns that a warp reads into different banks.
constexpr int PITCH = (BY_ROW ? 8 * EIGHTS : ROWS) + 4;
constexpr int TILE = PITCH * (BY_ROW ? ROWS : 8 * EIGHTS);
static_assert(TILE >= 4 * THREADS, "the tile doubles as room for adding up the teams");

__device__ __forceinline__ int place(int row, int column) {
    return BY_ROW ? row * PITCH + column : column * PITCH + row;
}

// Multiply the tile in place by `map`, padded to whole sixteens, and scale it. A warp has its own rows.
__device__ __forceinline__ void transform(
    double* tile, const double* __restrict__ map, const double* scales, int warp, int lane) {
    constexpr int GROUPS = ROWS < 64 ? 1 : ROWS / 64;
    const int first = 8 * GROUPS * warp, low = lane & 3, high = lane >> 2;
    if (first >= ROWS) return;
    #pragma unroll
    for (int a = SIXTEENS - 1; a >= 0; a--) {
        double mapped[GROUPS][4] = {};
        #pragma unroll 4
        for (int inner = low; inner - low < (16 * a + 16 < WIDTH ? 16 * a + 16 : WIDTH); inner += 4) {
            const double* entry = map + inner * 16 * SIXTEENS + 16 * a + high;
            const double left = entry[0], right = entry[8];
            #pragma unroll
            for (int g = 0; g < GROUPS; g++) multiply(mapped[g], left, right, tile[place(first + 8 * g + high, inner)], lane);
        }
        __syncwarp();
        #pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            #pragma unroll
            for (int i = 0; i < 4; i++) {
                const int column = 16 * a + 8 * (i >> 1) + high;
                if (column < WIDTH) tile[place(first + 8 * g + 2 * low + (i & 1), column)] = mapped[g][i] * scales[column];
            }
        }
    }
}

// What a row is multiplied by. An absent row may hold anything, so zero has to be tested for.
__device__ __forceinline__ double multiplier(const double* tile, const double* roots, int row) {
    const double root = WEIGHTED ? roots[row] : 1.0;
    return SCORED && root != 0.0 ? root * tile[place(row, WIDTH - 1)] : root;
}

// Each thread walks down a stretch of one column, and adds to the table when the label changes.
// The last column counts the rows in use.
__device__ __forceinline__ void scatter(
    const double* tile, const double* roots, const Index* labels, int rows, Index count, double* table, int thread) {
    constexpr int STRETCH = (ROWS + THREADS / WIDTH - 1) / (THREADS / WIDTH);
    const int column = thread % WIDTH, first = thread / WIDTH * STRETCH;
    const int end = first + STRETCH < rows ? first + STRETCH : rows;
    double sum = 0.0;
    for (int row = first; row < end; row++) {
        if (!WEIGHTED || roots[row] != 0.0)
            sum += column == WIDTH - 1 ? 1.0 : tile[place(row, column)] * multiplier(tile, roots, row);
        const Index label = labels[row];
        if (row + 1 < end && labels[row + 1] == label) continue;
        if (0 <= label && label < count) atomicAdd(table + label * WIDTH + column, sum);
        sum = 0.0;
    }
}

// The role is a template argument so that every index into `sums` is a constant, and it stays in registers.
template <int ROLE>
__device__ __forceinline__ void accumulate(
    double (&sums)[SHARE][4], const double* tile, const double* roots, int role, int team, int lane) {
    if constexpr (ROLE + 1 < ROLES) {
        if (role != ROLE) {
            accumulate<ROLE + 1>(sums, tile, roots, role, team, lane);
            return;
        }
    }
    #pragma unroll 2
    for (int row = 4 * team + (lane & 3); row < ROWS; row += 4 * TEAMS) {
        const double root = multiplier(tile, roots, row);
        double z[2 * SIXTEENS] = {};
        #pragma unroll
        for (int b = 0; b < EIGHTS; b++) {
            const double value = tile[place(row, 8 * b + (lane >> 2))];
            z[b] = WEIGHTED && root == 0.0 ? 0.0 : WEIGHTED || SCORED ? value * root : value;
        }
        #pragma unroll
        for (int a = 0; a < SIXTEENS; a++) {
            #pragma unroll
            for (int b = 2 * a; b < EIGHTS; b++) {
                const int patch = first_patch(a) + b - 2 * a;
                if (patch / SHARE == ROLE) multiply(sums[patch % SHARE], z[2 * a], z[2 * a + 1], z[b], lane);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, SHARE <= 6 || LABELLED ? 2 : 1) tiled(ARGUMENTS) {
    __shared__ double tile[TILE], roots[WEIGHTED ? ROWS : 1], shift[P + K], scales[MAPPED ? WIDTH : 1];
    __shared__ Index labels[LABELLED ? ROWS : 1];
    const int thread = threadIdx.x, lane = thread & 31, role = (thread >> 5) % ROLES, team = (thread >> 5) / ROLES;
    const Index problem = blockIdx.x / parts, part = blockIdx.x % parts;
    X += problem * x_problem;
    y += problem * y_problem;
    w += problem * w_problem;
    ids += problem * ids_problem;
    map += problem * (16 * SIXTEENS + 1) * 16 * SIXTEENS;
    for (int i = thread; i < TILE; i += THREADS) tile[i] = 0.0;
    if (thread < P + K) shift[thread] = thread < P ? x_shift[problem * P + thread] : y_shift[problem * K + thread - P];
    if (MAPPED && thread < WIDTH) scales[thread] = thread <= P ? 1.0 : 1.0 / map[256 * SIXTEENS * SIXTEENS + thread - 1 - P];

    XType x_next[LOADS] = {};
    YType y_next[K] = {};
    Index id_next = 0;
    double w_next = 0.0, sums[SHARE][4] = {};

    // Neighbouring threads take neighbouring elements, whichever way X is stored.
    auto row_of = [](int element) { return BY_ROW ? element / P : element % ROWS; };
    auto column_of = [](int element) { return BY_ROW ? element % P : element / ROWS; };
    auto rows_from = [&](Index first) { return first >= n ? 0 : n - first < ROWS ? int(n - first) : ROWS; };
    auto fetch = [&](Index first) {
        const int rows = rows_from(first);
        #pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const int element = i * THREADS + thread, row = row_of(element), column = column_of(element);
            if (row < rows && column < P)
                x_next[i] = X[PACKED ? first * P + element : (first + row) * x_row + column * x_column];
        }
        if (thread < rows) {
            #pragma unroll
            for (int j = 0; j < K; j++) y_next[j] = y[(first + thread) * y_row + j * y_column];
            if (WEIGHTED) w_next = w[(first + thread) * w_row];
            if (LABELLED) id_next = ids[(first + thread) * ids_row];
        }
    };

    fetch(part * ROWS);
    for (Index first = part * ROWS; first < n; first += parts * ROWS) {
        const int rows = rows_from(first);
        __syncthreads();
        #pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const int element = i * THREADS + thread, row = row_of(element), column = column_of(element);
            if (element < ROWS * P) tile[place(row, 1 + column)] = row < rows ? double(x_next[i]) - shift[column] : 0.0;
        }
        if (thread < ROWS) {
            const bool present = thread < rows;
            tile[place(thread, 0)] = present;
            #pragma unroll
            for (int j = 0; j < K; j++) tile[place(thread, 1 + P + j)] = present ? double(y_next[j]) - shift[P + j] : 0.0;
            if (WEIGHTED) roots[thread] = !present ? 0.0 : WEIGHTED == 1 ? sqrt(w_next) : w_next;
            if (LABELLED) labels[thread] = id_next;
        }
        __syncthreads();
        fetch(first + parts * ROWS);
        if (MAPPED) {
            transform(tile, map, scales, thread >> 5, lane);
            __syncthreads();
        }
        if (LABELLED) scatter(tile, roots, labels, rows, count, out + (problem * copies + part % copies) * count * WIDTH, thread);
        else accumulate<0>(sums, tile, roots, role, team, lane);
    }
    if (LABELLED) return;

    // Teams are added in a fixed order, so that results repeat to the bit.
    out += Index(blockIdx.x) * WIDTH * WIDTH;
    #pragma unroll
    for (int slot = 0; slot < SHARE; slot++) {
        __syncthreads();
        #pragma unroll
        for (int i = 0; i < 4; i++) tile[i * THREADS + thread] = sums[slot][i];
        __syncthreads();
        const int patch = role * SHARE + slot;
        if (team > 0 || patch >= PATCHES) continue;
        int a = 0;
        while (a + 1 < SIXTEENS && first_patch(a + 1) <= patch) a++;
        for (int i = 0; i < 4; i++) {
            double total = 0.0;
            for (int other = 0; other < TEAMS; other++) total += tile[i * THREADS + other * 32 * ROLES + thread];
            const int up = 16 * a + 8 * (i >> 1) + (lane >> 2);
            const int across = 8 * (2 * a + patch - first_patch(a)) + 2 * (lane & 3) + (i & 1);
            if (up <= across && across < WIDTH) out[up * WIDTH + across] = out[across * WIDTH + up] = total;
        }
    }
}
