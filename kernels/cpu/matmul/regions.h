/* The parts of a matmul C = A B that a thread works on, and where in memory each of them lies. */
#pragma once

#include "kernels/cpu/elementwise/chain.h"
#include "kernels/cpu/matmul/blocking.h"

/* A rectangle of one entry's C. */
typedef struct {
    st_position entry;
    int64_t row, column, rows, columns;
} st_region;

/* The terms [k, k + depth) of a block's sums. */
typedef struct st_pass {
    st_region block;
    int64_t k, depth;
    const struct st_pass *next; /* that this thread runs; or NULL */
} st_pass;

/* A rectangle of a pass's part of A. */
typedef struct {
    int64_t row, rows, k, depth;
} st_pass_slice;

/* What one thread works with. */
typedef struct {
    const st_simd *simd;
    const st_blocking *blocking;
    const st_cpu_chain *epilogue; /* or NULL */
    st_cpu_chain_scratch *scratch;
    float *workspace;
} st_matmul_worker;

static inline st_block st_blocking_at(const st_blocking *blocking, int operand,
                                      const st_position *entry, int64_t row, int64_t column) {
    const st_view *view = &blocking->views[operand];
    st_matrix_strides strides = blocking->strides[operand];
    int64_t offset = st_view_offset(view, entry) + row * strides.row + column * strides.column;
    return (st_block){view->data + offset, strides.row, strides.column, blocking->dtypes[operand]};
}

/* As many of the rows [row, row + rows) of a block as it has. */
static inline st_region st_region_rows(const st_region *block, int64_t row, int64_t rows) {
    st_region some = *block;
    some.row += row;
    some.rows = st_cpu_min(rows, block->rows - row);
    return some;
}

static inline st_block st_region_of(const st_matmul_worker *self, int operand,
                                    const st_region *where) {
    return st_blocking_at(self->blocking, operand, &where->entry, where->row, where->column);
}

/* Addends come in the last pass, as in a chain; but in the first if sums may overwrite them. */
static inline int st_pass_addend_count(const st_blocking *blocking, const st_pass *work) {
    bool adds = blocking->holds_sums ? work->k + work->depth == blocking->depth : work->k == 0;
    return adds ? blocking->addend_count : 0;
}

/* Where the sums of a block's rows go, from `row` on. */
static inline st_block st_pass_sums(const st_matmul_worker *self, const st_region *block,
                                    int64_t row) {
    const st_blocking *blocking = self->blocking;
    if (!blocking->holds_sums)
        return st_blocking_at(blocking, 0, &block->entry, block->row + row, block->column);
    int64_t waiting = blocking->pass_depth < blocking->depth ? row : 0;
    float *sums = self->workspace + blocking->sums_offset + waiting * block->columns;
    return st_block_of((st_matrix){sums, block->columns, 1});
}

static inline st_block st_pass_a(const st_matmul_worker *self, const st_pass *work, int64_t row,
                                 int64_t k) {
    return st_blocking_at(self->blocking, self->blocking->a, &work->block.entry,
                          work->block.row + row, work->k + k);
}
