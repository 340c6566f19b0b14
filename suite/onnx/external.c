/* Tensors are initializers, or attributes of nodes. */
#include "suite/onnx/external.h"

#include <string.h>

static bool note(st_onnx_importer *importer, const st_onnx_tensor *tensor) {
    if (!tensor || !tensor->external || !tensor->location ||
        st_map_get(&importer->external_locations, tensor->location))
        return true;
    st_pool *pool = &importer->graph->pool;
    int folder_length = (int)(strrchr(importer->path, '/') + 1 - importer->path);
    const char *path =
        st_pool_format(pool, "%.*s%s", folder_length, importer->path, tensor->location);
    return path && ST_PUSH(pool, &importer->external_files, path) &&
           st_map_put(importer->pool, &importer->external_locations, tensor->location, importer);
}

st_status st_onnx_note_external_files(st_onnx_importer *importer, const st_onnx_graph *graph,
                                      st_error *error) {
    bool noted = true;
    for (int32_t i = 0; noted && i < graph->initializers.count; i++)
        noted = note(importer, &graph->initializers.items[i]);
    for (int32_t n = 0; noted && n < graph->nodes.count; n++)
        for (int32_t i = 0; noted && i < graph->nodes.items[n].attributes.count; i++)
            noted = note(importer, graph->nodes.items[n].attributes.items[i].tensor);
    return noted ? ST_OK : ST_OUT_OF_MEMORY(error);
}
