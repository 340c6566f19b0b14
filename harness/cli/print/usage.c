/* Words the commands from a run's stored settings. */
#include "harness/cli/print/usage.h"

#include "core/text/json.h"
#include "core/text/utf8.h"

#include <inttypes.h>
#include <string.h>

static bool read_workload(st_pool *pool, const json_t *stored, st_stored_workload *workload) {
    const json_t *arguments = json_object_get(stored, "arguments");
    *workload = (st_stored_workload){.unconstrained_bytes =
                                         st_json_integer_at(stored, "unconstrained_bytes")};
    if (!ST_PUSH(pool, &workload->run, "steptune run"))
        return false;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        const char *part = st_text_to_utf8(pool, json_string_value(json_array_get(arguments, i)));
        if (!part || !ST_PUSH(pool, &workload->run, part))
            return false;
    }
    return true;
}

st_status st_find_stored_workload(st_pool *pool, const st_results *results,
                                  const st_trial_row *trial, st_stored_workload *workload,
                                  st_error *error) {
    json_t *settings = json_loads(results->run.settings, 0, NULL);
    bool read = read_workload(pool, st_settings_of_workload(settings, trial), workload);
    const char *runner = json_string_value(json_object_get(settings, "runner"));
    if (runner)
        read &= (workload->runner = st_pool_format(pool, "%s", runner)) != NULL;
    json_decref(settings);
    return read ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_usage_describe(st_pool *pool, const st_results *results, const char *path,
                            const st_trial_row *trial, bool named, st_usage *usage,
                            st_error *error) {
    st_stored_workload workload;
    ST_TRY(st_find_stored_workload(pool, results, trial, &workload, error));
    bool in_pytorch = workload.runner && strcmp(workload.runner, "pytorch") == 0;
    const char *quoted = st_text_quote(pool, &path, 1);
    const char *target = in_pytorch ? "--to pytorch" : "--to plan";
    if (named)
        target = st_pool_format(pool, "%s --trial %" PRId64, target, trial->id);
    if (!quoted || !target || !ST_PUSH(pool, &workload.run, "--plan plan.json"))
        return ST_OUT_OF_MEMORY(error);
    if (trial->ranks > 1 &&
        !(workload.run.items[0] =
              st_pool_format(pool, "mpirun -np %d %s", (int)trial->ranks, workload.run.items[0])))
        return ST_OUT_OF_MEMORY(error);
    *usage = (st_usage){
        .export = {"steptune export", quoted, target, "> plan.json"},
        .run = workload.run.items,
        .run_count = workload.runner ? 0 : workload.run.count,
        .script =
            in_pytorch ? "steptune.torch.apply(model, \"plan.json\", optimizer=optimizer)" : NULL,
    };
    return ST_OK;
}
