/* Words the commands from a run's stored settings. */
#include "harness/cli/usage.h"

#include "core/text/utf8.h"

#include <inttypes.h>
#include <string.h>

st_status st_usage_describe(st_pool *pool, const st_results *results, const char *path,
                            const st_trial_row *trial, bool named, st_usage *usage,
                            st_error *error) {
    st_stored_workload workload;
    ST_TRY(st_settings_find(pool, results, trial, &workload, error));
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
