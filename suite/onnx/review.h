/* Looks at an imported model for what its user should know: what is not trained, and what the
 * export has changed. */
#pragma once

#include "suite/onnx/importer.h"

/* How a message says to export. */
#define ST_ONNX_RECIPE "export with steptune.torch.export, or give torch.onnx.export "
#define ST_ONNX_BATCH_NORM_RECIPE                                                                  \
    ST_ONNX_RECIPE                                                                                 \
    "dynamo=False, do_constant_folding=False, training=torch.onnx.TrainingMode.TRAINING"

/* What dynamo's signature lists, by the names in the model's source. Empty for other exporters. */
typedef struct {
    st_texts parameters, buffers;
    st_texts placeholders;    /* what the traced program calls each parameter */
    st_texts inputs, outputs; /* and these, which the file may have renamed */
    st_map is_parameter;      /* name -> itself */
} st_onnx_signature;

/* signature.c. False when memory runs out. */
bool st_onnx_read_signature(st_pool *pool, const char *text, st_onnx_signature *signature);

/* How much of a name such as "blocks.0.bias" is its module's. */
size_t st_onnx_owner_length(const char *name);

/* Goes through a list such as ['fc.weight', 'val_3'], moving `*list` on. False at its end. */
bool st_onnx_next_listed(const char **list, const char **name, size_t *length);

/* parameters.c: whether it varies along just one axis. */
bool st_onnx_is_vector(const st_tensor *tensor);

/* review.c */
st_status st_onnx_review(st_onnx_importer *importer, st_onnx_report *report, st_error *error);

/* changes/changes.c: an entry for each kind. */
st_status st_onnx_report_changes(st_onnx_importer *importer, st_onnx_report *report,
                                 st_error *error);

/* Whether this is a batch norm that normalises by stored statistics. */
bool st_onnx_uses_running_statistics(const st_onnx_importer *importer, const st_onnx_step *step);
