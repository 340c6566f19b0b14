/* What the CUDA device gives to cuBLASLt, and what it does when that offers nothing. */
#include "kernels/check/check.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/cuda/standin_device.h"
#include "tests/cuda/standins/cublaslt/matmul_choice.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* From the module that an open device has loaded. */
static void *look_up(const char *name) {
    void *module = dlopen(STANDIN_MODULE, RTLD_NOW | RTLD_NOLOAD);
    ck_assert_ptr_nonnull(module);
    void *found = dlsym(module, name);
    dlclose(module);
    return found;
}

static standin_choice choice_for(const st_device *device, const st_instruction *call) {
    return ((standin_chooser *)look_up("standin_matmul_choice"))(&device->target, call);
}

static const standin_tally *tally(void) {
    return look_up("standin_cublaslt_tally");
}

#define GPT "gpt:layers=1,width=16,heads=2,seq=8,batch=2,vocab=24"
#define GPT2_SMALL "gpt:layers=2,width=768,heads=12,seq=1024,batch=8,vocab=50257"
#define LLAMA "llama:layers=2,width=2048,heads=32,kv_heads=4,hidden=5632,seq=2048,batch=4"
#define GPT2_FILE STEPTUNE_SOURCE_DIR "/tests/cases/gpt2-dynamic-legacy/model.onnx"

/* The built-in GPT has the exact GELU. An addend alone is a residual, or the sum of a weight's
 * gradient over chunks or microbatches. */
static const struct {
    const char *model, *settings, *choices[4];
} landings[] = {
    {GPT, "", {"cublaslt bias", "cublaslt bias addend", "cublaslt bias, then gelu"}},
    {GPT, "microbatches=2", {"cublaslt addend"}},
    {GPT2_SMALL,
     "precision=bf16",
     {"cublaslt bias", "cublaslt bias addend", "cublaslt bias, then gelu"}},
    {GPT2_SMALL, "precision=tf32", {"cublaslt bias addend", "cublaslt addend"}},
    {GPT2_SMALL,
     "precision=bf16 microbatches=2 checkpoint=block",
     {"cublaslt bias addend", "cublaslt addend"}},
    {LLAMA, "precision=bf16", {"cublaslt addend", "cublaslt, then silu_gate"}},
    {GPT2_FILE, "precision=bf16", {"cublaslt bias addend", "cublaslt bias gelu_tanh auxiliary"}},
    {GPT ",tanh=1",
     "precision=bf16",
     {"cublaslt bias gelu_tanh auxiliary", "cublaslt gelu_tanh_grad auxiliary"}},
    {GPT2_FILE, "", {"cublaslt bias addend", "cublaslt bias, then gelu_tanh"}},
    {"mlp", "", {"cublaslt bias relu", "cublaslt, then relu_grad"}},
    {"mlp", "precision=bf16", {"cublaslt bias relu", "cublaslt, then relu_grad"}},
};

static st_workload *workload_of(const char *model) {
    st_error error;
    st_workload *workload = NULL;
    st_workload_spec spec = {.model = model,
                             .training.learning_rate = ST_DEFAULT_LEARNING_RATE,
                             .dims = (const char *[]){"batch=2", "seq=8"},
                             .dim_count = strcmp(model, GPT2_FILE) == 0 ? 2 : 0};
    ASSERT_OK(st_workload_create(&spec, &workload, &error));
    return workload;
}

static st_plan *fused_plan(const st_device *device, const st_workload *workload,
                           const char *settings) {
    st_error error;
    char all[256];
    snprintf(all, sizeof all, "operator_fusion=true graph_optimization=true %s", settings);
    st_candidate candidate = test_candidate(all);
    st_problem problem = {workload, &device->target, .budget_bytes = ST_NO_BUDGET};
    st_plan *plan = NULL;
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    return plan;
}

/* The matmuls whose choice is `text`, or if not `whole`, starts with it. */
static int count_choices(const st_device *device, const st_plan *plan, const char *text,
                         bool whole) {
    int count = 0;
    for (int32_t step = 0; step < plan->program.instructions.count; step++) {
        const st_instruction *call = &plan->program.instructions.items[step];
        count += call->op == ST_OP_MATMUL &&
                 strncmp(choice_for(device, call).text, text, strlen(text) + whole) == 0;
    }
    return count;
}

TEST_EACH(the_epilogues_of_real_plans_land_in_cublaslt, ST_COUNT(landings)) {
    st_device *device = create_standin_device();
    st_workload *workload = workload_of(landings[iteration].model);
    st_plan *plan = fused_plan(device, workload, landings[iteration].settings);
    for (const char *const *choice = landings[iteration].choices; *choice; choice++)
        ck_assert_msg(count_choices(device, plan, *choice, true) > 0, "no \"%s\"", *choice);
    ck_assert_int_eq(count_choices(device, plan, "plain", false), 0);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

TEST(the_heuristics_are_asked_once_for_each_problem) {
    st_device *device = create_standin_device();
    st_workload *workload = workload_of(GPT2_SMALL);
    st_plan *plan = fused_plan(device, workload, "precision=bf16");
    int asked = tally()->heuristics;
    ck_assert(asked > 0 && asked < test_count_calls(plan, ST_OP_MATMUL));
    st_plan_destroy(plan);
    st_plan_destroy(fused_plan(device, workload, "precision=bf16"));
    ck_assert_int_eq(tally()->heuristics, asked);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

/* The stand-in offers nothing at all, or nothing with an epilogue. */
TEST_EACH(a_step_is_right_in_its_planned_workspaces_where_algorithms_are_lacking, 2) {
    setenv("STANDIN_CUBLASLT", iteration ? "1" : "0", 1);
    st_device *device = create_standin_device();
    st_workload *workload = workload_of("mlp:batch=5,inputs=7,width=33,layers=3");
    st_plan *plan = fused_plan(device, workload, "");
    const char *kernel = iteration ? "cublaslt" : "plain";
    ck_assert_int_eq(count_choices(device, plan, kernel, false),
                     test_count_calls(plan, ST_OP_MATMUL));
    ck_assert_int_eq(count_choices(device, plan, "cublaslt bias", false), 0);
    test_assert_step(device, workload, plan);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

TEST(the_recipe_draws_the_epilogues_of_cublaslt_and_each_matches_the_reference) {
    enum { MOST_ROUNDS = 400 };
    static const cublasLtEpilogue_t wanted[] = {
        CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU_BIAS,
        CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU};
    st_error error;
    st_device *device = create_standin_device();
    int round = 0;
    for (int i = 0; i < ST_COUNT(wanted); i++) {
        while (tally()->matmuls[wanted[i]] == 0) {
            st_finding finding;
            ck_assert_msg(round < MOST_ROUNDS, "epilogue %d never ran", wanted[i]);
            ASSERT_OK(st_check_kernel(device, ST_OP_MATMUL, ST_PRECISION_BF16, 0, round++, &finding,
                                      &error));
            ck_assert_str_eq(finding.text, "");
        }
    }
    st_device_destroy(device);
}

static st_operand dense(st_dtype dtype, st_shape shape, int32_t buffer) {
    st_operand operand = {dtype, shape, .buffer = buffer};
    st_strides_dense(&shape, operand.strides);
    return operand;
}

static st_instruction matmul(st_operand *inputs, st_operand *output, const st_chain *chain) {
    return (st_instruction){
        ST_OP_MATMUL,      .chain = chain,   .input_count = chain ? 1 + chain->input_count : 2,
        .output_count = 1, .inputs = inputs, .outputs = output};
}

#define CAST                                                                                       \
    {                                                                                              \
        ST_OP_CAST, ST_BF16, {                                                                     \
            0                                                                                      \
        }                                                                                          \
    }

/* Value 1 is a matrix like the result. */
static const struct {
    st_chain chain;
    bool is_in_place;
    const char *kernel, *choice;
} forms[] = {
    {{2, 1, {2}, {{ST_OP_ADD, ST_BF16, {1, 0}}}}, true, NULL, "cublaslt addend"},
    {{2, 2, {3}, {CAST, {ST_OP_ADD, ST_BF16, {2, 1}}}}, false, NULL, "cublaslt, then add"},
    {{2, 2, {3}, {{ST_OP_RELU, ST_F32, {0}}, {ST_OP_ADD, ST_BF16, {2, 1}}}},
     false,
     NULL,
     "cublaslt relu, then add"},
    {{1, 2, {2}, {CAST, {ST_OP_RELU, ST_F32, {1}}}}, false, NULL, "cublaslt, then relu"},
    {{1, 2, {2}, {CAST, {ST_OP_GELU, ST_BF16, {1}}}}, false, NULL, "cublaslt, then gelu"},
    {{1, 2, {2}, {CAST, {ST_OP_GELU_TANH, ST_BF16, {1}}}}, false, NULL, "cublaslt gelu_tanh"},
    {{1, 2, {2}, {CAST, {ST_OP_GELU_TANH, ST_BF16, {1}}}},
     false,
     "cublaslt-no-gelu",
     "cublaslt-no-gelu, then gelu_tanh"},
    {{1, 2, {2}, {CAST, {ST_OP_GELU_TANH, ST_BF16, {1}}}}, false, "plain", "plain, then gelu_tanh"},
    {{2, 2, {3}, {CAST, {ST_OP_GELU_TANH_GRAD, ST_BF16, {2, 1}}}},
     false,
     NULL,
     "cublaslt gelu_tanh_grad auxiliary"},
    {{2, 2, {3}, {CAST, {ST_OP_GELU_TANH_GRAD, ST_BF16, {2, 1}}}},
     true,
     NULL,
     "cublaslt, then gelu_tanh_grad"},
};

TEST_EACH(cublaslt_gets_only_the_links_that_it_computes_as_the_chain_does, ST_COUNT(forms)) {
    st_device *device = create_standin_device();
    const st_chain *chain = &forms[iteration].chain;
    st_operand inputs[3];
    for (int i = 0; i < ST_COUNT(inputs); i++)
        inputs[i] = dense(ST_BF16, ST_SHAPE(16, 16), i);
    st_operand output = dense(chain->links[chain->link_count - 1].dtype, ST_SHAPE(16, 16),
                              forms[iteration].is_in_place ? 2 : 3);
    st_instruction call = matmul(inputs, &output, chain);
    call.kernel = forms[iteration].kernel;
    standin_choice choice = choice_for(device, &call);
    ck_assert_str_eq(choice.text, forms[iteration].choice);
    st_device_destroy(device);
}

TEST_EACH(float32_factors_may_be_rounded_only_under_tf32, ST_PRECISION_COUNT) {
    st_device *device = create_standin_device();
    st_operand operands[3];
    for (int i = 0; i < ST_COUNT(operands); i++)
        operands[i] = dense(ST_F32, ST_SHAPE(16, 16), i);
    st_instruction call = matmul(operands, operands + 2, NULL);
    call.precision = (st_precision)iteration;
    ck_assert_int_eq(choice_for(device, &call).allows_tf32, call.precision == ST_PRECISION_TF32);
    st_device_destroy(device);
}

static standin_choice choice_for_shapes(const st_device *device, st_shape a, st_shape b,
                                        st_shape result) {
    st_operand inputs[] = {dense(ST_F32, a, 0), dense(ST_F32, b, 1)};
    st_operand output = dense(ST_F32, result, 2);
    st_instruction call = matmul(inputs, &output, NULL);
    return choice_for(device, &call);
}

TEST(a_batch_is_one_call_unless_its_axes_are_broadcast_differently) {
    st_device *device = create_standin_device();
    st_shape full = ST_SHAPE(5, 3, 8, 8);
    ck_assert_int_eq(choice_for_shapes(device, full, full, full).library_calls, 1);
    ck_assert_int_eq(choice_for_shapes(device, ST_SHAPE(1, 1, 8, 8), full, full).library_calls, 1);
    ck_assert_int_eq(choice_for_shapes(device, full, ST_SHAPE(5, 1, 8, 8), full).library_calls, 3);
    ck_assert_int_eq(choice_for_shapes(device, full, ST_SHAPE(1, 3, 8, 8), full).library_calls, 3);
    st_device_destroy(device);
}

TEST(a_size_beyond_32_bits_goes_to_the_plain_kernel) {
    st_device *device = create_standin_device();
    st_shape tall = ST_SHAPE(INT64_C(1) << 31, 2);
    standin_choice choice = choice_for_shapes(device, tall, ST_SHAPE(2, 2), tall);
    ck_assert_str_eq(choice.text, "plain");
    st_device_destroy(device);
}
