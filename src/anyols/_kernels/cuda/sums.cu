// What narrow.cu, tiled.cu and wide.cu share. They sum over the rows of Z = [1, X - shift, y - shift] in float64,
// in one read of X, with any strides and alignment. The upper triangle is cut into patches of 16 x 8.
//
// The launcher defines XType, YType, P, K, BY_ROW and PACKED, and what is summed:
//   MAPPED    Z is first multiplied by an upper triangle.
//   WEIGHTED  Each row is multiplied by the root of its weight (1), or by its weight (2).
//   SCORED    Each row is multiplied by its last entry.
//   LABELLED  Rows are added up by label, and the last column counts them. Otherwise their cross-products are.

typedef long long Index;

constexpr int WIDTH = 1 + P + K, EIGHTS = (WIDTH + 7) / 8, SIXTEENS = (EIGHTS + 1) / 2;
constexpr int PATCHES = SIXTEENS * (EIGHTS - SIXTEENS + 1);

// Block number `problem * parts + part` writes out[problem, part], or adds to one of the problem's `copies`
// of a table of `count` labels. Strides count elements. `map` is padded to whole sixteens, and has the units
// of the last K columns on a further row.
#define ARGUMENTS \
    const XType* X, Index x_problem, Index x_row, Index x_column, \
    const YType* y, Index y_problem, Index y_row, Index y_column, \
    const double* w, Index w_problem, Index w_row, \
    const Index* ids, Index ids_problem, Index ids_row, Index count, Index copies, \
    const double* x_shift, const double* y_shift, const double* map, Index n, Index parts, double* out

// c += a'b for 4 rows of 16 columns (a, a8) and of 8 columns (b). Lane 4j + i holds row i of column j.
__device__ __forceinline__ void multiply(double (&c)[4], double a, double a8, double b, int lane) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a), "d"(a8), "d"(b));
#elif __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[0]), "+d"(c[1]) : "d"(a), "d"(b));
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[2]), "+d"(c[3]) : "d"(a8), "d"(b));
#else
    #pragma unroll 1
    for (int i = 0; i < 4; i++) {
        const double top = __shfl_sync(~0u, a, (lane & ~3) + i), bottom = __shfl_sync(~0u, a8, (lane & ~3) + i);
        const double even = __shfl_sync(~0u, b, 8 * (lane & 3) + i), odd = __shfl_sync(~0u, b, 8 * (lane & 3) + 4 + i);
        c[0] += top * even;
        c[1] += top * odd;
        c[2] += bottom * even;
        c[3] += bottom * odd;
    }
#endif
}

// Where the patches of the columns from 16a start, in the list of all patches.
__device__ constexpr int first_patch(int a) { return a * (EIGHTS - a + 1); }
