/* Convolutions of any window in one or two dimensions, as matrix products. The pixels under each
 * window are unfolded into a row (Chellapilla, Puri and Simard, 2006), but only for a band of
 * windows and a block of channels at a time, so that they never leave the cache.
 *
 * An image is summed block by block. One of bf16 is therefore made a group of windows at a time,
 * whose sums wait as floats. */
#include "kernels/cpu/convolution/shares.h"
#include "kernels/cpu/convolution/unfolding.h"

/* A block of weights has about so many terms, (tap, input channel), for so many output channels. */
enum { BLOCK_TERMS = 320, BLOCK_OUTPUTS = 256, MAX_TAPS = 128 };
/* In windows. A weight gradient sums over its band, and short sums are slow. */
enum { BAND = 8 * ST_STRIP_ROWS, SUMMED_BAND = 128, LEAST_WINDOWS = 128 /* of a thread */ };
enum { GROUP = 11 * BAND }; /* the weights are packed again for each */
enum { MANY_WEIGHTS = 1 << 18 };

typedef struct {
    st_dtype dtype; /* of all but the weights' gradient */
    st_window_axis down, across;
    int64_t taps, inputs, outputs; /* the last two count channels */
    int64_t input_block, output_block;
    int64_t row_floats; /* of an unfolded window */
    int64_t band;       /* windows */
    st_shares shares;   /* of the images for an input's gradient, whose windows overlap */
    int64_t group;      /* in the units of the shares' pixels */
    /* In a thread's scratch memory, after the band. */
    int64_t weights_offset, strips_offset, sums_offset;
} unfolded;

static st_window_axis axis_of(const st_instruction *instruction, int from_last) {
    st_convolution_operands operands = st_convolution_operands_of(instruction);
    const st_window *window = &instruction->attributes.window;
    int i = operands.x->shape.rank - 3 - from_last;
    if (i < 0)
        return (st_window_axis){1, 1, 1, 1, 1, 0};
    return (st_window_axis){operands.x->shape.sizes[2 + i],
                            operands.y->shape.sizes[2 + i],
                            window->size[i],
                            window->stride[i],
                            window->dilation[i],
                            window->before[i]};
}

static void lay_out_scratch(unfolded *self, st_op op) {
    int64_t strip_floats = 0, sum_floats = 0;
    self->group = st_divide_up(self->shares.pixels, self->shares.pixel_ranges);
    if (op == ST_OP_CONV_GRAD_WEIGHT) {
        strip_floats = self->band * (self->output_block + ST_STRIP_ROWS);
    } else if (self->dtype == ST_BF16 && op == ST_OP_CONV) {
        self->group = st_even_piece(self->group, GROUP, ST_STRIP_ROWS);
        sum_floats = self->group * self->output_block;
    } else if (self->dtype == ST_BF16) {
        int64_t windows = self->down.output * self->across.output;
        self->group = st_even_piece(self->group, st_divide_up(GROUP, windows), 1);
        strip_floats = self->band * st_whole_lines(self->output_block);
        sum_floats = self->group * self->down.input * self->across.input * self->input_block;
    }
    self->weights_offset = self->band * self->row_floats;
    self->strips_offset = self->weights_offset + self->row_floats * self->output_block;
    self->sums_offset = self->strips_offset + st_whole_lines(strip_floats);
    self->shares.part_floats = self->sums_offset + st_whole_lines(sum_floats);
}

static unfolded arrange(const st_cpu *cpu, const st_instruction *instruction) {
    const st_shape *weights = &st_convolution_operands_of(instruction).weights->shape;
    unfolded self = {st_cpu_storage(instruction), axis_of(instruction, 1),
                     axis_of(instruction, 0),     st_shape_span(weights, 2, weights->rank),
                     weights->sizes[1],           .outputs = weights->sizes[0]};
    int64_t panel = cpu->simd->products->panel_columns;
    int64_t lines = BLOCK_TERMS / self.taps / ST_LINE_FLOATS;
    self.input_block =
        st_cpu_min(self.inputs, st_even_piece(self.inputs, (lines > 0 ? lines : 1) * ST_LINE_FLOATS,
                                              ST_LINE_FLOATS));
    self.output_block = st_even_piece(self.outputs, BLOCK_OUTPUTS, panel);
    self.row_floats = st_whole_lines(self.taps * self.input_block);
    self.band = instruction->op == ST_OP_CONV_GRAD_WEIGHT ? SUMMED_BAND : BAND;

    int64_t images = instruction->inputs[0].shape.sizes[0];
    int64_t windows = self.down.output * self.across.output;
    int64_t ins = st_divide_up(self.inputs, self.input_block);
    int64_t outs = st_divide_up(self.outputs, self.output_block);
    if (instruction->op == ST_OP_CONV_GRAD_INPUT)
        self.shares =
            st_shares_of(cpu, instruction, ins, images, st_divide_up(LEAST_WINDOWS, windows));
    else
        self.shares =
            st_shares_of(cpu, instruction, instruction->op == ST_OP_CONV ? outs : ins * outs,
                         images * windows, LEAST_WINDOWS);
    lay_out_scratch(&self, instruction->op);
    return self;
}

/* What one thread works with. */
typedef struct {
    const unfolded *plan;
    const st_simd *simd;
    st_block x; /* or its gradient: a row for each pixel, from the first channel of `ins` on */
    bool folds; /* adds the band to x, instead of filling it from x */
    float *band, *weights, *strips, *sums;
    st_index_span ins, outs; /* the block at hand */
} worker;

static worker worker_for(const st_cpu_call *call, const st_share *share) {
    const unfolded *plan = call->state;
    return (worker){plan,
                    call->cpu->simd,
                    .folds = call->instruction->op == ST_OP_CONV_GRAD_INPUT,
                    .band = share->scratch,
                    .weights = share->scratch + plan->weights_offset,
                    .strips = share->scratch + plan->strips_offset,
                    .sums = share->scratch + plan->sums_offset};
}

static st_block block_of(const float *data, int64_t row_stride, int64_t column_stride) {
    return st_block_of((st_matrix){data, row_stride, column_stride});
}

/* An image as a row for each pixel, from one pixel and one channel on. */
static st_block pixels_of(const worker *self, const void *image, int64_t channels, int64_t pixel,
                          int64_t channel) {
    return st_block_at(st_block_of_floats(self->plan->dtype, image, channels, 1), pixel, channel);
}

/* Where the sums for a part of an image go, which has so many channels. */
static st_block sums_for(const worker *self, st_block part, int64_t channels) {
    return part.dtype == ST_F32 ? part : block_of(self->sums, channels, 1);
}

static void copy(const worker *self, st_block to, st_block from, int64_t rows, int64_t columns) {
    if (to.data != from.data)
        self->simd->copy(&to, &from, rows, columns);
}

/* Unfolds windows into the band, or folds them back. */
static void move_band(const worker *self, st_index_span windows) {
    const unfolded *plan = self->plan;
    st_unfolding unfolding = {self->simd,      plan->down, plan->across,     self->x,
                              self->ins.count, self->band, plan->row_floats, self->folds};
    st_unfolding_run(&unfolding, windows);
}

/* Where the block's filters start in the dense weights. */
static int64_t filters_offset(const worker *self, int64_t out) {
    return ((self->outs.first + out) * self->plan->inputs + self->ins.first) * self->plan->taps;
}

static st_block filters_of(const worker *self, const void *weights, int64_t out, int64_t row_stride,
                           int64_t column_stride) {
    st_dtype dtype = self->plan->dtype;
    return st_block_of_floats(dtype, st_float_at(dtype, weights, filters_offset(self, out)),
                              row_stride, column_stride);
}

/* As panels of [tap][channel][output channel]. */
static st_panels pack_weights(const worker *self, const void *weights) {
    const unfolded *plan = self->plan;
    int64_t panel = self->simd->products->panel_columns, terms = plan->taps * self->ins.count;
    st_block filters = filters_of(self, weights, 0, 1, plan->inputs * plan->taps);
    if (plan->taps == 1)
        return self->simd->products->pack_panels(self->weights, filters, terms, self->outs.count);
    for (int64_t out = 0; out < self->outs.count; out += panel)
        for (int64_t in = 0; in < self->ins.count; in++)
            copy(self,
                 block_of(self->weights + out * terms + in * panel, self->ins.count * panel, 1),
                 st_block_at(filters, in * plan->taps, out), plan->taps,
                 st_cpu_min(panel, self->outs.count - out));
    return (st_panels){self->weights, panel, panel * terms};
}

static st_strips strips_of(const float *rows, int64_t row_stride) {
    return (st_strips){{rows, row_stride, 1}, ST_STRIP_ROWS * row_stride};
}

static st_panels panels_of(const worker *self, const float *rows) {
    return (st_panels){rows, self->plan->row_floats, self->simd->products->panel_columns};
}

/* y[window][out] = band[window][term] weights[term][out] */
static void convolve_group(worker *self, const st_cpu_call *call, st_index_span group) {
    const unfolded *plan = self->plan;
    st_block y =
        pixels_of(self, st_cpu_output(call, 0), plan->outputs, group.first, self->outs.first);
    st_block sums = sums_for(self, y, self->outs.count);
    for (int64_t in = 0; in < plan->inputs; in += plan->input_block) {
        self->ins = st_index_span_from(in, plan->input_block, plan->inputs);
        self->x = pixels_of(self, st_cpu_input(call, 0), plan->inputs, 0, in);
        st_small_product product = {.a = strips_of(self->band, plan->row_floats),
                                    .b = pack_weights(self, st_cpu_input(call, 1)),
                                    .c_row_stride = st_matrix_of(sums).row_stride,
                                    .columns = self->outs.count,
                                    .depth = plan->taps * self->ins.count,
                                    .adds = in > 0};
        for (int64_t at = 0; at < group.count; at += plan->band) {
            st_index_span windows =
                st_index_span_from(group.first + at, plan->band, group.first + group.count);
            move_band(self, windows);
            product.c = (float *)st_block_at(sums, at, 0).data;
            product.rows = windows.count;
            self->simd->products->multiply(&product);
        }
    }
    copy(self, y, sums, group.count, self->outs.count);
}

static void make_output(const st_cpu_call *call, const st_share *share) {
    worker self = worker_for(call, share);
    const unfolded *plan = self.plan;
    for (int64_t block = share->first_block; block < share->end_block; block++) {
        self.outs =
            st_index_span_from(block * plan->output_block, plan->output_block, plan->outputs);
        for (int64_t at = share->first_pixel; at < share->end_pixel; at += plan->group)
            convolve_group(&self, call, st_index_span_from(at, plan->group, share->end_pixel));
    }
}

/* band[window][term] = dy[window][out] weights[out][term] */
static void fold_block(const worker *self, const void *weights, st_block dy, int64_t count) {
    const unfolded *plan = self->plan;
    for (int64_t out = 0; out < self->outs.count; out++)
        copy(self, block_of(self->weights + out * plan->row_floats, self->ins.count, 1),
             filters_of(self, weights, out, 1, plan->taps), plan->taps, self->ins.count);
    for (int64_t at = 0; at < count; at += plan->band) {
        st_index_span windows = st_index_span_from(at, plan->band, count);
        st_block rows = st_block_at(dy, at, 0);
        self->simd->products->multiply(&(st_small_product){
            .a = rows.dtype == ST_F32 ? strips_of((float *)rows.data, plan->outputs)
                                      : self->simd->products->pack_rows(
                                            self->strips, rows, windows.count, self->outs.count),
            .b = panels_of(self, self->weights),
            .c = self->band,
            .c_row_stride = plan->row_floats,
            .rows = windows.count,
            .columns = plan->taps * self->ins.count,
            .depth = self->outs.count});
        move_band(self, windows);
    }
}

static void fold_group(worker *self, const st_cpu_call *call, st_index_span images) {
    const unfolded *plan = self->plan;
    int64_t pixels = plan->down.input * plan->across.input;
    int64_t windows = plan->down.output * plan->across.output;
    st_block dx = pixels_of(self, st_cpu_output(call, 0), plan->inputs, images.first * pixels,
                            self->ins.first);
    self->x = sums_for(self, dx, self->ins.count);
    copy(self, self->x, block_of(&(float){0}, 0, 0), images.count * pixels, self->ins.count);
    for (int64_t out = 0; out < plan->outputs; out += plan->output_block) {
        self->outs = st_index_span_from(out, plan->output_block, plan->outputs);
        fold_block(
            self, st_cpu_input(call, 1),
            pixels_of(self, st_cpu_input(call, 0), plan->outputs, images.first * windows, out),
            images.count * windows);
    }
    copy(self, dx, self->x, images.count * pixels, self->ins.count);
}

static void make_input(const st_cpu_call *call, const st_share *share) {
    worker self = worker_for(call, share);
    const unfolded *plan = self.plan;
    for (int64_t block = share->first_block; block < share->end_block; block++) {
        self.ins = st_index_span_from(block * plan->input_block, plan->input_block, plan->inputs);
        for (int64_t at = share->first_pixel; at < share->end_pixel; at += plan->group)
            fold_group(&self, call, st_index_span_from(at, plan->group, share->end_pixel));
    }
}

/* weights[out][term] = dy[window][out]' band[window][term] */
static void make_weights(const st_cpu_call *call, const st_share *share) {
    worker self = worker_for(call, share);
    const unfolded *plan = self.plan;
    int64_t outs = st_divide_up(plan->outputs, plan->output_block);
    for (int64_t block = share->first_block; block < share->end_block; block++) {
        self.ins =
            st_index_span_from(block / outs * plan->input_block, plan->input_block, plan->inputs);
        self.x = pixels_of(&self, st_cpu_input(call, 1), plan->inputs, 0, self.ins.first);
        self.outs = st_index_span_from(block % outs * plan->output_block, plan->output_block,
                                       plan->outputs);
        for (int64_t at = share->first_pixel; at < share->end_pixel; at += plan->band) {
            st_index_span windows = st_index_span_from(at, plan->band, share->end_pixel);
            move_band(&self, windows);
            st_block dy =
                pixels_of(&self, st_cpu_input(call, 0), plan->outputs, at, self.outs.first);
            self.simd->products->multiply(&(st_small_product){
                .a = self.simd->products->pack_strips(self.strips, st_block_turned(dy),
                                                      self.outs.count, windows.count),
                .b = panels_of(&self, self.band),
                .c = self.weights,
                .c_row_stride = plan->row_floats,
                .rows = self.outs.count,
                .columns = plan->taps * self.ins.count,
                .depth = windows.count,
                .adds = at > share->first_pixel});
        }
        for (int64_t out = 0; out < self.outs.count; out++)
            copy(&self,
                 block_of((float *)share->output + filters_offset(&self, out), plan->taps, 1),
                 block_of(self.weights + out * plan->row_floats, 1, self.ins.count), self.ins.count,
                 plan->taps);
    }
}

static st_fitness fitness(const st_cpu *cpu, const st_instruction *instruction) {
    (void)cpu;
    const st_shape *weights = &st_convolution_operands_of(instruction).weights->shape;
    if (weights->rank > 4 || instruction->attributes.window.groups > 1 ||
        st_shape_span(weights, 2, weights->rank) > MAX_TAPS)
        return ST_DECLINES;
    /* oneDNN needs no unfolding, but it first reorders all the weights into the workspace, and it
     * fills its vectors with the channels of the input's gradient, however few they are. */
    bool thin = instruction->op == ST_OP_CONV_GRAD_INPUT && weights->sizes[1] < ST_LINE_FLOATS / 2;
    return thin || st_shape_elements(weights) >= MANY_WEIGHTS ? ST_SUITED : ST_ABLE;
}

static st_status workspace(const st_cpu *cpu, const st_instruction *instruction, int64_t *bytes,
                           st_error *error) {
    (void)error;
    unfolded self = arrange(cpu, instruction);
    *bytes = st_shares_workspace_bytes(&self.shares);
    return ST_OK;
}

static st_status prepare(st_cpu_call *call, st_error *error) {
    unfolded self = arrange(call->cpu, call->instruction);
    call->state = st_pool_copy(call->pool, &self, 1, sizeof self);
    return call->state ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_status run(const st_cpu_call *call, st_error *error) {
    (void)error;
    st_op op = call->instruction->op;
    st_shares_run(&((const unfolded *)call->state)->shares, call,
                  op == ST_OP_CONV              ? make_output
                  : op == ST_OP_CONV_GRAD_INPUT ? make_input
                                                : make_weights);
    return ST_OK;
}

const st_kernel st_convolution_unfolded = {"unfolded", fitness, .workspace = workspace,
                                           .prepare = prepare, .run = run};
