/* steptune inspect: what a model is made of, and where the default candidate's memory goes. */
#include "core/text/json.h"
#include "harness/cli/commands.h"
#include "harness/cli/print/inventory.h"
#include "harness/cli/print/output.h"
#include "harness/cli/print/progress.h"
#include "harness/cli/print/single.h"
#include "strategies/blocks/blocks.h"
#include "suite/load.h"

#include <stdlib.h>
#include <string.h>

enum { NAME_COLUMNS = 44 };

typedef ST_LIST(const st_tensor *) tensor_list;

/* Totals over some nodes. */
typedef struct {
    const char *name;
    int64_t nodes;
    double flops;
} tally;

typedef struct {
    st_pool pool;
    const st_single *single;
    st_workload *workload;
    tensor_list inputs;
    tally forward;
    tally operations[ST_OP_COUNT]; /* those in use first, by falling FLOPs */
    ST_LIST(tally) blocks;
} inspection;

static void count_node(tally *total, const st_node *node) {
    total->nodes++;
    total->flops += st_node_flops(node);
}

static int compare_tallies(const void *left, const void *right) {
    const tally *a = left;
    const tally *b = right;
    if (a->flops != b->flops)
        return a->flops > b->flops ? -1 : 1;
    if (a->nodes != b->nodes)
        return a->nodes > b->nodes ? -1 : 1;
    return strcmp(a->name, b->name);
}

static st_status inspect_inputs(inspection *model, const st_graph *graph, st_error *error) {
    for (int32_t i = 0; i < graph->tensors.count; i++) {
        const st_tensor *tensor = graph->tensors.items[i];
        if (tensor->role == ST_ROLE_INPUT && !ST_PUSH(&model->pool, &model->inputs, tensor))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static void inspect_operations(inspection *model, const st_graph *graph) {
    for (int op = 0; op < ST_OP_COUNT; op++)
        model->operations[op].name = st_op_describe(op)->name;
    for (int32_t i = 0; i < graph->nodes.count; i++) {
        const st_node *node = graph->nodes.items[i];
        count_node(&model->forward, node);
        count_node(&model->operations[node->op], node);
    }
    qsort(model->operations, ST_OP_COUNT, sizeof(tally), compare_tallies);
}

static st_status inspect_blocks(inspection *model, const st_graph *graph, st_error *error) {
    st_model_blocks blocks = {0};
    ST_TRY(st_find_blocks(&model->pool, graph, &blocks, error));
    for (int32_t i = 0; i < blocks.count; i++) {
        tally total = {.name = blocks.items[i].name};
        for (int32_t node = blocks.items[i].first; node < blocks.items[i].end; node++)
            count_node(&total, graph->nodes.items[node]);
        if (!ST_PUSH(&model->pool, &model->blocks, total))
            return ST_OUT_OF_MEMORY(error);
    }
    return ST_OK;
}

static int count_operations_in_use(const inspection *model) {
    int count = 0;
    while (count < ST_OP_COUNT && model->operations[count].nodes > 0)
        count++;
    return count;
}

static json_t *type_to_json(const st_tensor *tensor) {
    return st_type_to_json((st_type){tensor->dtype, tensor->shape});
}

static json_t *tensors_to_json(const tensor_list *tensors) {
    json_t *list = json_array();
    for (int32_t i = 0; i < tensors->count; i++) {
        const st_tensor *tensor = tensors->items[i];
        json_t *name = json_pack("{so}", "name", st_json_text(tensor->name));
        list = st_json_append(list, st_json_merge(name, type_to_json(tensor)));
    }
    return list;
}

static json_t *tallies_to_json(const tally *tallies, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = st_json_append(list, json_pack("{so sI sf}", "name", st_json_text(tallies[i].name),
                                              "nodes", (json_int_t)tallies[i].nodes, "flops",
                                              tallies[i].flops));
    return list;
}

static json_t *to_json(const inspection *model) {
    const st_workload *workload = model->workload;
    json_t *own = json_pack(
        "{ss ss so so so sI sf so so}", "loss", st_loss_names[workload->training.loss], "optimizer",
        st_optimizer_names[workload->training.optimizer], "inputs", tensors_to_json(&model->inputs),
        "output", st_type_to_json((st_type){ST_F32, workload->output_shape}), "class_axis",
        workload->training.loss == ST_LOSS_MSE ? json_null() : json_integer(workload->class_axis),
        "forward_nodes", (json_int_t)model->forward.nodes, "forward_flops", model->forward.flops,
        "operations", tallies_to_json(model->operations, count_operations_in_use(model)), "blocks",
        tallies_to_json(model->blocks.items, model->blocks.count));
    own = st_json_merge(own, st_inventory_to_json(workload));
    return st_json_merge(json_copy(model->single->report), own);
}

static void print_tensor(const char *label, const st_tensor *tensor, const char *name) {
    st_print_field(label, "%s %s %s", name, st_dtype_name(tensor->dtype),
                   st_format_shape(&tensor->shape).text);
}

static void print_tallies(const char *title, const tally *tallies, int count, double all_flops) {
    printf("\n%-*s %10s %10s %7s\n", NAME_COLUMNS + 2, title, "nodes", "FLOPs", "share");
    for (int i = 0; i < count; i++) {
        st_print_name(tallies[i].name, NAME_COLUMNS);
        printf(" %10lld %10s %6.1f%%\n", (long long)tallies[i].nodes,
               st_format_count(tallies[i].flops).text,
               all_flops > 0 ? 100 * tallies[i].flops / all_flops : 0);
    }
}

static st_status print_inspection(const inspection *model, st_error *error) {
    const st_workload *workload = model->workload;
    st_print_setup(model->single);
    for (int32_t i = 0; i < model->inputs.count; i++)
        print_tensor("Input", model->inputs.items[i], model->inputs.items[i]->name);
    st_print_field("Output", " %s %s", st_dtype_name(ST_F32),
                   st_format_shape(&workload->output_shape).text);
    if (workload->training.loss == ST_LOSS_CROSS_ENTROPY)
        st_print_field("Classes", "%lld, on axis %d",
                       (long long)st_size(workload->forward->output, -1), workload->class_axis);
    st_print_field("Training", "%s with %s", st_loss_names[workload->training.loss],
                   st_optimizer_names[workload->training.optimizer]);
    st_print_field("FLOPs", "%s forward, %s a step", st_format_count(model->forward.flops).text,
                   st_format_count(st_json_number_at(model->single->report, "flops")).text);
    ST_TRY(st_inventory_print(workload, error));
    print_tallies("Operations, forward", model->operations, count_operations_in_use(model),
                  model->forward.flops);
    if (model->blocks.count > 0)
        print_tallies("Blocks", model->blocks.items, model->blocks.count, model->forward.flops);
    putchar('\n');
    if (model->blocks.count == 0)
        st_print_field("Blocks", "none repeats, so checkpoint=block has nothing to recompute");
    st_print_memory(model->single->report);
    return ST_OK;
}

/* The runner knows the device, and so the memory. The graph we read for ourselves. */
static st_status inspect(inspection *model, const st_settings *settings, st_error *error) {
    ST_TRY(st_workload_create(&settings->workload, &model->workload, error));
    const st_graph *graph = model->workload->forward;
    ST_TRY(inspect_inputs(model, graph, error));
    ST_TRY(inspect_blocks(model, graph, error));
    inspect_operations(model, graph);
    return settings->json ? st_print_json(to_json(model), error) : print_inspection(model, error);
}

static st_status print(const st_single *single, st_error *error) {
    inspection model = {.single = single};
    st_status status = inspect(&model, single->tuning.settings, error);
    st_workload_destroy(model.workload);
    st_pool_release(&model.pool);
    return status;
}

static st_status lead(const st_settings *settings, st_ranks *ranks, st_error *error) {
    return st_lead_single(settings, ranks, print, error);
}

st_status st_command_inspect(const st_settings *settings, st_error *error) {
    st_progress progress = st_progress_start(false);
    return st_lead_ranks(settings, &progress.display, lead, error);
}
