/* Finds where one of PyTorch's exporters has made another model of the user's. A finding gets the
 * file refused, so each rests on a trace of the change. A parameter that was only rearranged, as by
 * a transposition, trains as it would have and is no finding. docs/reference/onnx.md lists the few
 * cases in which a changed model and an intact one give the same file. */
#pragma once

#include "suite/onnx/review.h"

typedef enum {
    ST_CHANGE_FOLDED_NORM,
    ST_CHANGE_UNTIED,
    ST_CHANGE_MAYBE_UNTIED,
    ST_CHANGE_LOST,
    ST_CHANGE_MERGED_WITH_CONSTANT,
    ST_CHANGE_FOLDED,
    ST_CHANGE_LOST_DETACH,
    ST_CHANGE_LOST_DROPOUT,
    ST_CHANGE_LOST_SCALING,
    ST_CHANGE_FROZEN_NORM,
    ST_CHANGE_COUNT,
} st_onnx_change;

typedef struct {
    struct {
        const char *example;
        int count;
    } of[ST_CHANGE_COUNT];
} st_onnx_findings;

static inline bool st_onnx_is_trained(const st_onnx_value *value) {
    return value && value->tensor && value->tensor->role == ST_ROLE_PARAMETER;
}

/* changes.c */
void st_onnx_note_change(st_onnx_findings *found, st_onnx_change change, const char *name);
/* Inputs 1 to 3 of these are made by reordering and joining the gates' parameters. */
bool st_onnx_is_recurrent(const st_onnx_node *node);

/* One of the parameters in dynamo's signature. */
typedef struct {
    const char *name;
    int copies;       /* trained tensors that hold it */
    bool is_in_file;  /* as it is, or folded into something */
    bool is_wanted;   /* by an operation that the output depends on */
    int reader_count; /* of its initializer */
    const st_onnx_step *last_wanted_by;
} st_onnx_source;

typedef struct {
    st_onnx_importer *importer;
    st_onnx_findings *found;
    st_onnx_signature signature;
    st_onnx_source *sources; /* in the signature's order */
    st_map by_name;
    bool has_folds;
} st_onnx_dynamo;

/* These are false when memory runs out. They are in legacy.c, dynamo.c, merges.c and training.c. */
bool st_onnx_find_legacy_changes(st_onnx_importer *importer, st_onnx_findings *found);
bool st_onnx_find_dynamo_changes(st_onnx_importer *importer, st_onnx_findings *found);
bool st_onnx_find_merges(st_onnx_dynamo *dynamo);
bool st_onnx_find_lost_training(const st_onnx_importer *importer, st_onnx_findings *found);

/* dynamo.c. Dynamo names a result after its operation, with a number from the second on, as in
 * "view_2". The first gives the length of such a name without the number. */
size_t st_onnx_stem_length(const char *name, size_t length);
bool st_onnx_is_result_of(const char *name, size_t length, const char *const *operations,
                          int count);
