/* `checkpoint=sqrt` (Chen, Xu, Zhang and Guestrin, 2016): cut a forward pass that saves n tensors
 * into about sqrt(n) segments, and keep only what crosses the cuts. Segments are even in saved
 * bytes, and each cut slides to the narrowest place nearby. */
#include "strategies/memory/checkpoint/checkpoint.h"

#include <math.h>

/* Both are by position p, which lies between nodes p - 1 and p of the forward pass. */
typedef struct {
    int64_t *saved_before; /* bytes that earlier nodes save for the backward pass */
    int64_t *crossing;     /* bytes that pass from earlier nodes to later ones */
    int32_t saved_count;
} profile;

static void measure(const st_checkpointing *work, profile *bytes) {
    int32_t start = work->forward_first, end = work->forward_end - start;
    for (int32_t n = 0; n < end; n++) {
        const st_node *node = work->layouts->graph->nodes.items[start + n];
        bytes->saved_before[n + 1] = bytes->saved_before[n];
        bytes->crossing[n + 1] += bytes->crossing[n];
        for (int i = 0; i < node->output_count && st_node_kind(node) != ST_KIND_VIEW; i++) {
            const st_tensor *output = node->outputs[i];
            int32_t last_reader = work->last_forward_reader[output->id] - start;
            if (work->saved[output->id]) {
                bytes->saved_before[n + 1] += st_bytes(output);
                bytes->saved_count += i == 0; /* further outputs are small statistics */
            }
            if (last_reader > n && last_reader < end) { /* what later passes read crosses anyway */
                bytes->crossing[n + 1] += st_bytes(output);
                bytes->crossing[last_reader + 1] -= st_bytes(output);
            }
        }
    }
}

/* The best cut within half a segment of `ideal`, from `*position` on; 0 if there is none. */
static int32_t choose_cut(const profile *bytes, int32_t *position, int32_t end, double ideal,
                          double segment) {
    int32_t best = 0;
    double best_cost = INFINITY;
    for (; *position < end; ++*position) {
        double distance = (double)bytes->saved_before[*position] - ideal;
        if (distance >= segment / 2)
            break;
        /* The width decides; the distance only chooses among places about as narrow. */
        double cost = (double)bytes->crossing[*position] * (1 + fabs(distance) / segment / 2);
        if (distance >= -segment / 2 && cost < best_cost) {
            best_cost = cost;
            best = *position;
        }
    }
    return best;
}

st_status st_checkpoint_sqrt(st_checkpointing *work, st_error *error) {
    int32_t start = work->forward_first, end = work->forward_end - start;
    profile bytes = {ST_NEW(work->pool, int64_t, end + 1), ST_NEW(work->pool, int64_t, end + 1), 0};
    if (!bytes.saved_before || !bytes.crossing)
        return ST_OUT_OF_MEMORY(error);
    measure(work, &bytes);

    /* The last segment is kept whole: the backward pass starts there, and needs it at once. */
    int segments = (int)lround(sqrt(bytes.saved_count));
    int32_t first = 0;
    int32_t position = 1;
    for (int i = 1; i < segments; i++) {
        double segment = (double)bytes.saved_before[end] / segments;
        int32_t cut = choose_cut(&bytes, &position, end, i * segment, segment);
        if (cut) {
            st_checkpoint_segment(work, start + first, start + cut);
            first = cut;
        }
    }
    return ST_OK;
}
