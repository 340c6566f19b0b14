/* Reading models, data and suite files without enough memory. */
#include "core/base/hash.h"
#include "suite/data/data.h"
#include "suite/digest.h"
#include "suite/load.h"
#include "suite/suite_file.h"
#include "tests/allocations/sweep.h"
#include "tests/support/results.h"
#include "tests/support/test.h"

#include <hdf5.h>
#include <unistd.h>

#define CASE(name) STEPTUNE_SOURCE_DIR "/tests/cases/" name
#define WITH_DATA(name) .model = CASE(name "/model.onnx"), .data = CASE(name "/reference.h5")
#define GLOB(pattern)                                                                              \
    { (const char *const[]){pattern}, 1 }

typedef struct {
    const st_workload_spec *spec;
    st_workload *workload;
    st_digests digests;
} reading;

static void ignore_progress(void *context, double expected_seconds) {
    (void)context, (void)expected_seconds;
}

/* The digests read every weight and all the data. */
static st_status read_workload(void *context, st_error *error) {
    reading *self = context;
    ST_TRY(st_workload_create(self->spec, &self->workload, error));
    ST_TRY(st_workload_check_data(self->workload, error));
    st_digest_options options = {.progress = ignore_progress};
    return st_workload_digest(self->workload, &options, &self->digests, error);
}

static uint64_t hash_texts(uint64_t hash, const st_texts *texts) {
    for (int32_t i = 0; i < texts->count; i++)
        hash = st_hash_text(hash, texts->items[i]);
    return hash;
}

/* What a graph's fingerprint leaves out, as it does not change the step. */
static uint64_t hash_names(uint64_t hash, const st_graph *graph) {
    for (int32_t n = 0; n < graph->nodes.count; n++) {
        st_origin origin = graph->nodes.items[n]->origin;
        hash = st_hash_text(st_hash_text(hash, origin.name), origin.module);
    }
    for (int32_t t = 0; t < graph->tensors.count; t++) {
        const st_tensor *tensor = graph->tensors.items[t];
        hash = st_hash_text(st_hash_integer(hash, tensor->role), tensor->source_name);
    }
    return hash;
}

static uint64_t hash_workload(const st_workload *workload) {
    uint64_t hash = hash_names(workload->fingerprint, workload->forward);
    hash = hash_texts(hash_texts(hash, &workload->warnings), &workload->objections);
    for (int32_t i = 0; i < workload->files.count; i++)
        hash = st_hash_text(hash, workload->files.items[i].path);
    for (int32_t i = 0; i < workload->data->feeds.count; i++) {
        const st_feed *feed = &workload->data->feeds.items[i];
        hash = st_hash_integer(hash, feed->purpose);
        if (feed->ranges)
            hash = st_hash(hash, feed->ranges, sizeof *feed->ranges);
    }
    int64_t numbers[] = {workload->untrained.count, workload->training.loss, workload->class_axis,
                         workload->batch, workload->validation_batches};
    return st_hash(st_hash_text(hash, workload->name), numbers, sizeof numbers);
}

static uint64_t conclude_workload(void *context, st_status status) {
    reading *self = context;
    uint64_t hash = 0;
    if (status == ST_OK)
        hash = st_hash(hash_workload(self->workload), &self->digests, sizeof self->digests);
    st_workload_destroy(self->workload);
    self->workload = NULL;
    return hash;
}

static void sweep_workload(const st_workload_spec *spec) {
    test_sweep(&(test_work){spec->model, &(reading){.spec = spec}, read_workload,
                            .conclude = conclude_workload});
}

static const st_workload_spec built_in[] = {
    {.model = "mlp:inputs=3,width=4", .dims = (const char *const[]){"layers=2"}, 1, "named"},
    {.model = "gpt:layers=2,width=4,heads=2,seq=3,batch=2,vocab=5,dropout=0.1",
     .recompute = GLOB("*.0"),
     .swap = GLOB("*.1"),
     .freeze = GLOB("*.bias")},
    {.model = "llama:layers=1,width=8,heads=2,kv_heads=1,hidden=4,seq=3,batch=1,vocab=5"},
    {.model = "resnet18:batch=2,size=32,classes=3"},
    {.model = "unet:batch=2,size=4,width=2,depth=1,classes=3"},
};

TEST_EACH(a_built_in_model_is_read_rightly_or_not_at_all, ST_COUNT(built_in)) {
    sweep_workload(&built_in[iteration]);
}

static const st_workload_spec exported[] = {
    {WITH_DATA("mlp")},
    {WITH_DATA("mlp-external")},
    {WITH_DATA("causal")},
    {WITH_DATA("wav2vec2-opset20")},
    {WITH_DATA("gpt2-dynamic-legacy"), .dims = (const char *const[]){"batch=3", "seq=10"}, 2},
    {WITH_DATA("mistral-legacy-opset19")},
    {WITH_DATA("mobilenet_v3-legacy-opset11")},
    {WITH_DATA("resnet-legacy")},
};

TEST_EACH(an_onnx_model_and_its_data_are_read_rightly_or_not_at_all, ST_COUNT(exported)) {
    sweep_workload(&exported[iteration]);
}

/* Its inputs and weights lie behind links, and its target is a virtual dataset. */
static void write_file_of_shards(const char *path, const char *shard) {
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(1, &(hsize_t){3}, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    ck_assert(H5Lcreate_external(shard, "inputs", file, "inputs", H5P_DEFAULT, H5P_DEFAULT) >= 0);
    ck_assert(H5Lcreate_external(shard, "grads", file, "weights", H5P_DEFAULT, H5P_DEFAULT) >= 0);
    ck_assert(H5Pset_virtual(layout, space, shard, "target", space) >= 0);
    H5Dclose(H5Dcreate2(file, "target", H5T_STD_I64LE, space, H5P_DEFAULT, layout, H5P_DEFAULT));
    H5Pclose(layout);
    H5Sclose(space);
    ck_assert(H5Fclose(file) >= 0);
}

TEST(data_and_weights_in_shards_are_read_rightly_or_not_at_all) {
    enter_scratch_folder();
    write_file_of_shards("all.h5", CASE("mlp/reference.h5"));
    ck_assert(symlink(CASE("mlp/model.onnx"), "relative.onnx") == 0);
    sweep_workload(&(st_workload_spec){"relative.onnx", "all.h5", .weights = "all.h5"});
}

typedef struct {
    st_pool pool;
    st_suite suite;
} suite_reading;

static const char *know_all_but_colour(const char *key) {
    return strcmp(key, "colour") == 0 ? NULL : key;
}

static st_status read_suite(void *context, st_error *error) {
    suite_reading *self = context;
    return st_suite_read(&self->pool, "suite.yaml", know_all_but_colour, &self->suite, error);
}

static uint64_t hash_section(uint64_t hash, const st_suite_section *section) {
    for (int32_t i = 0; i < section->settings.count; i++) {
        const st_suite_setting *setting = &section->settings.items[i];
        hash = st_hash_text(st_hash_text(hash, setting->key), setting->member);
        for (int32_t v = 0; v < setting->values.count; v++)
            hash = st_hash_text(hash, setting->values.items[v].text);
    }
    return hash;
}

static uint64_t conclude_suite(void *context, st_status status) {
    suite_reading *self = context;
    uint64_t hash = status == ST_OK ? hash_section(0, &self->suite.shared) : 0;
    for (int32_t i = 0; status == ST_OK && i < self->suite.workloads.count; i++)
        hash = hash_section(hash, &self->suite.workloads.items[i]);
    st_pool_release(&self->pool);
    return hash;
}

TEST(a_suite_file_is_read_rightly_or_not_at_all) {
    static const char text[] = "knobs: {checkpoint: [none, block], precision: bf16}\n"
                               "colour: blue\n"
                               "workloads:\n"
                               "  - mlp\n"
                               "  - &small {model: gpt, budgets: [1MiB, 2MiB]}\n"
                               "  - {<<: *small, name: other}\n";
    enter_scratch_folder();
    write_whole_file("suite.yaml", text, strlen(text));
    suite_reading self = {0};
    test_sweep(&(test_work){"a suite file", &self, read_suite, .conclude = conclude_suite});
}
