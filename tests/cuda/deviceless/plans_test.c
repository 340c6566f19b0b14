/* The real cuDNN builds the plans of whole models, for GPUs that are not there. That shows that it
 * takes our graphs and has kernels for them, and says nothing about numbers or speed. */
#include "kernels/check/recipes.h"
#include "kernels/devices.h"
#include "strategies/planner.h"
#include "suite/load.h"
#include "tests/cuda/deviceless/building.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <stdlib.h>

static const char *const majors[] = {"8", "9"};

static st_device *open_gpu(int number) {
    st_error error;
    st_device *device = NULL;
    setenv("STANDIN_MAJOR", majors[number % ST_COUNT(majors)], 1);
    setenv("STANDIN_DRY", "1", 1);
    setenv("STEPTUNE_CUDA_MODULE", DEVICELESS_MODULE, 1);
    ASSERT_OK(st_device_create("cuda", &(st_device_options){0}, &device, &error));
    return device;
}

static st_plan *plan_on(const st_device *device, const st_workload *workload,
                        const char *settings) {
    st_error error;
    st_plan *plan = NULL;
    st_candidate candidate = test_candidate(settings);
    st_problem problem = {workload, &device->target, .budget_bytes = ST_NO_BUDGET};
    ASSERT_OK(st_plan_create(&problem, &candidate, &plan, &error));
    return plan;
}

static st_status build(const st_device *device, const st_instruction *call, st_error *error) {
    call_builder *builder = dlsym(dlopen(DEVICELESS_MODULE, RTLD_NOW), "build_with_cudnn");
    return builder(device, call, error);
}

static void assert_built(const st_device *device, const st_instruction *call) {
    st_error error;
    ASSERT_OK(build(device, call, &error));
}

static bool is_for_cudnn(st_op op) {
    return op == ST_OP_ATTENTION || op == ST_OP_ATTENTION_GRAD || op == ST_OP_CONV ||
           op == ST_OP_CONV_GRAD_INPUT || op == ST_OP_CONV_GRAD_WEIGHT;
}

#define GPT2_SMALL "gpt:layers=1,width=768,heads=12,seq=1024,batch=8,vocab=50257"
#define BF16 "precision=bf16 operator_fusion=true"

static const struct {
    const char *model, *settings;
    int calls;
} models[] = {
    {"gpt:layers=2", BF16, 4},
    {GPT2_SMALL, BF16, 2},
    {"llama:layers=2", BF16, 4},
    {"llama:layers=1,width=4096,heads=32,kv_heads=8,hidden=256,seq=8192,batch=1", BF16, 2},
    /* Of its 20 convolutions, the first needs no gradient of its input. */
    {"resnet18", BF16, 59},
    {"resnet18", "precision=tf32", 59},
    {"resnet18", "precision=fp32", 59},
    {"resnet18:batch=256,size=224", BF16, 59},
};

TEST_EACH(cudnn_builds_every_attention_and_convolution, ST_COUNT(models) * ST_COUNT(majors)) {
    int row = iteration / ST_COUNT(majors), built = 0;
    st_device *device = open_gpu(iteration);
    st_workload *workload = test_model(models[row].model);
    st_plan *plan = plan_on(device, workload, models[row].settings);
    for (int32_t i = 0; i < plan->program.instructions.count; i++) {
        if (is_for_cudnn(plan->program.instructions.items[i].op)) {
            assert_built(device, &plan->program.instructions.items[i]);
            built++;
        }
    }
    ck_assert_int_eq(built, models[row].calls);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

/* As in BERT, and with a length that fills no tile. */
TEST_EACH(cudnn_builds_attention_with_a_mask_and_dropout, ST_COUNT(majors)) {
    st_device *device = open_gpu(iteration);
    st_workload *workload = test_model("gpt:layers=1,width=768,heads=12,seq=197,batch=8");
    st_plan *plan = plan_on(device, workload, BF16);
    ck_assert_int_eq(test_count_calls(plan, ST_OP_ATTENTION_GRAD), 1);
    for (int32_t i = 0; i < plan->program.instructions.count; i++) {
        st_instruction call = plan->program.instructions.items[i];
        if (!is_for_cudnn(call.op))
            continue;
        call.attributes.attention.causal = false;
        call.attributes.attention.drop = 0.1;
        assert_built(device, &call);
    }
    st_plan_destroy(plan);
    st_workload_destroy(workload);
    st_device_destroy(device);
}

static const struct {
    st_op op;
    st_precision precision;
    int rounds;
} samples[] = {
    {ST_OP_CONV, ST_PRECISION_FP32, 40},
    {ST_OP_CONV, ST_PRECISION_BF16, 40},
    {ST_OP_CONV_GRAD_INPUT, ST_PRECISION_FP32, 40},
    {ST_OP_CONV_GRAD_INPUT, ST_PRECISION_BF16, 40},
    {ST_OP_CONV_GRAD_WEIGHT, ST_PRECISION_TF32, 40},
    {ST_OP_CONV_GRAD_WEIGHT, ST_PRECISION_BF16, 40},
    {ST_OP_ATTENTION_GRAD, ST_PRECISION_BF16, 6},
};

/* Failing to build a call that it has accepted would fail `doctor` on a healthy GPU. */
TEST_EACH(cudnn_builds_or_declines_what_doctor_draws, ST_COUNT(samples) * ST_COUNT(majors)) {
    int row = iteration / ST_COUNT(majors), built = 0;
    st_device *device = open_gpu(iteration);
    for (int round = 0; round < samples[row].rounds; round++) {
        st_error error;
        st_sample s = {.key = (uint64_t)(iteration * 1000 + round),
                       .narrow = samples[row].precision == ST_PRECISION_BF16 ? ST_BF16 : ST_F32};
        st_recipe_for(samples[row].op)->draw(&s, samples[row].op);
        st_instruction *call = &s.calls[s.call_count - 1];
        call->precision = samples[row].precision;
        st_status status = build(device, call, &error);
        ck_assert_msg(status == ST_OK || status == ST_RULED_OUT, "%s", error.message);
        built += status == ST_OK;
        st_sample_release(&s);
    }
    ck_assert_int_ge(built, samples[row].rounds / 3);
    st_device_destroy(device);
}
