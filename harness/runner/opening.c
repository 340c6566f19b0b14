/* The answer to `open`: the model, the device, and what this runner can do. */
#include "core/text/json.h"
#include "harness/protocol/protocol.h"
#include "harness/runner/answers.h"
#include "suite/digest.h"
#include "suite/load.h"

#include <malloc.h>
#include <sys/stat.h>

static const double slow_disk_bytes_per_second = 50e6;

static double reading_seconds(const char *path) {
    struct stat info;
    return path && stat(path, &info) == 0 ? (double)info.st_size / slow_disk_bytes_per_second : 0;
}

static json_t *offer_knob(st_knob knob) {
    json_t *values = json_array();
    for (int i = 0; i < st_knob_choice_count(knob); i++)
        values = st_json_append(values, st_knob_value_to_json(knob, st_knob_choice(knob, i)));
    json_t *offer = json_pack("{so}", "search", values);
    if (st_knob_class_of(knob) == ST_CLASS_REWRITE)
        return st_json_put(offer, "with_solver", json_pack("[b]", true));
    /* The solver does the heuristics' work itself, so it matters only whether it may swap. */
    if (knob == ST_KNOB_MEM_OPT)
        return st_json_put(offer, "with_solver",
                           json_pack("[ii]", ST_DEFAULT_MEM_OPT, ST_MEM_OPT_SCHEDULING));
    return knob == ST_KNOB_SOLVER_SEED ? st_json_put(offer, "further", json_pack("[iii]", 1, 2, 3))
                                       : offer;
}

/* The plainest candidate under each checkpoint strategy but the solver, and then one that also
 * saves memory in the other ways that do not change the graph much. */
static json_t *offer_references(void) {
    json_t *references = json_array();
    st_candidate candidate = st_candidate_plainest();
    for (int strategy = 0; strategy < ST_CHECKPOINT_SOLVER; strategy++) {
        candidate.values[ST_KNOB_CHECKPOINT] = strategy;
        references = st_json_append(references, st_candidate_to_json(&candidate));
    }
    candidate.values[ST_KNOB_MEM_OPT] = ST_MEM_OPT_HEURISTICS;
    candidate.values[ST_KNOB_OPERATOR_FUSION] = 1;
    return st_json_append(references, st_candidate_to_json(&candidate));
}

json_t *st_own_capabilities(void) {
    json_t *knobs = json_object();
    for (st_knob knob = 0; knob < ST_KNOB_COUNT; knob++)
        knobs = st_json_put(knobs, st_knob_name(knob), offer_knob(knob));
    return json_pack("{si ss so so sb sb}", "version", ST_PROTOCOL_VERSION, "runner", "steptune",
                     "knobs", knobs, "references", offer_references(), "groups", true, "arena",
                     true);
}

static json_t *describe_workload(st_pool *pool, const st_workload *workload, st_digests digests) {
    json_t *warnings = json_array(), *files = json_array();
    for (int32_t i = 0; i < workload->warnings.count; i++)
        warnings = st_json_append(warnings, st_json_text(workload->warnings.items[i]));
    for (int32_t i = 0; i < workload->objections.count; i++) {
        const char *text =
            st_pool_format(pool, "for run and tune: %s", workload->objections.items[i]);
        warnings = st_json_append(warnings, text ? st_json_text(text) : NULL);
    }
    for (int32_t i = 0; i < workload->files.count; i++)
        files = st_json_append(files, json_pack("{so so}", "path",
                                                st_json_path(workload->files.items[i].path), "what",
                                                st_json_text(workload->files.items[i].what)));
    return json_pack("{so sI sb sI sI sI so so}", "workload", st_json_text(workload->name), "batch",
                     (json_int_t)workload->batch, "has_validation",
                     workload->validation_batches > 0, "fingerprint",
                     (json_int_t)workload->fingerprint, "weights_digest",
                     (json_int_t)digests.weights, "data_digest", (json_int_t)digests.data,
                     "warnings", warnings, "files", files);
}

st_status st_answer_open(st_server *server, json_t *request, json_t **reply, st_error *error) {
    const st_workload_spec *spec = &server->settings.workload;
    if (st_json_integer_at(request, "version") != ST_PROTOCOL_VERSION || !spec->model)
        return ST_FAIL(error, ST_FAILED, "the runner needs a model, and protocol %d",
                       ST_PROTOCOL_VERSION);
    bool checks_data = st_json_flag_at(request, "check_data");
    st_server_heartbeat(server, reading_seconds(spec->model) +
                                    (checks_data ? reading_seconds(spec->data) : 0));
    ST_TRY(st_workload_create(spec, &server->workload, error));
    if (checks_data) {
        ST_TRY(st_workload_check_runnable(server->workload, spec->model, error));
        ST_TRY(st_workload_check_data(server->workload, error));
    }
    st_digests digests = {0};
    st_digest_options digesting = {st_json_integer_at(request, "digest_batches"),
                                   st_server_heartbeat, server};
    if (checks_data && digesting.batches > 0)
        ST_TRY(st_workload_digest(server->workload, &digesting, &digests, error));
    /* The device comes last: it measures peaks from the memory in use when it is created. */
    malloc_trim(0);
    ST_TRY(st_server_create_device(server, request, reply, error));
    *reply = st_json_merge(st_json_merge(*reply, st_own_capabilities()),
                           describe_workload(&server->pool, server->workload, digests));
    return ST_OK;
}
