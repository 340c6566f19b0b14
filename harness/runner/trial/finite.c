/* Reads the weights back from the device, and looks at each. */
#include "harness/runner/trial/finite.h"

#include <math.h>

bool st_is_learnt(const st_tensor *leaf) {
    return leaf->name && (st_is_weight(leaf) || leaf->role == ST_ROLE_STATE);
}

typedef struct {
    bool is_trained, found;
} search;

/* A frozen tensor may well be a mask with infinities. */
static st_status look(void *context, const st_piece *piece, st_error *error) {
    (void)error;
    search *self = context;
    for (int64_t i = 0; i < piece->count; i++)
        self->found |= self->is_trained ? !isfinite(piece->values[i]) : isnan(piece->values[i]);
    return ST_OK;
}

st_status st_find_non_finite(st_executor *executor, const st_program *program,
                             const st_tensor **found, st_error *error) {
    *found = NULL;
    for (int32_t i = 0; i < program->leaves.count && !*found; i++) {
        const st_tensor *leaf = program->leaves.items[i].tensor;
        search self = {leaf->role != ST_ROLE_FROZEN, false};
        if (st_is_learnt(leaf))
            ST_TRY(st_executor_read(executor, program->leaves.items, i, look, &self, error));
        *found = self.found ? leaf : NULL;
    }
    return ST_OK;
}
