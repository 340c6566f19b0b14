/* One track each for phases, kernels, swaps and all-reduces, and a counter of live memory. */
#include "harness/runner/trial/trace.h"

#include "core/text/json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PHASES = 1, KERNELS, SWAPS, REDUCTIONS, TRACK_END };

static const char *const track_names[TRACK_END] = {NULL, "phases", "kernels", "swaps",
                                                   "all-reduces"};

typedef struct {
    FILE *file;
    bool failed, begun;
} writer;

/* Takes the event. */
static void put(writer *out, json_t *event) {
    out->failed |= fputs(out->begun ? ",\n" : "", out->file) < 0 || !event ||
                   json_dumpf(event, out->file, JSON_COMPACT) != 0;
    out->begun = true;
    json_decref(event);
}

/* In whole nanoseconds, so that neighbours never overlap by a rounding error. */
static json_t *slice(const char *name, const char *category, int track, st_span span) {
    double start = round(span.start_ms * 1e6), end = round(span.end_ms * 1e6);
    return json_pack("{ss ss ss si si sf sf}", "name", name, "cat", category, "ph", "X", "pid", 1,
                     "tid", track, "ts", start / 1e3, "dur", (end - start) / 1e3);
}

static int track_of(const st_instruction *instruction) {
    if (instruction->op == ST_OP_SWAP_OUT || instruction->op == ST_OP_SWAP_IN)
        return SWAPS;
    return instruction->op == ST_OP_ALL_REDUCE ? REDUCTIONS : KERNELS;
}

static void put_instruction(writer *out, const st_instruction *instruction, st_span span) {
    char name[128];
    size_t length =
        (size_t)snprintf(name, sizeof name, "%s", st_op_describe(instruction->op)->name);
    bool recomputed = false;
    double flops = 0;
    for (int v = 0; v < instruction->node_run_count; v++) {
        const st_node_run *node_run = &instruction->node_runs[v];
        recomputed |= node_run->recomputed;
        flops += node_run->node->flops;
        if ((v > 0 || instruction->op == ST_OP_CHAIN) && length < sizeof name)
            length += (size_t)snprintf(name + length, sizeof name - length, "%s%s", v ? "+" : " ",
                                       st_op_describe(node_run->node->op)->name);
    }
    const st_operand *shown =
        instruction->output_count ? instruction->outputs : instruction->inputs;
    json_t *details =
        json_pack("{so so ss sf sb}", "node", st_json_text(instruction->node->origin.name),
                  "module", st_json_text(instruction->node->origin.module), "shape",
                  st_format_shape(&shown->shape).text, "flops", flops, "recomputed", recomputed);
    put(out,
        st_json_put(slice(name, st_phase_name(instruction->phase), track_of(instruction), span),
                    "args", details));
}

static void put_memory(writer *out, const int64_t *live, double ms) {
    json_t *kinds = json_object();
    for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
        kinds = st_json_put(kinds, st_memory_kind_name(kind), json_integer(live[kind]));
    put(out, json_pack("{ss ss si sf so}", "name", "memory", "ph", "C", "pid", 1, "ts", ms * 1e3,
                       "args", kinds));
}

/* `live` is by step and kind, and starts as the changes from the step before. */
static void put_steps(writer *out, const st_program *program, const st_span *spans, int phases,
                      int64_t (*live)[ST_MEMORY_KIND_COUNT]) {
    const st_instruction *instructions = program->instructions.items;
    st_span phase = {INFINITY, 0};
    for (int32_t i = 0; i < program->instructions.count; i++) {
        for (int kind = 0; kind < ST_MEMORY_KIND_COUNT; kind++)
            live[i + 1][kind] += live[i][kind];
        if (phases && !(phases >> instructions[i].phase & 1))
            continue;
        put_instruction(out, &instructions[i], spans[i]);
        if (track_of(&instructions[i]) == KERNELS) {
            put_memory(out, live[i], spans[i].start_ms);
            phase = (st_span){fmin(phase.start_ms, spans[i].start_ms), spans[i].end_ms};
        }
        if (i + 1 < program->instructions.count &&
            instructions[i + 1].phase == instructions[i].phase)
            continue;
        if (isfinite(phase.start_ms))
            put(out, slice(st_phase_name(instructions[i].phase), "phase", PHASES, phase));
        phase.start_ms = INFINITY;
    }
}

st_status st_trace_write(const char *path, const st_program *program, const st_span *spans,
                         int phases, st_error *error) {
    int64_t(*live)[ST_MEMORY_KIND_COUNT] =
        calloc((size_t)program->instructions.count + 1, sizeof *live);
    writer out = {.file = live ? fopen(path, "we") : NULL};
    if (out.file) {
        for (int32_t b = 0; b < program->buffers.count; b++) {
            const st_buffer *buffer = &program->buffers.items[b];
            live[buffer->first][buffer->kind] += buffer->bytes;
            live[buffer->end][buffer->kind] -= buffer->bytes;
        }
        fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n", out.file);
        for (int track = PHASES; track < TRACK_END; track++)
            put(&out, json_pack("{ss ss si si s{ss}}", "name", "thread_name", "ph", "M", "pid", 1,
                                "tid", track, "args", "name", track_names[track]));
        put_steps(&out, program, spans, phases, live);
        fputs("\n]}\n", out.file);
        out.failed |= fclose(out.file) != 0;
    }
    int cause = errno;
    free(live);
    if (!out.file || out.failed)
        return ST_FAIL(error, ST_FAILED, "cannot write the trace: %s", strerror(cause));
    return ST_OK;
}
