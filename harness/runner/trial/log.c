/* The log's lines, which all follow from the program. */
#include "harness/runner/trial/log.h"

#include "core/text/utf8.h"
#include "strategies/kernel_choice.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

st_status st_log_open(st_log_level level, const char *path, const st_plan *plan,
                      const st_target *target, st_log *log, st_error *error) {
    *log = (st_log){0};
    if (level == ST_LOG_DISABLED)
        return ST_OK;
    FILE *stream = path ? fopen(path, "ae") : stderr;
    if (!stream)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    *log = (st_log){level, stream, plan, target};
    return ST_OK;
}

st_status st_log_close(st_log *log, st_error *error) {
    if (!log->stream || log->stream == stderr)
        return ST_OK;
    bool failed = ferror(log->stream) != 0;
    failed |= fclose(log->stream) != 0;
    *log = (st_log){0};
    return failed ? ST_FAIL(error, ST_FAILED, "cannot write the log; is the disk full?") : ST_OK;
}

/* One write for each line, so that a crash loses none and ranks do not mix. Names come from files,
 * and must neither start a line of their own nor steer a terminal. */
ST_PRINTF(2) static void say(const st_log *log, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(log->stream, "autodiff: %s\n", st_text_tame(line));
    fflush(log->stream);
}

void st_log_forward_pass(const st_log *log, int64_t number) {
    if (log->level < ST_LOG_BASIC)
        return;
    const st_plan *plan = log->plan;
    int backward = 0, recomputed = 0;
    for (int32_t n = 0; n < plan->graph->nodes.count; n++)
        backward += plan->graph->nodes.items[n]->origin.phase == ST_BACKWARD;
    for (int32_t i = 0; i < plan->program.instructions.count; i++)
        for (int v = 0; v < plan->program.instructions.items[i].node_run_count; v++)
            recomputed += plan->program.instructions.items[i].node_runs[v].recomputed;
    say(log,
        "forward pass %lld: backward graph of %d nodes, checkpoint strategy %s, %d nodes run again",
        (long long)number, backward,
        st_knob_format(ST_KNOB_CHECKPOINT, plan->candidate.values[ST_KNOB_CHECKPOINT]).text,
        recomputed);
}

static void say_tensor(const st_log *log, const char *fate, const st_tensor *tensor) {
    say(log, "%s tensor %d %s, %s, from %s \"%s\"", fate, tensor->id,
        st_format_shape(&tensor->shape).text, st_format_bytes(st_bytes(tensor)).text,
        st_op_describe(tensor->producer->op)->name, tensor->producer->origin.name);
}

/* `runs` counts by node id, and `told` goes by tensor id. */
static void tell_tensors(const st_log *log, int32_t *runs, bool *told) {
    const st_plan *plan = log->plan;
    for (int32_t step = 0; step < plan->schedule.count; step++) {
        const st_node *node = plan->graph->nodes.items[plan->schedule.items[step]];
        bool again = runs[node->id]++ > 0;
        for (int i = 0; i < node->input_count && (again || node->origin.phase != ST_FORWARD); i++) {
            const st_tensor *read = st_storage(&plan->layouts, node->inputs[i]);
            if (!read->producer || read->producer->origin.phase != ST_FORWARD ||
                runs[read->producer->id] > 1 || told[read->id])
                continue;
            told[read->id] = true;
            say_tensor(log, "checkpointed", read);
        }
        for (int i = 0; again && i < node->output_count; i++)
            say_tensor(log, "recomputed", node->outputs[i]);
    }
    for (int32_t i = 0; i < plan->program.instructions.count; i++) {
        const st_instruction *instruction = &plan->program.instructions.items[i];
        if (instruction->op == ST_OP_SWAP_OUT)
            say_tensor(log, "swapped",
                       plan->program.buffers.items[instruction->inputs->buffer].tensor);
    }
}

st_status st_log_tensors(const st_log *log, st_error *error) {
    if (log->level < ST_LOG_MEDIUM)
        return ST_OK;
    st_pool scratch = {0};
    int32_t *runs = ST_NEW(&scratch, int32_t, log->plan->graph->nodes.count);
    bool *told = ST_NEW(&scratch, bool, log->plan->graph->tensors.count);
    bool ok = runs && told;
    if (ok)
        tell_tensors(log, runs, told);
    st_pool_release(&scratch);
    return ok ? ST_OK : ST_OUT_OF_MEMORY(error);
}

void st_log_instruction(void *context, const st_instruction *instruction) {
    const char *phase = st_phase_name(instruction->phase);
    const char *kernel = st_kernel_in_use(((const st_log *)context)->target, instruction);
    if (instruction->node_run_count == 0)
        say(context, "%s: %s for \"%s\"", phase, st_op_describe(instruction->op)->name,
            instruction->node->origin.name);
    for (int v = 0; v < instruction->node_run_count; v++) {
        const st_node_run *node_run = &instruction->node_runs[v];
        bool tells_kernel = kernel && node_run->node == instruction->node;
        say(context, "%s: %s node %d, %s \"%s\"%s%s", phase,
            node_run->recomputed ? "recomputing" : "traversing", node_run->node->id,
            st_op_describe(node_run->node->op)->name, node_run->node->origin.name,
            tells_kernel ? ", by " : "", tells_kernel ? kernel : "");
    }
}
