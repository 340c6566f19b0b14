/* The course of a trial. */
#include "harness/runner/trial/trial.h"

#include "core/text/json.h"
#include "harness/protocol/keys.h"
#include "harness/protocol/replies.h"
#include "harness/runner/trial/fingerprint.h"
#include "harness/runner/trial/finite.h"
#include "harness/runner/trial/log.h"
#include "harness/runner/trial/tensor_file.h"
#include "harness/runner/trial/trace.h"

typedef struct {
    st_pool *pool;
    const st_execution *execution;
    const st_program *program;
    st_executor *executor;
    const st_trial_request *request;
    json_t *reply, *times, *losses; /* the lists are the reply's */
    st_log log;
    int64_t taken; /* steps that count, untimed ones too */
    st_step last;  /* of those */
    bool is_over;  /* further steps are not worth taking */
} trial;

/* Where tensors that are read go. Either may be NULL. */
typedef struct {
    st_sketch *sketches;
    st_tensor_file *file;
} sinks;

static st_status take_piece(void *context, const st_piece *piece, st_error *error) {
    sinks *to = context;
    if (to->sketches)
        st_sketch_add(&to->sketches[piece->index], piece->first, piece->count, piece->values);
    return to->file ? st_tensor_file_write(to->file, piece, error) : ST_OK;
}

/* Runs a step and reads its gradients: into a fingerprint and a file, each unless it is NULL. */
static st_status observe_step(const trial *self, const char *path, json_t **fingerprint,
                              st_step *step, st_error *error) {
    const st_program *program = self->program;
    sinks to = {0};
    if (fingerprint && !(to.sketches = ST_NEW(self->pool, st_sketch, program->gradients.count)))
        return ST_OUT_OF_MEMORY(error);
    if (path && st_execution_leads(self->execution))
        ST_TRY(st_tensor_file_create(self->pool, path, "grads", program->gradients.items,
                                     program->gradients.count, &to.file, error));
    st_status status =
        st_executor_step(self->executor, &(st_watcher){take_piece, NULL, &to}, step, error);
    if (status == ST_OK && to.file)
        status = st_tensor_file_write_loss(to.file, step->loss, error);
    st_tensor_file_close(to.file);
    ST_TRY(status);
    if (fingerprint && !(*fingerprint = st_fingerprint_create(program, to.sketches)))
        return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

st_status st_run_reference(const st_execution *execution, int perturbation, json_t **fingerprint,
                           st_error *error) {
    st_pool pool = {0};
    trial self = {&pool, execution, .program = &execution->plan->program};
    ST_TRY(st_executor_create(execution, &self.executor, error));
    st_status status = st_executor_reset(self.executor, perturbation, error);
    if (status == ST_OK)
        status = observe_step(&self, NULL, fingerprint, &(st_step){0}, error);
    st_pool_release(&pool);
    st_executor_destroy(self.executor);
    return status;
}

/* The step after a first one, which has warmed the caches. */
static st_status trace_step(const trial *self, st_error *error) {
    st_device *device = self->execution->device;
    st_span *spans = ST_NEW(self->pool, st_span, self->program->instructions.count);
    if (!spans)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(st_executor_settle(self->executor, error));
    ST_TRY(device->functions->record(device, spans, error));
    ST_TRY(st_executor_step(self->executor, NULL, &(st_step){0}, error));
    if (!st_execution_leads(self->execution))
        return ST_OK;
    return st_trace_write(self->request->trace_path, self->program, spans,
                          self->request->trace_phases, error);
}

/* The full log and the trace come from steps of their own, whose updates are then undone. */
static st_status run_extra_steps(trial *self, st_error *error) {
    ST_TRY(st_log_tensors(&self->log, error));
    if (self->request->log_level < ST_LOG_FULL && !self->request->trace_path)
        return ST_OK;
    st_watcher logger = {NULL, st_log_instruction, &self->log};
    ST_TRY(st_executor_reset(self->executor, 0, error));
    ST_TRY(st_executor_step(self->executor, self->log.level == ST_LOG_FULL ? &logger : NULL,
                            &(st_step){0}, error));
    return self->request->trace_path ? trace_step(self, error) : ST_OK;
}

static st_status count_step(trial *self, const st_step *step, st_error *error) {
    const st_trial_request *request = self->request;
    if ((self->taken >= request->warmup && request->steps > 0 &&
         json_array_append_new(self->times, st_step_time_to_json(&step->time)) != 0) ||
        json_array_append_new(self->losses, st_json_number(step->loss)) != 0)
        return ST_OUT_OF_MEMORY(error);
    bool is_too_slow = json_array_size(self->times) == 1 && request->cutoff_ms > 0 &&
                       step->step_ms > request->cutoff_ms;
    self->last = *step;
    self->is_over = ++self->taken >= request->warmup + request->steps || is_too_slow ||
                    (request->must_stay_finite && step->has_diverged);
    return ST_OK;
}

/* Reading the gradients takes time, keeps transfers from overlapping with the kernels, and on a GPU
 * the step from being replayed. So this step is never timed. */
static st_status run_observed_step(trial *self, st_error *error) {
    const st_trial_request *request = self->request;
    bool untimed = request->warmup > 0 || request->steps == 0;
    json_t *fingerprint = NULL;
    st_step step;
    ST_TRY(observe_step(self, request->gradients_path, request->check ? &fingerprint : NULL, &step,
                        error));
    if (fingerprint)
        ST_TRY(st_key_set(self->reply, "fingerprint", fingerprint, error));
    if (!untimed) /* step 0 is to be timed: start again */
        return st_executor_reset(self->executor, 0, error);
    st_log_forward_pass(&self->log, 1);
    return count_step(self, &step, error);
}

static st_status run_steps(trial *self, st_error *error) {
    const st_trial_request *request = self->request;
    self->is_over = request->warmup + request->steps == 0;
    ST_TRY(st_executor_reset(self->executor, 0, error));
    if (request->check || request->gradients_path)
        ST_TRY(run_observed_step(self, error));
    while (!self->is_over) {
        st_step step;
        if (self->taken == request->warmup)
            ST_TRY(st_executor_settle(self->executor, error));
        st_log_forward_pass(&self->log, self->taken + 1);
        ST_TRY(st_executor_step(self->executor, NULL, &step, error));
        ST_TRY(count_step(self, &step, error));
    }
    return ST_OK;
}

static st_status save_weights(const trial *self, st_error *error) {
    ST_LIST(st_binding) learnt = {0};
    for (int32_t i = 0; i < self->program->leaves.count; i++) {
        st_binding leaf = self->program->leaves.items[i];
        if (st_is_learnt(leaf.tensor) && !ST_PUSH(self->pool, &learnt, leaf))
            return ST_OUT_OF_MEMORY(error);
    }
    sinks to = {0};
    ST_TRY(st_tensor_file_create(self->pool, self->request->weights_path, ST_WEIGHTS_GROUP,
                                 learnt.items, learnt.count, &to.file, error));
    st_status status = st_tensor_file_write_loss(to.file, self->last.loss, error);
    for (int32_t i = 0; status == ST_OK && i < learnt.count; i++)
        status = st_executor_read(self->executor, learnt.items, i, take_piece, &to, error);
    st_tensor_file_close(to.file);
    return status;
}

/* Looking after every step would disturb the times. So only once a weight has gone wrong are the
 * steps taken again, to find the first after which one had. A group's members would have to agree
 * on that, and do not try. */
static st_status find_first_fault(const trial *self, int64_t *steps, const st_tensor **weight,
                                  st_error *error) {
    const st_tensor *found = NULL;
    ST_TRY(st_executor_reset(self->executor, 0, error));
    for (int64_t step = 0; step < *steps; step++) {
        ST_TRY(st_find_non_finite(self->executor, self->program, &found, error));
        if (found) {
            *steps = step;
            *weight = found;
        }
        if (found || self->execution->group)
            break;
        ST_TRY(st_executor_step(self->executor, NULL, &(st_step){0}, error));
    }
    return ST_OK;
}

static st_status check_finite(const trial *self, bool *is_finite, st_error *error) {
    const st_tensor *weight = NULL;
    int64_t steps = self->taken;
    if (!self->last.has_diverged)
        ST_TRY(st_find_non_finite(self->executor, self->program, &weight, error));
    *is_finite = !self->last.has_diverged && !weight;
    if (*is_finite)
        return st_key_set(self->reply, "stayed_finite", json_true(), error);
    if (weight)
        ST_TRY(find_first_fault(self, &steps, &weight, error));
    char why[sizeof(st_error)];
    if (!weight)
        snprintf(why, sizeof why, "the loss is not finite in step %lld; check %s", (long long)steps,
                 steps == 1 ? "the data and the weights" : "that step's batch, or lower --lr");
    else if (steps == 0)
        snprintf(why, sizeof why, "\"%s\" is not finite before step 1; check the weights",
                 weight->name);
    else
        snprintf(why, sizeof why,
                 "\"%s\" is not finite after step %lld; check the data, or lower --lr",
                 weight->name, (long long)steps);
    return st_reply_condemn(self->reply, ST_VERDICT_WRONG, why, error);
}

/* Each becomes the column of that name in the results: "results/columns.h". */
static st_status add_measurements(const trial *self, st_error *error) {
    st_device *device = self->execution->device;
    int64_t peak_bytes = device->functions->peak_bytes(device);
    return st_key_set(self->reply, "measured_peak_bytes",
                      peak_bytes < 0 ? json_null() : json_integer(peak_bytes), error);
}

static st_status run_loaded(trial *self, st_error *error) {
    const st_trial_request *request = self->request;
    bool leads = st_execution_leads(self->execution), is_finite = true;
    ST_TRY(st_log_open(leads ? request->log_level : ST_LOG_DISABLED, request->log_path,
                       self->execution->plan, &self->execution->device->target, &self->log, error));
    if (request->steps > 0)
        ST_TRY(st_executor_rehearse(self->executor, error));
    ST_TRY(run_extra_steps(self, error));
    ST_TRY(run_steps(self, error));
    ST_TRY(add_measurements(self, error));
    if (request->must_stay_finite)
        ST_TRY(check_finite(self, &is_finite, error));
    if (request->weights_path && leads && self->taken > 0 && is_finite)
        ST_TRY(save_weights(self, error));
    return st_log_close(&self->log, error);
}

st_status st_run_trial(st_pool *pool, const st_execution *execution,
                       const st_trial_request *request, json_t **reply, st_error *error) {
    trial self = {pool, execution, &execution->plan->program, .request = request};
    ST_TRY(st_executor_create(execution, &self.executor, error));
    self.reply = json_pack("{s[] s[]}", "phase_ms", "losses");
    self.times = json_object_get(self.reply, "phase_ms");
    self.losses = json_object_get(self.reply, "losses");
    st_status status = self.reply ? run_loaded(&self, error) : ST_OUT_OF_MEMORY(error);
    st_log_close(&self.log, &(st_error){0});
    st_executor_destroy(self.executor);
    if (status == ST_OK)
        *reply = self.reply;
    else
        json_decref(self.reply);
    return status;
}
