/* Both kernels run on the same made-up inputs, and their outputs' digests are compared. Only the
 * part that the library does of an epilogue takes part, since the rest may magnify any rounding. */
#include "kernels/cuda/vetting/vetting.h"

#include "core/base/hash.h"
#include "kernels/cuda/vetting/operands.h"
#include "kernels/cuda/vetting/plain.h"
#include "kernels/cuda/vetting/tolerance.h"

#include <inttypes.h>
#include <math.h>

enum { ATTENTION_INPUTS = 5, ATTENTION_OUTPUTS = 2 };

/* Only for telling the supervisor what to expect. */
static const double slow_flops_per_second = 10e9;

static bool is_attention(st_op op) {
    return op == ST_OP_ATTENTION || op == ST_OP_ATTENTION_GRAD;
}

bool st_vetting_applies(const st_kernel *kernel, st_op op) {
    return kernel && (st_op_has_factors(op) || is_attention(op)) && kernel != st_plain_kernel(op);
}

/* Layers that differ only in their dropout's key make the same call. */
static uint64_t identify_call(const st_kernel *kernel, const st_instruction *whole) {
    st_instruction named = *whole;
    named.kernel = kernel->name;
    if (is_attention(whole->op))
        named.attributes.attention.key = 0;
    return st_call_signature(&named);
}

/* A library goes another way for operands that are aligned differently, or that lie on each other.
 */
static uint64_t identify_placing(const st_kernel *kernel, const st_instruction *whole) {
    uint64_t hash = identify_call(kernel, whole);
    for (int i = 0; i < st_operand_count(whole); i++) {
        int64_t offset = st_operand_at(whole, i)->offset;
        int first_there = 0;
        while (st_operand_at(whole, first_there)->offset != offset)
            first_there++;
        hash = st_hash_integer(st_hash_integer(hash, st_cuda_alignment_of(offset)), first_there);
    }
    return hash;
}

static bool holds(const st_map *set, uint64_t identity) {
    return st_map_find(set, &identity, sizeof identity) != NULL;
}

static st_status remember(st_cuda *cuda, st_map *set, uint64_t identity, st_error *error) {
    uint64_t *kept = st_pool_copy(&cuda->pool, &identity, 1, sizeof identity);
    return kept && st_map_store(&cuda->pool, set, kept, sizeof *kept, kept)
               ? ST_OK
               : ST_OUT_OF_MEMORY(error);
}

bool st_vetting_has_dropped(const st_cuda *cuda, const st_kernel *kernel,
                            const st_instruction *whole) {
    return cuda->dropped.count > 0 && holds(&cuda->dropped, identify_call(kernel, whole));
}

/* The pass that gives attention's gradient its y and statistics. */
static st_instruction forward_of(const st_instruction *gradient) {
    st_instruction forward = *gradient;
    forward.op = ST_OP_ATTENTION;
    forward.input_count = ATTENTION_INPUTS;
    forward.outputs = gradient->inputs + ATTENTION_INPUTS;
    forward.output_count = ATTENTION_OUTPUTS;
    return forward;
}

st_status st_vetting_workspace(const st_cuda *cuda, const st_instruction *part, int64_t *bytes,
                               st_error *error) {
    int64_t forward_bytes = 0;
    if (part->op == ST_OP_ATTENTION_GRAD) {
        st_instruction forward = forward_of(part);
        ST_TRY(st_plain_workspace(cuda, &forward, &forward_bytes, error));
    }
    ST_TRY(st_plain_workspace(cuda, part, bytes, error));
    *bytes = forward_bytes > *bytes ? forward_bytes : *bytes;
    return ST_OK;
}

static st_status wait_for(const st_cuda *cuda, st_error *error) {
    return st_cuda_check(cudaStreamSynchronize(cuda->stream), "cudaStreamSynchronize", error);
}

/* `bench` is a call without launches, whose pool lasts for the comparison. */
static st_status run_plain(st_cuda_call bench, const st_instruction *instruction, st_error *error) {
    bench.instruction = instruction;
    st_status status = st_plain_prepare(&bench, error);
    if (status == ST_OK)
        status = st_cuda_run(&bench, error);
    if (status == ST_OK)
        status = wait_for(bench.cuda, error);
    st_cuda_remove_launches(&bench);
    return status;
}

static st_status set_up(const st_cuda_call *bench, st_error *error) {
    ST_TRY(st_vetting_fill(bench, error));
    if (bench->instruction->op != ST_OP_ATTENTION_GRAD)
        return wait_for(bench->cuda, error);
    st_instruction forward = forward_of(bench->instruction);
    return run_plain(*bench, &forward, error);
}

static void judge(const st_instruction *part, const st_digest *expected, const st_digest *actual,
                  st_error *objection) {
    st_agreement found =
        st_vetting_judge(st_vetting_tolerance(part, expected->output), expected->runs, actual->runs,
                         expected->count, expected->length);
    if (found.agrees)
        return;
    char place[64] = "";
    if (found.run >= 0)
        snprintf(place, sizeof place, " near index %" PRId64 " of axis %d",
                 found.run * expected->length / expected->slice, expected->axis);
    double percent = found.difference < 1 ? 100 * found.difference : round(100 * found.difference);
    if (isnan(found.difference))
        st_error_set(objection, ST_FAILED, "output %d is unwritten or not finite%s",
                     expected->output, place);
    else
        st_error_set(objection, ST_FAILED,
                     "output %d differs from the plain kernel's by %.*g%%%s, where rounding "
                     "explains %.2g%%",
                     expected->output, found.difference < 1 ? 3 : 6, percent, place,
                     100 * found.allowed);
}

/* What is the library's fault goes to `objection`. */
static st_status compare(const st_cuda_call *call, st_pool *scratch, st_error *objection,
                         st_error *error) {
    const st_instruction *part = call->instruction;
    st_cuda_call bench = {call->cuda, part, call->arena, .pool = scratch};
    st_cuda_digests expected = {0}, actual = {0};
    ST_TRY(set_up(&bench, error));
    ST_TRY(run_plain(bench, part, error));
    ST_TRY(st_vetting_digest(&bench, &expected, error));
    ST_TRY(set_up(&bench, error));
    if (st_cuda_run(call, objection) != ST_OK || wait_for(call->cuda, objection) != ST_OK)
        return ST_OK;
    ST_TRY(st_vetting_digest(&bench, &actual, error));
    for (int32_t i = 0; i < expected.count && i < actual.count && objection->status == ST_OK; i++)
        judge(part, &expected.items[i], &actual.items[i], objection);
    return ST_OK;
}

static void announce(const st_device *device, const st_instruction *whole) {
    if (device->progress)
        device->progress(device->observer, st_instruction_flops(whole) / slow_flops_per_second);
}

/* As in "matmul of bf16 [8, 4], bf16 [4, 2] into float32 [8, 2]". NULL when memory runs out. */
static const char *describe(st_pool *pool, const st_instruction *whole) {
    const char *text = st_pool_format(pool, "%s%s", st_op_describe(whole->op)->name,
                                      whole->precision == ST_PRECISION_TF32 ? " at tf32" : "");
    for (int i = 0; text && i < st_operand_count(whole); i++) {
        const st_operand *operand = st_operand_at(whole, i);
        if (i < whole->input_count && i >= (is_attention(whole->op) ? 3 : 2))
            continue;
        const char *joint = i == 0 ? " of" : i == whole->input_count ? " into" : ",";
        text = st_pool_format(pool, "%s%s %s %s", text, joint, st_dtype_name(operand->dtype),
                              st_format_shape(&operand->shape).text);
    }
    return text;
}

/* After a kernel has strayed from its memory, every call to CUDA fails, and nothing can take over.
 */
static st_status drop(st_cuda_call *call, const st_kernel *kernel, const st_instruction *whole,
                      const st_error *objection, st_error *error) {
    const char *description = describe(call->pool, whole);
    if (!description)
        return ST_OUT_OF_MEMORY(error);
    if (wait_for(call->cuda, error) != ST_OK)
        return ST_FAIL(error, ST_FAILED, "%s left the GPU unusable in a %s: %s", kernel->name,
                       description, error->message);
    st_cuda_remove_launches(call);
    st_device_notify(call->cuda->device,
                     "%s " ST_WAS_DROPPED
                     " for %s: %s. Another kernel takes its place, so results are right but may be "
                     "slower; a newer release of its library may mend it",
                     kernel->name, description, objection->message);
    return remember(call->cuda, &call->cuda->dropped, identify_call(kernel, whole), error);
}

st_status st_vetting_prepare(st_cuda_call *call, const st_kernel *kernel,
                             const st_instruction *whole, st_error *error) {
    st_cuda *cuda = call->cuda;
    uint64_t placing = identify_placing(kernel, whole);
    bool has_agreed = holds(&cuda->agreed, placing);
    if (!has_agreed)
        announce(cuda->device, whole);
    st_error objection;
    if (kernel->prepare(call, &objection) != ST_OK) {
        if (objection.status == ST_NO_MEMORY)
            return ST_OUT_OF_MEMORY(error);
        return drop(call, kernel, whole, &objection, error);
    }
    if (has_agreed)
        return ST_OK;
    st_pool scratch = {0};
    objection.status = ST_OK;
    st_status status = compare(call, &scratch, &objection, error);
    st_pool_release(&scratch);
    ST_TRY(status);
    return objection.status == ST_OK ? remember(cuda, &cuda->agreed, placing, error)
                                     : drop(call, kernel, whole, &objection, error);
}
