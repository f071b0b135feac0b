// The sums of sums.cu for few columns: one warp holds every patch.
//
// Each lane loads the very entries that it gives the matrix instruction, so rows never pass through shared
// memory and warps never wait for each other. The launcher defines WARPS, and GROUPS: how many groups of rows
// a warp asks for before it uses the first.

// Mapping takes 8 rows by 4 columns at a time, and gives what cross-products take: 4 rows by 8 columns, twice.
constexpr int SPAN = MAPPED ? 4 : 8, GROUP = 32 / SPAN, SLOTS = (WIDTH + SPAN - 1) / SPAN, HALVES = GROUP / 4;

struct Sums {
    double patches[LABELLED ? 1 : PATCHES][4], run[EIGHTS];
    Index label;
};

__device__ __forceinline__ void flush(Sums& sums, double* table, Index count, int lane) {
    #pragma unroll
    for (int b = 0; b < EIGHTS; b++) {
        if (0 <= sums.label && sums.label < count && 8 * b + (lane >> 2) < WIDTH)
            atomicAdd(table + sums.label * WIDTH + 8 * b + (lane >> 2), sums.run[b]);
        sums.run[b] = 0.0;
    }
}

// Add four rows. Lane 4j + i has row i of the columns j, 8 + j and so on. An absent row may hold anything.
__device__ __forceinline__ void add(
    Sums& sums, bool all_present, double (&z)[2 * SIXTEENS], double weight, Index label,
    double* table, Index count, int lane) {
    const double last = SCORED ? __shfl_sync(~0u, z[EIGHTS - 1], (WIDTH - 1) % 8 * 4 + (lane & 3)) : 1.0;
    if (LABELLED && label != sums.label) flush(sums, table, count, lane);
    sums.label = label;
    double left[2 * SIXTEENS] = {};
    #pragma unroll
    for (int b = 0; b < EIGHTS; b++) {
        if (SCORED) z[b] *= WEIGHTED == 2 ? last * weight : last;
        if (LABELLED && b == EIGHTS - 1 && (lane >> 2) == (WIDTH - 1) % 8) z[b] = 1.0;
        if (!all_present && weight == 0.0) z[b] = 0.0;
        if (LABELLED) sums.run[b] += z[b];
        left[b] = WEIGHTED == 1 ? z[b] * weight : z[b];  // one side takes the whole weight, which saves its root
    }
    if (LABELLED) return;
    #pragma unroll
    for (int a = 0; a < SIXTEENS; a++) {
        #pragma unroll
        for (int b = 2 * a; b < EIGHTS; b++)
            multiply(sums.patches[LABELLED ? 0 : first_patch(a) + b - 2 * a], left[2 * a], left[2 * a + 1], z[b], lane);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT / WARPS) narrow(ARGUMENTS) {
    __shared__ double total[LABELLED ? 1 : WIDTH * WIDTH], maps[MAPPED ? SLOTS * 2 * SIXTEENS * 32 : 1];
    const int thread = threadIdx.x, lane = thread & 31, warp = thread >> 5;
    const int across = MAPPED ? lane & 3 : lane >> 2, down = MAPPED ? lane >> 2 : lane & 3;
    const Index problem = blockIdx.x / parts, part = blockIdx.x % parts;
    if (PACKED) x_row = P, x_column = 1;
    X += problem * x_problem + (across - 1) * x_column;
    y += problem * y_problem + (across - 1 - P) * y_column;
    w += problem * w_problem;
    ids += problem * ids_problem;
    map += problem * (16 * SIXTEENS + 1) * 16 * SIXTEENS;
    double* table = out + (problem * copies + part % copies) * count * WIDTH;

    double shift[SLOTS], scale[EIGHTS];
    #pragma unroll
    for (int s = 0; s < SLOTS; s++) {
        const int c = s * SPAN + across;
        shift[s] = c == 0 ? -1.0 : c <= P ? x_shift[problem * P + c - 1] : c < WIDTH ? y_shift[problem * K + c - 1 - P] : 0.0;
    }
    if (MAPPED) {
        #pragma unroll
        for (int b = 0; b < EIGHTS; b++) {
            const int c = 8 * b + (lane >> 2);
            scale[b] = P < c && c < WIDTH ? 1.0 / map[256 * SIXTEENS * SIXTEENS + c - 1 - P] : 1.0;
        }
        for (int e = warp; e < SLOTS * 2 * SIXTEENS; e += WARPS)
            maps[32 * e + lane] = map[(e / (2 * SIXTEENS) * 4 + across) * 16 * SIXTEENS + e % (2 * SIXTEENS) * 8 + down];
        __syncthreads();
    }

    Sums sums = {};
    sums.label = -1;
    auto step = [&](Index first, bool whole) {
        XType xs[GROUPS][SLOTS] = {};
        YType ys[GROUPS][SLOTS] = {};
        double weights[GROUPS][HALVES];
        Index labels[GROUPS][HALVES] = {};
        #pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            const Index row = first + g * GROUP + down;
            #pragma unroll
            for (int s = 0; s < SLOTS; s++) {
                const int low = s * SPAN, c = low + across;
                const bool inside = 0 < low && low + SPAN <= 1 + P, present = whole || row < n;
                if (present && low <= P && (inside || (0 < c && c <= P))) xs[g][s] = X[row * x_row + low * x_column];
                if (present && low + SPAN > 1 + P && P < c && c < WIDTH) ys[g][s] = y[row * y_row + low * y_column];
            }
            #pragma unroll
            for (int h = 0; h < HALVES; h++) {
                const Index own = first + g * GROUP + HALVES * (lane & 3) + h;
                weights[g][h] = !whole && own >= n ? 0.0 : WEIGHTED ? w[own * w_row] : 1.0;
                if (LABELLED) labels[g][h] = whole || own < n ? ids[own * ids_row] : -1;
            }
        }
        #pragma unroll
        for (int g = 0; g < GROUPS; g++) {
            if (!whole && first + g * GROUP >= n) break;
            double z[HALVES][2 * SIXTEENS] = {}, mapped[SIXTEENS][4] = {};
            #pragma unroll
            for (int s = 0; s < SLOTS; s++) {
                const bool outcome = s * SPAN + SPAN > 1 + P && s * SPAN + across > P;
                const double value = (outcome ? double(ys[g][s]) : double(xs[g][s])) - shift[s];
                if (!MAPPED) z[0][s % (2 * SIXTEENS)] = value;
                #pragma unroll
                for (int a = s / 4; MAPPED && a < SIXTEENS; a++) {
                    const volatile double* entry = maps + (s * 2 * SIXTEENS + 2 * a) * 32 + lane;  // too many to hold
                    multiply(mapped[a], entry[0], 2 * a + 1 < EIGHTS ? entry[32] : 0.0, value, lane);
                }
            }
            #pragma unroll
            for (int h = 0; h < HALVES; h++) {
                #pragma unroll
                for (int b = 0; MAPPED && b < EIGHTS; b++)
                    z[h][b] = 8 * b + 8 > 1 + P ? mapped[b / 2][b % 2 * 2 + h] * scale[b] : mapped[b / 2][b % 2 * 2 + h];
                const double weight = weights[g][h] < 0.0 ? sqrt(-1.0) : weights[g][h];
                add(sums, whole && !WEIGHTED, z[h], weight, labels[g][h], table, count, lane);
            }
        }
    };
    constexpr int ROWS = GROUPS * GROUP;
    Index first = (part * WARPS + warp) * ROWS;
    for (; first + ROWS <= n; first += parts * WARPS * ROWS) step(first, true);
    if (first < n) step(first, false);
    if (LABELLED) return flush(sums, table, count, lane);

    // Warps are added in a fixed order, so that results repeat to the bit.
    for (int turn = 0; turn < WARPS; turn++) {
        #pragma unroll
        for (int a = 0; a < SIXTEENS; a++) {
            #pragma unroll
            for (int e = 8 * a; e < 4 * EIGHTS; e++) {
                const int row = 16 * a + 8 * (e >> 1 & 1) + (lane >> 2), column = e / 4 * 8 + 2 * (lane & 3) + (e & 1);
                if (warp != turn || row > column || column >= WIDTH) continue;
                double& entry = total[LABELLED ? 0 : row * WIDTH + column];
                entry = (turn ? entry : 0.0) + sums.patches[LABELLED ? 0 : first_patch(a) + e / 4 - 2 * a][e & 3];
            }
        }
        __syncthreads();
    }
    for (int e = thread; e < WIDTH * WIDTH; e += 32 * WARPS) {
        const int row = e / WIDTH, column = e % WIDTH;
        out[Index(blockIdx.x) * WIDTH * WIDTH + e] = total[row <= column ? e : column * WIDTH + row];
    }
}
