/* Convolutions of 3 x 3 and stride 1, by Winograd's minimal filtering (simd/winograd.c). Tiles of
 * 4 x 4 pixels take a quarter of the multiplications, and tiles of 2 x 2 four ninths.
 *
 * Each point of the transformed tiles is a matrix product of its own. Transformed filters are four
 * times the weights' size, so they are made a block at a time, just before use: making them again
 * for the next band of tiles takes less than fetching them from beyond the second-level cache. */
#include "kernels/cpu/simd/winograd.h"

#include "kernels/cpu/convolution/shares.h"

#include <string.h>

enum { FILTER = 9, MAX_POINTS = 36 };

/* The pixel at (0, 0) of a tile's square lies `top` rows above the tile, and `left` columns before.
 */
typedef struct {
    int64_t channels, height, width, top, left;
    int side;      /* of a square */
    int64_t block; /* the channels that are transformed together */
} image;

/* The input's gradient is the convolution of the output's, with the filters flipped. `patches` is
 * then dy, and `tiles` dx. */
typedef struct {
    st_dtype dtype; /* of all but the weights' gradient */
    int tile, points;
    image patches, tiles;
    int64_t down, across; /* tiles of an image */
    int64_t band;         /* the tiles that are transformed together */
    st_shares shares;
    /* In a thread's scratch memory, which starts with the pixel that stands for all padding. */
    int64_t patches_offset, tiles_offset, filters_offset;
} winograd;

static int64_t blocks_of(const image *of) {
    return st_divide_up(of->channels, of->block);
}

static int64_t channels_from(const image *of, int64_t first) {
    return st_cpu_min(of->block, of->channels - first);
}

/* With a line to spare, so that a tile's points do not all fall in one set of the cache. */
static int64_t point_stride(int64_t rows, int64_t columns) {
    return rows * columns + ST_LINE_FLOATS;
}

/* In channels, and in tiles. A block of filters and a band's two images take about 1 MiB. */
enum { WIDE = 64, NARROW = 32, SUMMED_ROWS = 8 * ST_STRIP_ROWS };
enum { SHORT_BAND = 3 * ST_STRIP_ROWS, BAND = 6 * ST_STRIP_ROWS, LONGEST_BAND = 64 };

static void cut_channels(image *of, int64_t most) {
    of->block = st_even_piece(of->channels, of->channels <= WIDE ? WIDE : most, ST_LINE_FLOATS);
}

static void choose_blocks(winograd *self, const st_cpu *cpu, const st_instruction *instruction) {
    bool to_weights = instruction->op == ST_OP_CONV_GRAD_WEIGHT;
    cut_channels(&self->patches, to_weights ? WIDE : NARROW);
    cut_channels(&self->tiles, to_weights ? SUMMED_ROWS : WIDE);
    int64_t ins = blocks_of(&self->patches), outs = blocks_of(&self->tiles);
    int64_t tiles = instruction->inputs[0].shape.sizes[0] * self->down * self->across;
    self->shares = st_shares_of(cpu, instruction, to_weights ? ins * outs : outs, tiles, BAND);
    int64_t each = st_divide_up(tiles, self->shares.pixel_ranges);
    /* One band for all is transformed only once, and so is one block of filters. */
    if (to_weights)
        self->band = st_even_piece(each, each <= LONGEST_BAND ? LONGEST_BAND : BAND, 1);
    else
        self->band = st_even_piece(each, ins * outs == 1 ? SHORT_BAND : BAND, ST_STRIP_ROWS);
}

static image image_of(const st_operand *operand, int side, int64_t top, int64_t left) {
    const int64_t *sizes = operand->shape.sizes;
    return (image){sizes[1], sizes[2], sizes[3], top, left, side, 0};
}

static winograd arrange(const st_cpu *cpu, const st_instruction *instruction, int tile) {
    st_convolution_operands operands = st_convolution_operands_of(instruction);
    const int64_t *before = instruction->attributes.window.before;
    bool flipped = instruction->op == ST_OP_CONV_GRAD_INPUT;
    winograd self = {
        .dtype = st_cpu_storage(instruction),
        .tile = tile,
        .points = (tile + 2) * (tile + 2),
        .patches = flipped ? image_of(operands.y, tile + 2, 2 - before[0], 2 - before[1])
                           : image_of(operands.x, tile + 2, before[0], before[1]),
        .tiles = image_of(flipped ? operands.x : operands.y, tile, 0, 0),
    };
    self.down = st_divide_up(self.tiles.height, tile);
    self.across = st_divide_up(self.tiles.width, tile);
    choose_blocks(&self, cpu, instruction);
    int64_t held = instruction->op == ST_OP_CONV_GRAD_WEIGHT ? 1 : blocks_of(&self.patches);
    self.patches_offset = st_whole_lines(self.patches.channels + self.tiles.channels);
    self.tiles_offset =
        self.patches_offset + held * self.points * point_stride(self.band, self.patches.block);
    self.filters_offset =
        self.tiles_offset + self.points * point_stride(self.band, self.tiles.block);
    self.shares.part_floats =
        self.filters_offset + self.points * point_stride(self.patches.block, self.tiles.block);
    return self;
}

/* What one thread works with. */
typedef struct {
    const winograd *plan;
    const st_simd *simd;
    float *zeros, *discarded; /* a pixel each */
    st_points patches;        /* [block of channels][point][tile][channel] */
    st_points tiles;          /* [point][tile][channel] */
    st_points filters;        /* [point][channel][channel] */
} worker;

static worker worker_for(const st_cpu_call *call, const st_share *share) {
    const winograd *plan = call->state;
    float *scratch = share->scratch;
    int64_t in = plan->patches.block, out = plan->tiles.block;
    memset(scratch, 0, plan->patches_offset * sizeof(float));
    return (worker){
        plan,
        call->cpu->simd,
        scratch,
        scratch + plan->patches.channels,
        {scratch + plan->patches_offset, point_stride(plan->band, in), plan->tile},
        {scratch + plan->tiles_offset, point_stride(plan->band, out), plan->tile},
        {scratch + plan->filters_offset, point_stride(in, out), plan->tile},
    };
}

static st_points moved(st_points points, int64_t floats) {
    points.data += floats;
    return points;
}

static void find_pixels(void **pixels, const winograd *plan, const image *of, void *data,
                        int64_t tile, float *outside) {
    int64_t left = tile % plan->across * plan->tile - of->left, row = tile / plan->across;
    int64_t top = row % plan->down * plan->tile - of->top,
            rows_above = row / plan->down * of->height;
    for (int64_t y = top; y < top + of->side; y++)
        for (int64_t x = left; x < left + of->side; x++)
            *pixels++ = y >= 0 && y < of->height && x >= 0 && x < of->width
                            ? st_float_at(plan->dtype, data,
                                          ((rows_above + y) * of->width + x) * of->channels)
                            : outside;
}

/* Transforms some blocks of channels, for a band of tiles. */
static void read_band(const worker *self, st_points to, const image *of, void *data,
                      st_index_span band, st_index_span blocks) {
    void *pixels[MAX_POINTS];
    for (int64_t i = 0; i < band.count; i++) {
        find_pixels(pixels, self->plan, of, data, band.first + i, self->zeros);
        for (int64_t block = 0; block < blocks.count; block++) {
            int64_t first = (blocks.first + block) * of->block;
            self->simd->winograd->from_pixels(
                self->plan->dtype,
                moved(to, block * self->plan->points * to.stride + i * of->block), pixels, of->side,
                first, first + channels_from(of, first));
        }
    }
}

static void write_band(const worker *self, void *data, st_index_span band, int64_t first) {
    const image *of = &self->plan->tiles;
    void *pixels[MAX_POINTS];
    for (int64_t i = 0; i < band.count; i++) {
        find_pixels(pixels, self->plan, of, data, band.first + i, self->discarded);
        self->simd->winograd->to_pixels(self->plan->dtype, pixels,
                                        moved(self->tiles, i * of->block), first,
                                        first + channels_from(of, first));
    }
}

/* c = a b at every point. The product gives the sizes, and the strides within a point. */
static void multiply_points(const worker *self, st_small_product product, st_points a, st_points b,
                            st_points c) {
    product.a.strip_stride = ST_STRIP_ROWS * product.a.matrix.row_stride;
    product.b.row_stride = product.c_row_stride;
    product.b.panel_stride = self->simd->products->panel_columns;
    for (int point = 0; point < self->plan->points; point++) {
        product.a.matrix.data = a.data + point * a.stride;
        product.b.data = b.data + point * b.stride;
        product.c = c.data + point * c.stride;
        self->simd->products->multiply(&product);
    }
}

static void read_filters(const worker *self, const st_cpu_call *call, int64_t in, int64_t out) {
    const image *patches = &self->plan->patches, *tiles = &self->plan->tiles;
    bool flipped = call->instruction->op == ST_OP_CONV_GRAD_INPUT;
    st_block filters = st_block_of_floats(self->plan->dtype, st_cpu_input(call, 1),
                                          flipped ? tiles->channels * FILTER : FILTER,
                                          flipped ? FILTER : patches->channels * FILTER);
    self->simd->winograd->from_filters(self->filters, tiles->block, st_block_at(filters, in, out),
                                       channels_from(patches, in), channels_from(tiles, out),
                                       flipped);
}

/* tiles[tile][out] = patches[tile][in] filters[in][out] */
static void make_images(const st_cpu_call *call, const st_share *share) {
    worker self = worker_for(call, share);
    const winograd *plan = self.plan;
    int64_t blocks = blocks_of(&plan->patches);
    bool one_block = blocks == 1 && share->end_block - share->first_block == 1;
    for (int64_t tile = share->first_pixel; tile < share->end_pixel; tile += plan->band) {
        st_index_span band = st_index_span_from(tile, plan->band, share->end_pixel);
        read_band(&self, self.patches, &plan->patches, st_cpu_input(call, 0), band,
                  (st_index_span){0, blocks});
        for (int64_t block = share->first_block; block < share->end_block; block++) {
            int64_t out = block * plan->tiles.block;
            for (int64_t i = 0, in = 0; i < blocks; i++, in += plan->patches.block) {
                if (!one_block || tile == share->first_pixel)
                    read_filters(&self, call, in, out);
                st_small_product product = {.a.matrix = {NULL, plan->patches.block, 1},
                                            .c_row_stride = plan->tiles.block,
                                            .rows = band.count,
                                            .columns =
                                                st_whole_lines(channels_from(&plan->tiles, out)),
                                            .depth = channels_from(&plan->patches, in),
                                            .adds = i > 0};
                multiply_points(&self, product,
                                moved(self.patches, i * plan->points * self.patches.stride),
                                self.filters, self.tiles);
            }
            write_band(&self, share->output, band, out);
        }
    }
}

/* filters[out][in] = tiles[tile][out]' patches[tile][in] */
static void make_weights(const st_cpu_call *call, const st_share *share) {
    worker self = worker_for(call, share);
    const winograd *plan = self.plan;
    const image *patches = &plan->patches, *tiles = &plan->tiles;
    bool one_band = share->end_pixel - share->first_pixel <= plan->band;
    for (int64_t block = share->first_block; block < share->end_block; block++) {
        st_index_span ins = {block / blocks_of(tiles), 1}, outs = {block % blocks_of(tiles), 1};
        int64_t in = ins.first * patches->block, out = outs.first * tiles->block;
        st_small_product product = {.a.matrix = {NULL, 1, tiles->block},
                                    .c_row_stride = patches->block,
                                    .rows = channels_from(tiles, out),
                                    .columns = st_whole_lines(channels_from(patches, in))};
        for (int64_t tile = share->first_pixel; tile < share->end_pixel; tile += plan->band) {
            st_index_span band = st_index_span_from(tile, plan->band, share->end_pixel);
            if (!one_band || out == 0 || block == share->first_block)
                read_band(&self, self.patches, patches, st_cpu_input(call, 1), band, ins);
            read_band(&self, self.tiles, tiles, st_cpu_input(call, 0), band, outs);
            product.depth = band.count;
            product.adds = tile > share->first_pixel;
            multiply_points(&self, product, self.tiles, self.patches, self.filters);
        }
        for (int64_t row = 0; row < product.rows; row++)
            self.simd->winograd->to_filters(
                (float *)share->output + ((out + row) * patches->channels + in) * FILTER,
                moved(self.filters, row * patches->block), channels_from(patches, in));
    }
}

static st_status run(const st_cpu_call *call, st_error *error) {
    (void)error;
    st_shares_run(&((const winograd *)call->state)->shares, call,
                  call->instruction->op == ST_OP_CONV_GRAD_WEIGHT ? make_weights : make_images);
    return ST_OK;
}

static bool applies(const st_instruction *instruction) {
    const st_window *window = &instruction->attributes.window;
    bool fits = instruction->inputs[0].shape.rank == 4 && window->groups == 1;
    for (int axis = 0; axis < 2; axis++)
        fits &= window->size[axis] == 3 && window->stride[axis] == 1 && window->dilation[axis] == 1;
    return fits;
}

/* The time for each pair of channels, in multiplications. Transforms count as so many more channels
 * and tiles. */
static double cost_of(const winograd *self) {
    enum { PATCH_CHANNELS = 16, FILTER_TILES = 10 };
    const st_shares *shares = &self->shares;
    double in = (double)self->patches.channels, out = (double)self->tiles.channels;
    double tiles = (double)st_divide_up(shares->pixels, shares->pixel_ranges);
    return self->points * (tiles + FILTER_TILES) *
           (1 + PATCH_CHANNELS / in + PATCH_CHANNELS / out) / shares->block_ranges;
}

static st_fitness fitness(const st_cpu *cpu, const st_instruction *instruction, int tile) {
    if (!applies(instruction))
        return ST_DECLINES;
    winograd self = arrange(cpu, instruction, tile), small = arrange(cpu, instruction, 2);
    const st_shape *y = &st_convolution_operands_of(instruction).y->shape;
    double pixels = (double)st_shape_elements(y) / (double)y->sizes[1];
    double direct = 1.25 * FILTER * pixels / cpu->threads; /* which has its overheads too */
    bool wide = st_cpu_min(self.patches.channels, self.tiles.channels) >= ST_LINE_FLOATS;
    return wide && cost_of(&self) <= cost_of(&small) && cost_of(&self) < direct ? ST_SUITED
                                                                                : ST_ABLE;
}

static st_status workspace(const st_cpu *cpu, const st_instruction *instruction, int tile,
                           int64_t *bytes) {
    winograd self = arrange(cpu, instruction, tile);
    *bytes = st_shares_workspace_bytes(&self.shares);
    return ST_OK;
}

static st_status prepare(st_cpu_call *call, int tile, st_pool *pool, st_error *error) {
    winograd self = arrange(call->cpu, call->instruction, tile);
    call->state = st_pool_copy(pool, &self, 1, sizeof self);
    return call->state ? ST_OK : ST_OUT_OF_MEMORY(error);
}

static st_fitness fitness_4(const st_cpu *cpu, const st_instruction *instruction) {
    return fitness(cpu, instruction, 4);
}

static st_fitness fitness_2(const st_cpu *cpu, const st_instruction *instruction) {
    return fitness(cpu, instruction, 2);
}

static st_status workspace_4(const st_cpu *cpu, const st_instruction *instruction, int64_t *bytes,
                             st_error *error) {
    (void)error;
    return workspace(cpu, instruction, 4, bytes);
}

static st_status workspace_2(const st_cpu *cpu, const st_instruction *instruction, int64_t *bytes,
                             st_error *error) {
    (void)error;
    return workspace(cpu, instruction, 2, bytes);
}

static st_status prepare_4(st_cpu_call *call, st_error *error) {
    return prepare(call, 4, call->pool, error);
}

static st_status prepare_2(st_cpu_call *call, st_error *error) {
    return prepare(call, 2, call->pool, error);
}

const st_kernel st_convolution_winograd_4 = {"winograd_4x4", fitness_4, .workspace = workspace_4,
                                             .prepare = prepare_4, .run = run};
const st_kernel st_convolution_winograd_2 = {"winograd_2x2", fitness_2, .workspace = workspace_2,
                                             .prepare = prepare_2, .run = run};
