/* The built-in models, and how a workload finds its model. */
#include "suite/models/models.h"
#include "suite/load.h"
#include "tests/support/planning.h"
#include "tests/support/test.h"
#include "tests/support/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static st_workload *create(const char *model, uint64_t seed) {
    st_error error;
    st_workload *workload;
    ASSERT_OK(
        st_workload_create(&(st_workload_spec){.model = model, .seed = seed}, &workload, &error));
    return workload;
}

static st_tensor *leaf_named(const st_workload *workload, const char *name) {
    for (int32_t id = 0; id < workload->forward->tensors.count; id++) {
        st_tensor *tensor = workload->forward->tensors.items[id];
        if (tensor->name && strcmp(tensor->name, name) == 0)
            return tensor;
    }
    ck_abort_msg("no leaf is named %s", name);
    return NULL;
}

/* From PyTorch 2.9: `parameters()`, and FlopCounterMode over a forward and backward pass. */
static const struct {
    const char *model;
    int64_t batch, tensors, parameters;
    double product_flops;
} peers[] = {
    {"gpt", 8, 77, 13891584, 164282499072},
    {"resnet18", 16, 62, 11689512, 55665623040},
};

TEST_EACH(built_ins_have_the_parameters_and_flops_of_pytorchs, ST_COUNT(peers)) {
    st_error error;
    st_workload *workload = create(peers[iteration].model, 0);
    st_graph *graph = workload->forward;
    ASSERT_OK(st_add_loss(graph, workload->training.loss, &error));
    ASSERT_OK(st_add_backward(graph, &error));
    int64_t tensors = 0, parameters = 0;
    for (int32_t id = 0; id < graph->tensors.count; id++) {
        const st_tensor *tensor = graph->tensors.items[id];
        if (tensor->role == ST_ROLE_PARAMETER && tensor->gradient) {
            tensors++;
            parameters += st_elements(tensor);
        }
    }
    double flops = 0;
    for (int32_t id = 0; id < graph->nodes.count; id++)
        if (st_node_kind(graph->nodes.items[id]) == ST_KIND_COMPUTE_BOUND)
            flops += st_node_flops(graph->nodes.items[id]);
    ck_assert_int_eq(workload->batch, peers[iteration].batch);
    ck_assert_int_eq(tensors, peers[iteration].tensors);
    ck_assert_int_eq(parameters, peers[iteration].parameters);
    ck_assert_double_eq(flops, peers[iteration].product_flops);
    st_workload_destroy(workload);
}

static const struct {
    const char *model, *leaf;
    double mean_square;
} spreads[] = {
    {"gpt", "blocks.5.down.weight", 1.0 / (3 * 1536)}, /* uniform within 1 / sqrt(inputs) */
    {"gpt", "tokens.weight", 1},
    {"gpt", "positions", 0.02 * 0.02},
    {"gpt", "blocks.0.norm1.weight", 1},
    {"llama", "model.embed_tokens.weight", 0.02 * 0.02},
    {"llama", "model.layers.5.mlp.down_proj.weight", 0.02 * 0.02},
    {"resnet18", "layer3.0.downsample.0.weight", 2.0 / 256}, /* He's, by outputs */
    {"resnet18", "layer4.1.bn2.running_var", 1},
    {"mlp:gain=0.5,width=200", "layers.1.weight", 0.25 * 2 / 200},
};

TEST_EACH(built_in_weights_start_with_pytorchs_spread, ST_COUNT(spreads)) {
    st_workload *workload = create(spreads[iteration].model, 0);
    const st_tensor *leaf = leaf_named(workload, spreads[iteration].leaf);
    const float *values = test_elements(workload->forward, leaf);
    double sum = 0;
    for (int64_t i = 0; i < st_elements(leaf); i++)
        sum += (double)values[i] * values[i];
    ck_assert_double_eq_tol(sum / (double)st_elements(leaf) / spreads[iteration].mean_square, 1,
                            0.03);
    st_workload_destroy(workload);
}

TEST(built_in_weights_depend_on_the_seed_but_not_on_how_they_are_read) {
    st_error error;
    st_workload *first = create("mlp", 1), *second = create("mlp", 2);
    const st_tensor *weight = leaf_named(first, "layers.1.weight");
    const float *whole = test_elements(first->forward, weight);
    float part[5];
    ASSERT_OK(st_tensor_read(weight, 77, 5, part, &error));
    ck_assert_mem_eq(part, whole + 77, sizeof part);
    ASSERT_OK(st_tensor_read(leaf_named(first, "layers.2.weight"), 77, 5, part, &error));
    ck_assert_mem_ne(part, whole + 77, sizeof part);
    ASSERT_OK(st_tensor_read(leaf_named(second, "layers.1.weight"), 77, 5, part, &error));
    ck_assert_mem_ne(part, whole + 77, sizeof part);
    ck_assert_uint_eq(first->fingerprint, second->fingerprint);
    st_workload_destroy(first);
    st_workload_destroy(second);
}

TEST(gpt_sees_earlier_tokens_and_no_later_ones) {
    enum { VOCAB = 5 };
    st_workload *workload = create("gpt:layers=2,width=8,heads=2,seq=3,batch=1,vocab=5", 0);
    st_graph *graph = workload->forward;
    leaf_named(workload, "input")->value = (int64_t[]){1, 2, 3};
    const float *before = test_elements(graph, graph->output);
    leaf_named(workload, "input")->value = (int64_t[]){1, 4, 3};
    const float *after = test_elements(graph, graph->output);
    ck_assert_mem_eq(before, after, VOCAB * sizeof(float));
    ck_assert_mem_ne(before + 2 * VOCAB, after + 2 * VOCAB, VOCAB * sizeof(float));
    st_workload_destroy(workload);
}

TEST(gpt_gives_every_dropout_its_own_key) {
    st_workload *workload = create("GPT:Layers=2,dropout=0.1", 0);
    const st_graph *graph = workload->forward;
    uint64_t keys[16];
    int count = 0;
    for (int32_t id = 0; id < graph->nodes.count && count < ST_COUNT(keys); id++)
        if (graph->nodes.items[id]->op == ST_OP_RANDOM_MASK)
            keys[count++] = graph->nodes.items[id]->attributes.random.key;
    ck_assert_int_eq(count, 1 + 2 * 3);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            ck_assert_uint_ne(keys[i], keys[j]);
    st_workload_destroy(workload);
}

TEST(llama_3_8b_has_its_published_number_of_parameters) {
    const int64_t width = 4096, kv_width = 1024, hidden = 14336, vocab = 128256;
    int64_t layer = 2 * width * (width + kv_width) + 3 * width * hidden + 2 * width, found = 0;
    st_workload *workload =
        create("llama:layers=32,width=4096,heads=32,kv_heads=8,hidden=14336,vocab=128256", 0);
    for (int32_t id = 0; id < workload->forward->tensors.count; id++)
        if (st_is_weight(workload->forward->tensors.items[id]))
            found += st_elements(workload->forward->tensors.items[id]);
    ck_assert_int_eq(found, 32 * layer + 2 * vocab * width + width);
    ck_assert_int_eq(found, 8030261248);
    st_workload_destroy(workload);
}

static const char *const same_llamas[][2] = {
    {"llama:width=2048", "llama:width=2048,heads=32,kv_heads=8,hidden=5504"},
    {"llama:width=96", "llama:width=96,heads=2,kv_heads=1,hidden=256"},
    {"llama:heads=8", "llama:heads=8,kv_heads=2"},
    {"llama:heads=1", "llama:heads=1,kv_heads=1"},
    {"llama:kv_heads=4", "llama:heads=8,kv_heads=4"},
};

static void assert_same_model(const char *one, const char *other) {
    st_workload *first = create(one, 0), *second = create(other, 0);
    ck_assert_msg(st_graph_fingerprint(first->forward) == st_graph_fingerprint(second->forward),
                  "%s is not %s", one, other);
    st_workload_destroy(first);
    st_workload_destroy(second);
}

TEST_EACH(llama_fits_the_sizes_left_out_to_those_given, ST_COUNT(same_llamas)) {
    assert_same_model(same_llamas[iteration][0], same_llamas[iteration][1]);
}

TEST(the_defaults_that_help_lists_are_the_ones_used) {
    st_pool pool = {0};
    for (int m = 0; m < st_model_names().count; m++) {
        const st_model *model = st_model_at(m);
        const char *text = st_pool_format(&pool, "%s:", model->name);
        for (const st_model_option *option = model->options; option->name; option++)
            text = st_pool_format(&pool, "%s%s=%g,", text, option->name, option->fallback);
        assert_same_model(model->name, text);
    }
    st_pool_release(&pool);
}

TEST(llama_fuses_into_norms_rotations_gates_and_grouped_causal_attention) {
    st_workload *workload = create("llama:layers=2,width=48,heads=6,kv_heads=2,seq=5,batch=2", 0);
    st_plan *plan = test_plan(workload, "operator_fusion=true", ST_NO_BUDGET);
    int counts[ST_OP_COUNT] = {0};
    for (int32_t id = 0; id < plan->graph->nodes.count; id++) {
        const st_node *node = plan->graph->nodes.items[id];
        counts[node->op] += node->origin.phase == ST_FORWARD;
        ck_assert(node->op != ST_OP_LAYER_NORM || node->attributes.norm.rms);
        if (node->op != ST_OP_ATTENTION)
            continue;
        ck_assert_int_eq(st_size(node->inputs[0], 1), 6);
        ck_assert_int_eq(st_size(node->inputs[1], 1), 2);
        ck_assert_int_eq(st_size(node->inputs[2], 1), 2);
        const float *mask = test_elements(plan->graph, node->inputs[3]);
        for (int i = 0; i < 5 * 5; i++)
            ck_assert(mask[i] == (i % 5 > i / 5 ? -INFINITY : 0));
    }
    ck_assert_int_eq(counts[ST_OP_ATTENTION], 2);
    ck_assert_int_eq(counts[ST_OP_SILU_GATE], 2);
    ck_assert_int_eq(counts[ST_OP_LAYER_NORM], 2 * 2 + 1);
    ck_assert_int_eq(counts[ST_OP_CONCAT] + counts[ST_OP_SIGMOID] + counts[ST_OP_SOFTMAX], 0);
    st_plan_destroy(plan);
    st_workload_destroy(workload);
}

TEST(built_in_options_fit_the_parser_and_default_within_their_ranges) {
    for (int m = 0; m < st_model_names().count; m++) {
        const st_model *model = st_model_at(m);
        ck_assert_int_le(st_model_option_names(model).count, ST_MAX_MODEL_OPTIONS);
        for (const st_model_option *option = model->options; option->name; option++)
            ck_assert(option->low <= option->fallback && option->fallback <= option->high);
    }
}

static const struct {
    st_workload_spec spec;
    const char *message;
} refusals[] = {
    {{.model = "resnet81"}, "did you mean \"resnet18\""},
    {{.model = "no/such.onnx"}, "no/such.onnx: No such file"},
    {{.model = "."}, "Is a directory"},
    {{.model = "gpt:layer=2"}, "did you mean \"layers\""},
    {{.model = "gpt:layers"}, "needs a value"},
    {{.model = "gpt:layers=2,layers=3"}, "twice"},
    {{.model = "gpt:layers=0"}, "gpt: layers: 0 is out of range"},
    {{.model = "gpt:layers=1.5"}, "not a whole number"},
    {{.model = "gpt:dropout=1"}, "dropout: 1 is not between"},
    {{.model = "gpt:width=100"}, "not a multiple of heads=6"},
    {{.model = "gpt:seq=16777216,batch=16777216"}, "gpt: "},
    {{.model = "llama:heads=6,kv_heads=4"}, "heads=6 is not a multiple of kv_heads=4"},
    {{.model = "llama:heads=5"}, "width=384 is not a multiple of 2 times heads=5"},
    {{.model = "llama:heads=128"}, "turn in pairs"},
    {{.model = "llama:width=100"}, "not a multiple of 8, so heads has no default"},
    {{.model = "llama:kv_heads=5"}, "not a multiple of 8 times kv_heads"},
    {{.model = "llama:seq=16777216,batch=16777216"}, "llama: "},
    {{.model = "resnet18:size=16777216"}, "resnet18: "},
    {{.model = "resnet18:batch=1,size=32"}, "more than one value"},
    {{.model = "mlp", .loss = "crosentropy"}, "did you mean \"cross_entropy\""},
    {{.model = "mlp", .optimizer = "adam"}, "did you mean \"adamw\""},
    {{.model = "mlp", .training.learning_rate = -1}, "learning rate"},
    {{.model = "mlp", .dims = (const char *const[]){"batsh=2"}, .dim_count = 1},
     "did you mean \"batch\""},
};

TEST_EACH(a_bad_model_or_option_is_refused_with_the_cause, ST_COUNT(refusals)) {
    st_error error;
    st_workload *workload;
    ASSERT_FAILS(st_workload_create(&refusals[iteration].spec, &workload, &error), ST_BAD_INPUT,
                 refusals[iteration].message);
}

TEST(a_file_wins_over_a_built_in_of_the_same_name) {
    char folder[] = "/tmp/steptune-test-XXXXXX";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    ck_assert_int_eq(symlink(STEPTUNE_SOURCE_DIR "/tests/cases/mlp/model.onnx", "gpt"), 0);
    st_workload *from_file = create("gpt", 0);
    st_workload *by_path = create(STEPTUNE_SOURCE_DIR "/tests/cases/mlp/model.onnx", 0);
    ck_assert_uint_eq(from_file->fingerprint, by_path->fingerprint);
    ck_assert_str_eq(by_path->name, "model");
    st_workload_destroy(from_file);
    st_workload_destroy(by_path);
    ck_assert(remove("gpt") == 0 && rmdir(folder) == 0);
}
