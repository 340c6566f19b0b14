/* The steps of a pass: multiply, pack some of A for later, and run the epilogue. */
#include "kernels/cpu/matmul/pass.h"

#include "kernels/cpu/matmul/upcoming.h"

/* Long rows are tiles of their own, as every operand whose rows are contiguous is then read where
 * it lies. */
static void run_epilogue(const st_matmul_worker *self, const st_region *band, st_block sums) {
    enum { LONG_ROW = 96 };
    const st_blocking *blocking = self->blocking;
    st_block blocks[ST_BLOCKING_MAX_OPERANDS];
    int count = blocking->operand_count - 1;
    for (int i = 0; i < count; i++)
        blocks[i] = i == blocking->a ? sums
                                     : st_blocking_at(blocking, i + (i > blocking->a), &band->entry,
                                                      band->row, band->column);
    int64_t step = band->columns >= LONG_ROW ? 1 : ST_TILE_ELEMENTS / band->columns;
    for (int64_t row = 0; row < band->rows; row += step) {
        for (int i = 0; i < count && row > 0; i++)
            blocks[i].data += step * blocks[i].row_stride;
        st_tile tile = {self->simd, st_cpu_min(step, band->rows - row), band->columns};
        st_cpu_chain_run(self->epilogue, self->scratch, &tile, blocks);
    }
}

void st_pass_finish(const st_matmul_worker *self, const st_region *region, st_block sums) {
    if (self->epilogue) {
        run_epilogue(self, region, sums);
        return;
    }
    st_block c = st_region_of(self, 0, region);
    self->simd->copy(&c, &sums, region->rows, region->columns);
}

/* Where the packed band that holds a block's `row` lies. Bands take two places in turns. */
static float *band_at(const st_matmul_worker *self, int64_t row) {
    const st_blocking *blocking = self->blocking;
    return self->workspace + blocking->strips_offset +
           row / ST_BAND_ROWS % 2 * blocking->band_floats;
}

static st_strips strips_at(const st_matmul_worker *self, const st_pass *work, int64_t row,
                           int64_t rows) {
    const st_blocking *blocking = self->blocking;
    int64_t terms = st_blocking_terms(blocking, work->depth);
    if (blocking->a_order == ST_A_PACKED)
        return (st_strips){{band_at(self, row) + row % ST_BAND_ROWS * terms, 1, ST_STRIP_ROWS},
                           ST_STRIP_ROWS * terms};
    st_block a = st_pass_a(self, work, row, 0);
    if (blocking->a_order == ST_A_PACKED_ROWS)
        return blocking->products->pack_rows(band_at(self, 0), a, rows, work->depth);
    st_matrix matrix = st_matrix_of(a);
    return (st_strips){matrix, ST_STRIP_ROWS * matrix.row_stride};
}

/* What the step at `row` gets ready for later ones: the next step's rows, or if A is packed, its
 * share of the next band's depth. */
static st_pass_slice slice_after(const st_matmul_worker *self, const st_pass *work, int64_t row) {
    int64_t step = self->blocking->step_rows, rows = work->block.rows;
    if (self->blocking->a_order != ST_A_PACKED)
        return (st_pass_slice){row + step, st_cpu_min(step, rows - row - step), 0, work->depth};
    int64_t within = row % ST_BAND_ROWS, next = row - within + ST_BAND_ROWS;
    int64_t terms = st_blocking_terms(self->blocking, work->depth);
    int64_t term_depth = self->blocking->products->term_depth;
    int64_t k = terms * within / ST_BAND_ROWS * term_depth;
    int64_t end = st_cpu_min(terms * (within + step) / ST_BAND_ROWS * term_depth, work->depth);
    return (st_pass_slice){next, st_cpu_min(ST_BAND_ROWS, rows - next), k, end - k};
}

static void pack_slice(const st_matmul_worker *self, const st_pass *work, st_pass_slice part) {
    const st_blocking *blocking = self->blocking;
    if (blocking->a_order == ST_A_PACKED && part.rows > 0)
        blocking->products->fill_strips(
            band_at(self, part.row) + st_blocking_terms(blocking, part.k) * ST_STRIP_ROWS,
            ST_STRIP_ROWS * st_blocking_terms(blocking, work->depth),
            st_pass_a(self, work, part.row, part.k), part.rows, part.depth);
}

static void run_step(const st_matmul_worker *self, const st_pass *work, st_panels b, int64_t row) {
    const st_blocking *blocking = self->blocking;
    st_region step = st_region_rows(&work->block, row, blocking->step_rows);
    st_pass_slice ahead = slice_after(self, work, row);
    st_upcoming upcoming;
    st_upcoming_list(&upcoming, self, work, row, ahead);
    st_block sums = st_pass_sums(self, &work->block, row);
    st_small_product product = {.a = strips_at(self, work, row, step.rows),
                                .b = b,
                                .c = (float *)sums.data,
                                .c_row_stride = st_matrix_of(sums).row_stride,
                                .rows = step.rows,
                                .columns = step.columns,
                                .depth = st_blocking_terms(blocking, work->depth),
                                .adds = work->k > 0,
                                .addend_count = st_pass_addend_count(blocking, work),
                                .upcoming = upcoming.lines,
                                .upcoming_count = upcoming.count};
    for (int i = 0; i < product.addend_count; i++)
        product.addends[i] = st_matrix_of(st_region_of(self, blocking->addends[i], &step));
    blocking->products->multiply(&product);
    pack_slice(self, work, ahead);
    if (blocking->holds_sums && work->k + work->depth == blocking->depth)
        st_pass_finish(self, &step, sums);
}

void st_pass_run(const st_matmul_worker *self, const st_pass *work) {
    const st_blocking *blocking = self->blocking;
    const st_simd_products *products = blocking->products;
    const st_region *block = &work->block;
    st_block b = st_blocking_at(blocking, blocking->b, &block->entry, work->k, block->column);
    st_panels panels = products->pack_panels(self->workspace, b, work->depth, block->columns);
    if (blocking->a_order == ST_A_PACKED)
        products->pack_strips(band_at(self, 0), st_pass_a(self, work, 0, 0),
                              st_cpu_min(ST_BAND_ROWS, block->rows), work->depth);
    for (int64_t row = 0; row < block->rows; row += blocking->step_rows)
        run_step(self, work, panels, row);
}
