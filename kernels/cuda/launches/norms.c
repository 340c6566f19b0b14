/* The launches of gpu/rows.cu, gpu/loss.cu and gpu/columns.cu, which see their first operand as a
 * dense matrix. */
#include "kernels/cuda/launches/packs.h"

enum {
    MAX_COLUMNS = 1 << 30,     /* so that a column, and a few steps past it, fit in an int */
    FINISHING_TEAM = 8,        /* small, since the columns are few and the splits many */
    LAYER_GRADIENT_BLOCKS = 2, /* on a multiprocessor: as many as its registers hold */
    LAYER_GRADIENT_TURNS = 2,  /* the fewest rows that are worth a team's partial sums */
};

_Static_assert(ST_GPU_HARD_SWISH + 1 == ST_ACTIVATION_COUNT, "columns.cu lacks an activation");

static const struct {
    const void *(*kernel)(int width);
    uint32_t packed; /* bit i: it moves `data[i]` in packs */
    bool any_length; /* of row can be packed */
} operations[ST_OP_COUNT] = {
    [ST_OP_SOFTMAX] = {st_gpu_softmax, 0x3, false},
    [ST_OP_SOFTMAX_GRAD] = {st_gpu_softmax_grad, 0x7, false},
    [ST_OP_LAYER_NORM] = {st_gpu_layer_norm, 0xf, false},
    [ST_OP_LAYER_NORM_GRAD] = {st_gpu_layer_norm_grad, 0x127, false},
    [ST_OP_CROSS_ENTROPY] = {st_gpu_cross_entropy, 0x1, true},
    [ST_OP_CROSS_ENTROPY_GRAD] = {st_gpu_cross_entropy_grad, 0x11, true},
    [ST_OP_BATCH_NORM] = {st_gpu_batch_norm, 0xff, false},
    [ST_OP_BATCH_NORM_GRAD] = {st_gpu_batch_norm_grad, 0x3ff, false},
};

typedef struct {
    int64_t rows, columns;
    int width;
} matrix;

/* With the widest packs that its shape allows. */
static matrix matrix_of(const st_instruction *instruction) {
    const st_operand *x = instruction->inputs;
    bool by_channel = st_op_describe(instruction->op)->layout == ST_LAYOUT_CHANNELS_LAST;
    int64_t columns = x->shape.rank == 0 ? 1 : x->shape.sizes[by_channel ? 1 : x->shape.rank - 1];
    return (matrix){columns ? st_shape_elements(&x->shape) / columns : 0, columns,
                    st_cuda_width(x->dtype, operations[instruction->op].any_length ? 0 : columns)};
}

/* Gives the matrix with the packs that the operands' addresses allow. */
static st_status describe(const st_instruction *instruction, st_gpu_arguments *arguments, matrix *m,
                          st_error *error) {
    *m = matrix_of(instruction);
    if (m->columns > MAX_COLUMNS)
        return ST_FAIL(error, ST_FAILED, "its rows have more than %d elements", MAX_COLUMNS);
    if (!st_cuda_are_aligned(arguments, operations[instruction->op].packed))
        m->width = 1;
    arguments->matrix.rows = m->rows;
    arguments->matrix.columns = (int)m->columns;
    arguments->matrix.epsilon = (float)instruction->attributes.norm.epsilon;
    return ST_OK;
}

static int team_along(const st_cuda *cuda, matrix m) {
    return st_cuda_team_along(cuda, m.rows, st_divide_up(m.columns, m.width), ST_GPU_HELD_PACKS);
}

static int team_across(matrix m) {
    return st_cuda_team_across(m.columns / m.width, m.width);
}

static st_status prepare_rows(st_cuda_call *call, st_error *error) {
    st_gpu_arguments arguments = st_cuda_arguments(call);
    matrix m;
    ST_TRY(describe(call->instruction, &arguments, &m, error));
    arguments.matrix.rms = call->instruction->attributes.norm.rms != 0;
    arguments.team = team_along(call->cuda, m);
    return st_cuda_add_kernel(call, operations[call->instruction->op].kernel(m.width),
                              st_cuda_blocks(call->cuda, m.rows * arguments.team), 1, &arguments,
                              error);
}

const st_kernel st_cuda_rows = {.prepare = prepare_rows};

/* How many blocks share the rows, and so how many partial sums a column has. Each gets a row. */
static int splits_of(const st_cuda *cuda, const st_instruction *instruction) {
    matrix m = matrix_of(instruction);
    if (m.rows == 0)
        return 0;
    if (instruction->op == ST_OP_LAYER_NORM_GRAD)
        return (int)st_cuda_clamp(m.rows * team_along(cuda, m) / ST_GPU_THREADS /
                                      LAYER_GRADIENT_TURNS,
                                  1, (int64_t)LAYER_GRADIENT_BLOCKS * cuda->multiprocessors);
    return st_cuda_splits(cuda, st_divide_up(m.columns / m.width, team_across(m)),
                          m.rows * team_across(m) / ST_GPU_THREADS);
}

static st_status workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)error;
    *bytes =
        matrix_of(instruction).columns * 2 * splits_of(cuda, instruction) * st_dtype_bytes(ST_F32);
    return ST_OK;
}

static st_status add_finish(st_cuda_call *call, const void *kernel, st_gpu_arguments arguments,
                            st_error *error) {
    arguments.team = FINISHING_TEAM;
    return st_cuda_add_kernel(call, kernel, st_divide_up(arguments.matrix.columns, FINISHING_TEAM),
                              1, &arguments, error);
}

static st_status prepare_layer_gradient(st_cuda_call *call, st_error *error) {
    st_gpu_arguments arguments = st_cuda_arguments(call);
    matrix m;
    ST_TRY(describe(call->instruction, &arguments, &m, error));
    arguments.matrix.rms = call->instruction->attributes.norm.rms != 0;
    arguments.matrix.splits = splits_of(call->cuda, call->instruction);
    arguments.team = team_along(call->cuda, m);
    ST_TRY(st_cuda_add_kernel(call, operations[ST_OP_LAYER_NORM_GRAD].kernel(m.width),
                              arguments.matrix.splits, 1, &arguments, error));
    return add_finish(call, st_gpu_finish_gradients(), arguments, error);
}

const st_kernel st_cuda_layer_gradient = {.workspace = workspace,
                                          .prepare = prepare_layer_gradient};

/* Moves the optional input to the end, so that the other operands always have the same places. */
static st_gpu_arguments batch_norm_arguments(const st_cuda_call *call) {
    const st_instruction *instruction = call->instruction;
    st_instruction required = *instruction;
    required.input_count = instruction->op == ST_OP_BATCH_NORM ? 3 : 5;
    st_gpu_arguments arguments = st_cuda_arguments(
        &(st_cuda_call){.cuda = call->cuda, .instruction = &required, .arena = call->arena});
    if (instruction->input_count > required.input_count)
        st_cuda_bind(call, &instruction->inputs[required.input_count],
                     st_operand_count(&required) + 1, &arguments);
    arguments.matrix.activation = (int)instruction->attributes.batch_norm.activation;
    return arguments;
}

static st_status prepare_batch_norm(st_cuda_call *call, st_error *error) {
    st_op op = call->instruction->op;
    st_gpu_arguments arguments = batch_norm_arguments(call);
    matrix m;
    ST_TRY(describe(call->instruction, &arguments, &m, error));
    arguments.team = team_across(m);
    int splits = arguments.matrix.splits = splits_of(call->cuda, call->instruction);
    int64_t blocks = st_divide_up(m.columns / m.width, arguments.team);
    bool forward = op == ST_OP_BATCH_NORM;
    const void *sums = (forward ? st_gpu_batch_moments : st_gpu_batch_gradient_sums)(m.width);
    ST_TRY(st_cuda_add_kernel(call, sums, blocks, splits, &arguments, error));
    ST_TRY(add_finish(call, forward ? st_gpu_finish_moments() : st_gpu_finish_gradients(),
                      arguments, error));
    return st_cuda_add_kernel(call, operations[op].kernel(m.width), blocks, splits, &arguments,
                              error);
}

const st_kernel st_cuda_batch_norm = {.workspace = workspace, .prepare = prepare_batch_norm};
