/* All that is as large as the logits is computed row by row, forward and backward. So the nodes
 * that touch it, from the projection on, are repeated for each chunk of rows, where the last of
 * them stood. What they give to the rest of the graph is joined or summed, and the nodes in between
 * that read it wait until then. */
#include "strategies/rewrite/chunked_loss.h"

#include "core/build.h"
#include "core/rebuild.h"
#include "strategies/rewrite/match.h"

#include <math.h>

/* Each chunk goes through the weights and their gradient again, which takes this many rows to hide.
 * Nor is it worth going below the other two: the second keeps a GPU's calls long enough. */
enum { LEAST_ROWS = 512, LEAST_BYTES = 8 << 20, MAX_CHUNKS = 64 };
#define LEAST_SECONDS 1e-3

/* With fewer classes for each feature, the features' gradient in parts takes what is saved. */
enum { LEAST_WIDENING = 4 };

/* Of a node's results. */
typedef enum {
    EARLY,  /* it needs nothing of the chunks */
    WIDE,   /* a value for each logit; never whole */
    NARROW, /* a value for each row */
    JOINED, /* the gradient of the features */
    SUMMED, /* over the rows: the gradient of a weight or a bias */
    LATE,   /* it needs all the chunks */
} role;

/* Nodes [first, last]. The first is the projection. */
typedef struct {
    int32_t first, last;
    int64_t rows, classes, chunks;
    int64_t row_multiple;
} region;

typedef struct {
    st_pool pool;
    const st_graph *graph;
    const int32_t *uses; /* by tensor id */
    role *roles;         /* by node id */
    ST_LIST(region) regions;
    int32_t next_region;
    st_tensor **parts; /* by tensor id: its rows in the chunk at hand, as a matrix; or its sum */
} chunker;

static role role_in(const chunker *self, const region *of, const st_tensor *tensor) {
    const st_node *node = tensor->producer;
    return node && node->id >= of->first ? self->roles[node->id] : EARLY;
}

/* EARLY stands for a node that cannot go by rows, in this and the next two. */
static role elementwise_role(const chunker *self, const region *of, const st_node *node,
                             role widest) {
    const st_tensor *y = node->outputs[0];
    if (st_elements(y) != of->rows * (widest == WIDE ? of->classes : 1))
        return EARLY;
    for (int i = 0; i < node->input_count; i++) {
        const st_tensor *x = node->inputs[i];
        role kind = role_in(self, of, x);
        bool is_bias =
            widest == WIDE && st_elements(x) == of->classes && st_size(x, -1) == of->classes;
        if (kind == EARLY ? st_elements(x) != 1 && !is_bias : kind != widest && st_size(x, -1) != 1)
            return EARLY;
    }
    return widest;
}

static role product_role(const chunker *self, const region *of, const st_node *node) {
    role left = role_in(self, of, node->inputs[0]), right = role_in(self, of, node->inputs[1]);
    if (node->outputs[0]->shape.rank != 2 || (left != EARLY && right != EARLY))
        return EARLY;
    return left == WIDE ? JOINED : SUMMED;
}

static role wide_readers_role(const chunker *self, const region *of, const st_node *node) {
    if (st_node_kind(node) == ST_KIND_ELEMENTWISE)
        return elementwise_role(self, of, node, WIDE);
    if (node->output_count == 0)
        return EARLY;
    const st_tensor *y = node->outputs[0];
    switch (node->op) {
    case ST_OP_RESHAPE:
        return st_size(y, -1) == of->classes ? WIDE : EARLY;
    case ST_OP_CROSS_ENTROPY:
    case ST_OP_CROSS_ENTROPY_GRAD:
        if (role_in(self, of, node->inputs[0]) != WIDE)
            return EARLY;
        return node->op == ST_OP_CROSS_ENTROPY ? NARROW : WIDE;
    case ST_OP_MATMUL:
        return product_role(self, of, node);
    case ST_OP_REDUCE_SUM:
    case ST_OP_REDUCE_MAX:
        if (st_size(y, -1) == 1)
            return st_elements(y) == of->rows ? NARROW : EARLY;
        return node->op == ST_OP_REDUCE_SUM && st_elements(y) == of->classes ? SUMMED : EARLY;
    default:
        return EARLY;
    }
}

/* Gives the nodes their roles until nothing wide is left to read. False if something needs the
 * logits whole, as a teacher's loss does. */
static bool follow(chunker *self, region *found) {
    const st_graph *graph = self->graph;
    self->roles[found->first] = WIDE;
    int64_t unread = self->uses[graph->nodes.items[found->first]->outputs[0]->id];
    for (int32_t n = found->first + 1; n < graph->nodes.count && unread > 0; n++) {
        const st_node *node = graph->nodes.items[n];
        int reads[LATE + 1] = {0};
        for (int i = 0; i < node->input_count; i++)
            reads[role_in(self, found, node->inputs[i])]++;
        bool waits = reads[JOINED] || reads[SUMMED] || reads[LATE];
        role kind = EARLY;
        if (reads[WIDE] && !waits)
            kind = wide_readers_role(self, found, node);
        else if (reads[NARROW] && !waits && st_node_kind(node) == ST_KIND_ELEMENTWISE)
            kind = elementwise_role(self, found, node, NARROW);
        if (kind == EARLY && reads[WIDE])
            return false;
        self->roles[n] = kind == EARLY && (waits || reads[NARROW]) ? LATE : kind;
        unread += (kind == WIDE ? self->uses[node->outputs[0]->id] : 0) - reads[WIDE];
        found->last = n;
    }
    return unread == 0;
}

/* Looks through a bias, a temperature or a soft cap. */
static const st_node *projection_behind(const st_tensor *logits) {
    const st_node *node = logits->producer;
    while (node && (node->op == ST_OP_RESHAPE || st_node_kind(node) == ST_KIND_ELEMENTWISE)) {
        int i = 0;
        while (i + 1 < node->input_count && st_elements(node->inputs[i]) != st_elements(logits))
            i++;
        node = node->inputs[i]->producer;
    }
    return node && node->op == ST_OP_MATMUL && node->outputs[0]->shape.rank == 2 ? node : NULL;
}

/* With one chunk if the node is no cross-entropy, or its logits are better left whole. */
static region region_for(const st_node *loss, const st_chunking *how) {
    const st_node *projection =
        loss->op == ST_OP_CROSS_ENTROPY ? projection_behind(loss->inputs[0]) : NULL;
    if (!projection || projection->flops == 0)
        return (region){.chunks = 1};
    const st_tensor *logits = projection->outputs[0];
    region found = {projection->id, projection->id, st_size(logits, 0), st_size(logits, 1), 1, 1};
    double rows = (double)found.rows;
    double seconds = 3 * projection->flops / how->flops_per_second;
    double chunks = fmin(fmin(rows / LEAST_ROWS, (double)st_bytes(logits) / LEAST_BYTES),
                         fmin(seconds / LEAST_SECONDS, MAX_CHUNKS));
    if (found.classes >= LEAST_WIDENING * st_size(projection->inputs[0], 1))
        found.chunks = (int64_t)(how->chunks ? fmin(how->chunks, rows) : chunks);
    if (found.rows >= 4 * found.chunks * how->row_multiple)
        found.row_multiple = how->row_multiple;
    return found;
}

static bool find_regions(chunker *self, const st_chunking *how) {
    int32_t free_from = 0;
    for (int32_t n = 0; n < self->graph->nodes.count; n++) {
        region found = region_for(self->graph->nodes.items[n], how);
        if (found.chunks < 2 || found.first < free_from || !follow(self, &found))
            continue;
        if (!ST_PUSH(&self->pool, &self->regions, found))
            return false;
        free_from = found.last + 1;
    }
    return true;
}

typedef struct {
    st_rebuilder *rebuilder;
    const region *of;
    int64_t first, rows;
} chunk;

static st_tensor *operand_in(const chunk *at, const st_node *node, int input) {
    const chunker *self = at->rebuilder->context;
    st_graph *graph = at->rebuilder->to;
    const st_tensor *old = node->inputs[input];
    bool is_cut = role_in(self, at->of, old) != EARLY;
    st_tensor *x = is_cut ? self->parts[old->id] : st_image(at->rebuilder, old);
    if (node->op == ST_OP_MATMUL) {
        int axis = self->roles[node->id] == SUMMED;
        return is_cut || input == 1 ? x : st_slice(graph, x, axis, at->first, at->rows, 1);
    }
    bool per_row =
        input > 0 && (node->op == ST_OP_CROSS_ENTROPY || node->op == ST_OP_CROSS_ENTROPY_GRAD);
    if (is_cut && !per_row)
        return x;
    x = st_reshape(graph, x, ST_SHAPE(st_elements(x)));
    return per_row && !is_cut ? st_slice(graph, x, 0, at->first, at->rows, 1) : x;
}

/* Each term joins its sum at once, so that lowering adds it in the product's epilogue. */
static void repeat_node(const chunk *at, const st_node *node) {
    chunker *self = at->rebuilder->context;
    st_graph *graph = at->rebuilder->to;
    bool sums = self->roles[node->id] == SUMMED;
    st_tensor **inputs = ST_NEW(&self->pool, st_tensor *, node->input_count);
    if (!inputs) {
        st_graph_out_of_memory(graph);
        return;
    }
    graph->origin = node->origin;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = operand_in(at, node, i);
    st_attributes attributes = node->attributes;
    if (node->op == ST_OP_REDUCE_SUM || node->op == ST_OP_REDUCE_MAX)
        attributes.reduce.axes = sums ? 1 : 2;
    st_tensor *const *results =
        node->op == ST_OP_RESHAPE
            ? inputs
            : st_graph_add(graph, node->op, inputs, node->input_count, &attributes, NULL)->outputs;
    for (int i = 0; i < node->output_count; i++) {
        st_tensor **part = &self->parts[node->outputs[i]->id];
        st_shape matrix = ST_SHAPE(at->rows, st_elements(results[i]) / at->rows);
        st_tensor *result = st_reshape(graph, results[i], sums ? node->outputs[i]->shape : matrix);
        *part = sums && *part ? st_binary(graph, ST_OP_ADD, *part, result) : result;
    }
}

/* The node that adds this sum to the earlier microbatches', which the chunks can then go on. */
static const st_node *accumulation_of(const chunker *self, const region *of, const st_node *sum) {
    const st_tensor *term = sum->outputs[0];
    if (self->roles[sum->id] != SUMMED || self->uses[term->id] != 1 ||
        sum->id + 1 == self->graph->nodes.count)
        return NULL;
    const st_node *next = self->graph->nodes.items[sum->id + 1];
    bool adds = next->op == ST_OP_ADD && next->inputs[1] == term &&
                st_shape_equal(&next->inputs[0]->shape, &term->shape) &&
                role_in(self, of, next->inputs[0]) == EARLY;
    return adds ? next : NULL;
}

static bool is_repeated(role kind) {
    return kind != EARLY && kind != LATE;
}

/* `kept` is [node of the region, output, chunk]. */
static st_tensor **kept_of(st_tensor **kept, const region *of, int32_t n, int output) {
    return kept + ((int64_t)(n - of->first) * ST_MAX_OUTPUTS + output) * of->chunks;
}

static int64_t first_row(const region *of, int64_t number) {
    int64_t row = of->rows * number / of->chunks;
    return number < of->chunks ? row - row % of->row_multiple : row;
}

static void repeat_chunks(st_rebuilder *rebuilder, const region *of, st_tensor **kept) {
    chunker *self = rebuilder->context;
    for (int64_t c = 0; c < of->chunks; c++) {
        int64_t first = first_row(of, c), end = first_row(of, c + 1);
        for (int32_t n = of->first; n <= of->last && rebuilder->to->error.status == ST_OK; n++) {
            const st_node *node = self->graph->nodes.items[n];
            const st_node *accumulation = c == 0 ? accumulation_of(self, of, node) : NULL;
            if (accumulation)
                self->parts[node->outputs[0]->id] = st_image(rebuilder, accumulation->inputs[0]);
            if (is_repeated(self->roles[n]))
                repeat_node(&(chunk){rebuilder, of, first, end - first}, node);
            for (int i = 0; i < node->output_count; i++)
                kept_of(kept, of, n, i)[c] = self->parts[node->outputs[i]->id];
        }
    }
}

/* Makes whole what the rest of the graph may read, and adds the nodes that waited for that. */
static void finish(st_rebuilder *rebuilder, const region *of, st_tensor **kept) {
    const chunker *self = rebuilder->context;
    st_graph *graph = rebuilder->to;
    for (int32_t n = of->first; n <= of->last && graph->error.status == ST_OK; n++) {
        const st_node *node = self->graph->nodes.items[n];
        const st_node *accumulation = accumulation_of(self, of, node);
        role kind = self->roles[n];
        graph->origin = node->origin;
        if (kind == LATE && !(node->output_count && rebuilder->images[node->outputs[0]->id]))
            st_rebuild_copy(rebuilder, node);
        if (kind == SUMMED)
            rebuilder->images[(accumulation ? accumulation : node)->outputs[0]->id] =
                self->parts[node->outputs[0]->id];
        for (int i = 0; i < node->output_count && (kind == NARROW || kind == JOINED); i++) {
            st_tensor *whole = st_concat(graph, kept_of(kept, of, n, i), (int)of->chunks, 0);
            rebuilder->images[node->outputs[i]->id] =
                st_reshape(graph, whole, node->outputs[i]->shape);
        }
    }
}

static bool rewrite(st_rebuilder *rebuilder, const st_node *node) {
    chunker *self = rebuilder->context;
    const region *of = self->regions.items + self->next_region;
    if (self->next_region == self->regions.count || node->id < of->first)
        return node->output_count && rebuilder->images[node->outputs[0]->id]; /* accumulated */
    if (node->id < of->last)
        return self->roles[node->id] != EARLY;
    self->next_region++;
    st_tensor **kept = ST_NEW(&self->pool, st_tensor *,
                              (int64_t)(of->last + 1 - of->first) * ST_MAX_OUTPUTS * of->chunks);
    if (kept) {
        repeat_chunks(rebuilder, of, kept);
        finish(rebuilder, of, kept);
    } else {
        st_graph_out_of_memory(rebuilder->to);
    }
    return true;
}

static bool has_large_logits(const st_graph *graph, const st_chunking *how) {
    for (int32_t n = 0; n < graph->nodes.count; n++)
        if (region_for(graph->nodes.items[n], how).chunks > 1)
            return true;
    return false;
}

st_status st_chunk_loss(st_graph **graph, const st_chunking *how, st_error *error) {
    if (!has_large_logits(*graph, how))
        return ST_OK;
    (*graph)->output = (*graph)->loss;
    ST_TRY(st_supersede(graph, NULL, NULL, error)); /* so that no dead node counts as a reader */
    const st_graph *old = *graph;
    chunker self = {.graph = old};
    self.uses = st_count_uses(&self.pool, old);
    self.roles = ST_NEW(&self.pool, role, old->nodes.count);
    self.parts = ST_NEW(&self.pool, st_tensor *, old->tensors.count);
    st_status status = ST_OK;
    if (!self.uses || !self.roles || !self.parts || !find_regions(&self, how))
        status = ST_OUT_OF_MEMORY(error);
    else if (self.regions.count > 0)
        status = st_supersede(graph, rewrite, &self, error);
    st_pool_release(&self.pool);
    return status;
}
