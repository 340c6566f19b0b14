/* What follows from the options once they are parsed. */
#include "harness/cli/options.h"

bool st_options_setup(st_pool *pool, const st_options *options, int64_t number, st_setup *setup) {
    const char **dims = ST_NEW(pool, const char *, options->dims.count);
    *setup = options->setup;
    setup->workload.dims = dims;
    setup->workload.dim_count = options->dims.count;
    for (int32_t i = 0; dims && i < options->dims.count; i++) {
        const st_dim_list *list = &options->dims.items[i];
        dims[i] = list->settings.items[number % list->settings.count];
        number /= list->settings.count;
    }
    return dims != NULL;
}

st_budget st_options_budget(const st_options *options) {
    return options->budgets.count ? options->budgets.items[0]
                                  : (st_budget){.kind = ST_BUDGET_DEFAULT};
}
