/* The passes behind the rewrites. Each replaces `*graph` by its heir. */
#pragma once

#include "core/rebuild.h"

st_status st_fold_constants(st_graph **graph, st_error *error);
st_status st_simplify(st_graph **graph, st_error *error);

/* identities.c: a tensor of `graph` that equals `node` applied to `inputs`, which are in `graph`
 * too, and takes less work; or NULL. */
st_tensor *st_apply_identity(st_graph *graph, const st_node *node, st_tensor *const *inputs);

/* The context of a recogniser's rebuilder. */
typedef struct {
    st_graph *graph;              /* the old one, for the questions of match.h */
    const bool *trained, *varies; /* by the old tensor's id */
} st_recognition;

static inline const st_recognition *st_recognition_of(const st_rebuilder *rebuilder) {
    return rebuilder->context;
}

/* A recogniser looks back from one node of the old graph, and returns what stands for its output in
 * the new one, or NULL. What it looked through stays for any other reader, or dies. */
typedef st_tensor *st_recogniser(st_rebuilder *rebuilder, const st_node *node);

st_recogniser st_recognise_gelu, st_recognise_silu, st_recognise_rotation, st_recognise_norm,
    st_recognise_attention;
