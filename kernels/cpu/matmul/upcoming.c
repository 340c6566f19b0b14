/* Which cache lines a step fetches. */
#include "kernels/cpu/matmul/upcoming.h"

/* Of `runs` stretches of `bytes`, `stride` apart. Short ones are walked across, so that the list
 * has few entries. */
static void add_runs(st_upcoming *self, const char *first, int64_t stride, int64_t runs,
                     int64_t bytes) {
    const int64_t line = ST_CPU_ALIGNMENT;
    if (stride >= 0 && stride < bytes + line) {
        bytes += (runs - 1) * stride;
        runs = 1;
    }
    int64_t skew = stride % line == 0 ? (int64_t)((uintptr_t)first % line) : line - 1;
    int64_t lines = st_divide_up(skew + bytes, line);
    for (int64_t i = 0; i < st_cpu_min(runs, lines) && self->count < ST_UPCOMING_CAPACITY; i++)
        self->lines[self->count++] = lines >= runs ? (st_lines){first + i * stride, line, lines}
                                                   : (st_lines){first + i * line, stride, runs};
}

/* As far as there is room, and if its rows or its columns are contiguous. */
static void add_block(st_upcoming *self, st_block block, int64_t rows, int64_t columns,
                      int64_t element_bytes) {
    if (rows <= 0 || columns <= 0)
        return;
    if (block.column_stride == element_bytes)
        add_runs(self, block.data, block.row_stride, rows, columns * element_bytes);
    else if (block.row_stride == element_bytes)
        add_runs(self, block.data, block.column_stride, columns, rows * element_bytes);
}

static void expect(st_upcoming *list, const st_matmul_worker *self, int operand,
                   const st_region *where) {
    add_block(list, st_region_of(self, operand, where), where->rows, where->columns,
              self->blocking->views[operand].element_bytes);
}

/* The last steps of a pass share the fetching of a factor of the next, in the order in which it
 * lies in memory, and as far as the cache has room. */
static void expect_share(st_upcoming *list, const st_matmul_worker *self, int64_t rows_left,
                         int64_t rows, st_block factor, int64_t runs, int64_t length) {
    enum { MOST_STEPS = 32, MOST_BYTES = 256 << 10 };
    int64_t steps = st_cpu_min(st_divide_up(rows, self->blocking->step_rows), MOST_STEPS);
    int64_t step = steps - st_divide_up(rows_left, self->blocking->step_rows);
    if (step < 0)
        return;
    int64_t size = st_float_bytes(factor.dtype);
    if (factor.column_stride != size) {
        int64_t columns = length;
        factor = st_block_turned(factor);
        length = runs;
        runs = columns;
    }
    runs = st_cpu_min(runs, MOST_BYTES / (length * size));
    int64_t first = runs * step / steps;
    factor.data += first * factor.row_stride;
    add_block(list, factor, runs * (step + 1) / steps - first, length, size);
}

static void expect_next_pass(st_upcoming *list, const st_matmul_worker *self, const st_pass *work,
                             int64_t row) {
    const st_blocking *blocking = self->blocking;
    const st_pass *next = work->next;
    int64_t rows = work->block.rows;
    if (blocking->a_order == ST_A_BY_COLUMNS)
        expect_share(list, self, rows - row, rows, st_pass_a(self, next, 0, 0), next->block.rows,
                     next->depth);
    expect_share(
        list, self, rows - row, rows,
        st_blocking_at(blocking, blocking->b, &next->block.entry, next->k, next->block.column),
        next->depth, next->block.columns);
}

/* Past the block's last row comes the first of the next pass. */
static void expect_a(st_upcoming *list, const st_matmul_worker *self, const st_pass *work,
                     st_pass_slice ahead) {
    if (ahead.rows <= 0) {
        if (!work->next)
            return;
        work = work->next;
        ahead.row = 0;
        ahead.rows = st_cpu_min(work->block.rows, self->blocking->a_order == ST_A_PACKED
                                                      ? ST_BAND_ROWS
                                                      : self->blocking->step_rows);
        ahead.depth = st_cpu_min(ahead.depth, work->depth - ahead.k);
    }
    if (ahead.depth > 0)
        add_block(list, st_pass_a(self, work, ahead.row, ahead.k), ahead.rows, ahead.depth,
                  self->blocking->views[self->blocking->a].element_bytes);
}

/* Lists what the epilogue of the step at `row` touches, and what the next step does. */
static void expect_steps(st_upcoming *list, const st_matmul_worker *self, const st_pass *work,
                         int64_t row, st_pass_slice ahead) {
    const st_blocking *blocking = self->blocking;
    if (blocking->a_order != ST_A_BY_COLUMNS)
        expect_a(list, self, work, ahead);
    if (blocking->holds_sums && work->k + work->depth == blocking->depth) {
        st_region now = st_region_rows(&work->block, row, blocking->step_rows);
        for (int i = 0; i < blocking->operand_count; i++)
            if (i != blocking->a && i != blocking->b && blocking->strides[i].row != 0 &&
                (i == 0 || blocking->runs_chain))
                expect(list, self, i, &now);
    }
    st_region next = st_region_rows(&work->block, row + blocking->step_rows, blocking->step_rows);
    if (next.rows <= 0)
        return;
    if (!blocking->holds_sums || work->depth < blocking->depth)
        add_block(list, st_pass_sums(self, &work->block, row + blocking->step_rows), next.rows,
                  next.columns, sizeof(float));
    for (int i = 0; i < st_pass_addend_count(blocking, work); i++)
        if (blocking->strides[blocking->addends[i]].row != 0)
            expect(list, self, blocking->addends[i], &next);
}

void st_upcoming_list(st_upcoming *list, const st_matmul_worker *self, const st_pass *work,
                      int64_t row, st_pass_slice ahead) {
    list->count = 0;
    expect_steps(list, self, work, row, ahead);
    if (work->next)
        expect_next_pass(list, self, work, row);
}
