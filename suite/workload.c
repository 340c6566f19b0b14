/* What a workload has to tell its user. */
#include "suite/workload.h"

st_status st_workload_warn(st_workload *workload, const char *warning, st_error *error) {
    if (!warning || !ST_PUSH(&workload->pool, &workload->warnings, warning))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

st_status st_workload_object(st_workload *workload, const char *objection, st_error *error) {
    const char *copy = objection ? st_pool_format(&workload->pool, "%s", objection) : NULL;
    return copy && ST_PUSH(&workload->pool, &workload->objections, copy) ? ST_OK
                                                                         : ST_OUT_OF_MEMORY(error);
}

st_status st_workload_check_runnable(const st_workload *workload, const char *model,
                                     st_error *error) {
    if (workload->objections.count == 0)
        return ST_OK;
    st_error_set(error, ST_BAD_INPUT, "%s: %s", model, workload->objections.items[0]);
    for (int32_t i = 1; i < workload->objections.count; i++)
        st_error_set(error, ST_BAD_INPUT, "%s; %s", error->message, workload->objections.items[i]);
    return ST_BAD_INPUT;
}
