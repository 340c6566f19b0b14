/* The innermost loops of a matrix product: a strip of A times a panel of B, summed in registers
 * (Goto and van de Geijn, 2008). */
#include "kernels/cpu/simd/vector.h"

/* 24 of AVX-512's 32 registers hold sums, and 12 of the others' 16. */
enum { ROWS = ST_STRIP_ROWS, VECTORS = LANES == 16 ? 4 : 2, PANEL = VECTORS * LANES };

INLINE int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

enum { TERMS_PER_FETCH = 4, TERMS_AHEAD = 4 };

/* What the tiles of one product share. */
typedef struct {
    const st_small_product *product;
    st_lines run;         /* what is left of the upcoming lines that are being fetched */
    const st_lines *next; /* those after them */
    int64_t unfetched, fetches_per_tile;
} progress;

typedef struct {
    const float *a, *b;
    int64_t row, column, rows;
} tile;

/* In floats. Where they are constants, the loop needs fewer instructions and registers. */
typedef struct {
    int64_t a_row, a_term, b_term;
} steps;

/* The last of the `vectors` has `last` columns. */
typedef struct {
    int vectors;
    int64_t last;
} width;

INLINE int64_t columns_of(width wide, int vector) {
    return vector + 1 < wide.vectors ? LANES : wide.last;
}

/* AVX-512 takes B from the second-level cache faster than the processor fetches it unasked. */
INLINE void fetch_panel(const float *line) {
#if LANES == 16 && defined(__clang__) /* which cannot print the operand below */
    __builtin_prefetch(line);
#elif LANES == 16
    __asm__ volatile("prefetcht0 %a0" : : "p"(line));
#else
    (void)line;
#endif
}

/* Left to itself, GCC moves the sums from one register to another in an unrolled loop, and gathers
 * the fetches in a bunch. Either costs up to a tenth of the speed. */
INLINE floats multiply_add(floats sum, floats a, floats b) {
#if LANES == 16
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

INLINE void add_term(floats sums[ROWS][VECTORS], const float *a, const int64_t rows[ROWS],
                     const float *b, int64_t b_step, width wide) {
    floats terms[VECTORS];
#pragma GCC unroll 4
    for (int j = 0; j < wide.vectors; j++)
        terms[j] = load(b + j * LANES, columns_of(wide, j));
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
        floats factor = splat(a[rows[i]]);
        if (i < wide.vectors && wide.vectors > 1)
            fetch_panel(b + TERMS_AHEAD * b_step + (int64_t)i * LANES);
#pragma GCC unroll 4
        for (int j = 0; j < wide.vectors; j++)
            sums[i][j] = multiply_add(sums[i][j], factor, terms[j]);
    }
}

INLINE void add_matrix(floats sums[ROWS][VECTORS], st_matrix addend, const tile *at, int64_t rows,
                       width wide) {
    const float *row = addend.data + at->row * addend.row_stride + at->column;
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < wide.vectors; j++)
            sums[i][j] += load(row + j * LANES, columns_of(wide, j));
        row += i + 1 < rows ? addend.row_stride : 0;
    }
}

INLINE st_lines take_lines(progress *self, int64_t most) {
    if (self->run.count == 0)
        self->run = *self->next++;
    st_lines taken = {self->run.first, self->run.stride, least(most, self->run.count)};
    self->run.first += taken.count * taken.stride;
    self->run.count -= taken.count;
    return taken;
}

INLINE void add_terms(floats sums[ROWS][VECTORS], const float **a, const int64_t rows[ROWS],
                      const float **b, steps step, width wide) {
#pragma GCC unroll 4
    for (int k = 0; k < TERMS_PER_FETCH; k++, *a += step.a_term, *b += step.b_term)
        add_term(sums, *a, rows, *b, step.b_term, wide);
}

/* Fetches the tile's share of the upcoming lines meanwhile. A narrower set's tiles are so many that
 * each can fetch its few lines first, and it has no registers to spare for doing otherwise. */
INLINE void sum_terms(progress *self, floats sums[ROWS][VECTORS], const tile *at,
                      const int64_t rows[ROWS], steps step, width wide) {
    const bool interleaves = LANES == 16;
    const float *a = at->a, *b = at->b;
    int64_t fetches = least(self->fetches_per_tile, self->unfetched);
    int64_t left = self->product->depth - (interleaves ? fetches * TERMS_PER_FETCH : 0);
    self->unfetched -= fetches;
    while (fetches > 0) {
        st_lines lines = take_lines(self, fetches);
        fetches -= lines.count;
        do {
            __builtin_prefetch(lines.first, 0, 2);
            lines.first += lines.stride;
            if (interleaves)
                add_terms(sums, &a, rows, &b, step, wide);
        } while (--lines.count > 0);
    }
#if LANES == 16
    for (; left >= TERMS_PER_FETCH; left -= TERMS_PER_FETCH)
        add_terms(sums, &a, rows, &b, step, wide);
#pragma GCC unroll 1
#else
#pragma GCC unroll 4
#endif
    for (; left > 0; left--, a += step.a_term, b += step.b_term)
        add_term(sums, a, rows, b, step.b_term, wide);
}

/* A strip of fewer than ROWS `rows` repeats its last. */
INLINE void multiply_tile(progress *self, const tile *at, int64_t rows, steps step, width wide) {
    const st_small_product *product = self->product;
    int64_t offsets[ROWS];
    floats sums[ROWS][VECTORS];
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
        offsets[i] = least(i, rows - 1) * step.a_row;
#pragma GCC unroll 4
        for (int j = 0; j < wide.vectors; j++)
            sums[i][j] = (floats){0};
    }
    sum_terms(self, sums, at, offsets, step, wide);
    if (product->adds)
        add_matrix(sums, (st_matrix){product->c, product->c_row_stride, 1}, at, rows, wide);
#pragma GCC unroll 1
    for (int i = 0; i < product->addend_count; i++)
        add_matrix(sums, product->addends[i], at, rows, wide);
    int64_t c_step = product->c_row_stride;
    float *c = product->c + at->row * c_step + at->column;
#pragma GCC unroll 6
    for (int i = 0; i < ROWS; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < wide.vectors; j++)
            if (i < rows)
                store(c + i * c_step + j * LANES, columns_of(wide, j), sums[i][j]);
    }
}

INLINE steps steps_of(const st_small_product *product) {
    return (steps){product->a.matrix.row_stride, product->a.matrix.column_stride,
                   product->b.row_stride};
}

__attribute__((noinline)) static void multiply_whole(progress *self, const tile *at) {
    const width whole = {VECTORS, LANES};
    steps step = steps_of(self->product);
    bool usual = at->rows == ROWS && step.b_term == PANEL;
    if (usual && step.a_term == 1)
        multiply_tile(self, at, ROWS, (steps){step.a_row, 1, PANEL}, whole);
    else if (usual && step.a_term == ROWS && step.a_row == 1)
        multiply_tile(self, at, ROWS, (steps){1, ROWS, PANEL}, whole);
    else
        multiply_tile(self, at, at->rows, step, whole);
}

__attribute__((noinline)) static void multiply_ragged(progress *self, const tile *at,
                                                      int64_t columns) {
    int64_t whole = (columns - 1) / LANES, last = columns - whole * LANES;
    steps step = steps_of(self->product);
    if (whole == 0)
        multiply_tile(self, at, at->rows, step, (width){1, last});
#if LANES == 16
    else if (whole == 1)
        multiply_tile(self, at, at->rows, step, (width){2, last});
    else if (whole == 2)
        multiply_tile(self, at, at->rows, step, (width){3, last});
#endif
    else
        multiply_tile(self, at, at->rows, step, (width){VECTORS, last});
}

static void multiply(const st_small_product *product) {
    progress self = {.product = product, .next = product->upcoming};
    for (int i = 0; i < product->upcoming_count; i++)
        self.unfetched += product->upcoming[i].count;
    int64_t tiles = (product->rows + ROWS - 1) / ROWS * ((product->columns + PANEL - 1) / PANEL);
    if (self.unfetched > 0 && tiles > 0) {
        /* Dividing 32 bits is several times faster. */
        uint32_t share = (uint32_t)(self.unfetched + tiles - 1) / (uint32_t)tiles;
        self.fetches_per_tile = least(share, product->depth / TERMS_PER_FETCH);
    }
    for (int64_t row = 0; row < product->rows; row += ROWS) {
        tile at = {product->a.matrix.data + row / ROWS * product->a.strip_stride, product->b.data,
                   row, 0, least(ROWS, product->rows - row)};
        for (; at.column + PANEL <= product->columns; at.column += PANEL) {
            multiply_whole(&self, &at);
            at.b += product->b.panel_stride;
        }
        if (at.column < product->columns)
            multiply_ragged(&self, &at, product->columns - at.column);
    }
}

static void fill_strips(float *to, int64_t strip_stride, st_matrix a, int64_t rows, int64_t depth) {
    enum { STRIPS = 8, WIDE = 8 /* floats in one move; the next term overwrites the excess */ };
    int64_t k = 0;
    for (; rows == (int64_t)STRIPS * ROWS && a.row_stride == 1 && k + 1 < depth; k++) {
        const float *column = a.data + k * a.column_stride;
#pragma GCC unroll 8
        for (int64_t strip = 0; strip < STRIPS; strip++)
            memcpy(to + strip * strip_stride + k * ROWS, column + strip * ROWS,
                   (strip + 1 < STRIPS ? WIDE : ROWS) * sizeof(float));
    }
    int64_t whole = a.row_stride == 1 ? rows / ROWS * ROWS : 0;
    for (; k < depth; k++) {
        const float *column = a.data + k * a.column_stride;
        float *strip = to + k * ROWS;
        for (int64_t row = 0; row < whole; row += ROWS, strip += strip_stride)
            memcpy(strip, column + row, ROWS * sizeof(float));
        for (int64_t row = whole; row < rows; row++)
            to[row / ROWS * strip_stride + k * ROWS + row % ROWS] = column[row * a.row_stride];
    }
}

static st_strips pack_strips(float *to, st_matrix a, int64_t rows, int64_t depth) {
    enum { AHEAD = 16 };
    for (int64_t k = 0; k < depth; k += AHEAD) {
        for (int64_t next = k + AHEAD; next < least(k + AHEAD + AHEAD, depth); next++)
            for (int64_t row = 0; row < rows + ST_LINE_FLOATS - 1 && a.row_stride == 1;
                 row += ST_LINE_FLOATS)
                __builtin_prefetch(a.data + next * a.column_stride + least(row, rows - 1));
        st_matrix some = {a.data + k * a.column_stride, a.row_stride, a.column_stride};
        fill_strips(to + k * ROWS, ROWS * depth, some, rows, least(AHEAD, depth - k));
    }
    return (st_strips){{to, 1, ROWS}, ROWS * depth};
}

static st_panels pack_panels(float *to, st_matrix b, int64_t depth, int64_t columns) {
    enum { AHEAD = 4 };
    const int64_t size = sizeof(float);
    int64_t whole = b.column_stride == 1 ? columns / PANEL * PANEL : 0;
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b.data + k * b.row_stride;
        for (int64_t column = 0; column < whole; column += PANEL) {
            for (int64_t line = 0; line < PANEL && k + AHEAD < depth; line += 16)
                __builtin_prefetch(row + AHEAD * b.row_stride + column + line);
            memcpy(to + column * depth + k * PANEL, row + column, PANEL * sizeof(float));
        }
    }
    for (int64_t column = whole; column < columns; column += PANEL) {
        st_block panel = {(char *)(to + column * depth), PANEL * size, size};
        st_block from = {(char *)(b.data + column * b.column_stride), b.row_stride * size,
                         b.column_stride * size};
        IN_THIS_SET(st_simd_copy)(&panel, &from, depth, least(PANEL, columns - column), (int)size);
    }
    return (st_panels){to, PANEL, PANEL * depth};
}

const st_simd_products IN_THIS_SET(st_simd_products) = {PANEL, multiply, pack_strips, pack_panels,
                                                        fill_strips};
