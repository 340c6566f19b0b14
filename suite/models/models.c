/* The table of built-in models, and the parsing of their options. */
#include "suite/models/models.h"

#include "core/text/units.h"
#include "suite/models/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const st_model models[] = {
    {"mlp", "a stack of ReLU layers", st_mlp_options, st_mlp_build},
    {"gpt", "a transformer decoder", st_gpt_options, st_gpt_build},
    {"llama", "a decoder with rotary positions and grouped heads", st_llama_options,
     st_llama_build},
    {"resnet18", "ResNet-18, with batch norm in training mode", st_resnet18_options,
     st_resnet18_build},
    {"unet", "a U-Net for segmentation", st_unet_options, st_unet_build},
};

st_names st_model_names(void) {
    return ST_NAMES_OF_ROWS(models, ST_COUNT(models));
}

const st_model *st_model_at(int index) {
    return &models[index];
}

st_names st_model_option_names(const st_model *model) {
    int count = 0;
    while (model->options[count].name)
        count++;
    return ST_NAMES_OF_ROWS(model->options, count);
}

static st_label name_in(const char *text) {
    st_label name;
    snprintf(name.text, sizeof name.text, "%s", text);
    name.text[strcspn(name.text, ":")] = '\0';
    return name;
}

const st_model *st_model_find(const char *text) {
    int index = st_names_find(st_model_names(), name_in(text).text);
    return index < 0 ? NULL : &models[index];
}

const char *st_model_nearest(const char *text) {
    return st_names_nearest(st_model_names(), name_in(text).text);
}

static st_status parse_value(const st_model_option *option, const char *text, double *value,
                             st_error *error) {
    if (option->whole) {
        int64_t whole;
        ST_TRY(st_parse_integer(text, (int64_t)option->low, (int64_t)option->high, &whole, error));
        *value = (double)whole;
        return ST_OK;
    }
    ST_TRY(st_parse_number(text, value, error));
    if (*value < option->low || *value > option->high)
        return ST_FAIL(error, ST_BAD_INPUT, "%s is not between %g and %g", text, option->low,
                       option->high);
    return ST_OK;
}

/* Cuts `settings`, as in "layers=2,width=64", into pieces. */
static st_status parse_settings(const st_model *model, char *settings, double *values, bool *given,
                                st_error *error) {
    for (char *value; (value = strsep(&settings, ","));) {
        const char *name = strsep(&value, "=");
        if (!*name && !value)
            continue;
        int index;
        ST_TRY(st_names_parse(st_model_option_names(model), "option", name, &index, error));
        const st_model_option *option = &model->options[index];
        if (!value)
            return ST_FAIL(error, ST_BAD_INPUT, "option \"%s\" needs a value, as in %s=%g", name,
                           option->name, option->fallback);
        if (given[index])
            return ST_FAIL(error, ST_BAD_INPUT, "option \"%s\" is given twice", name);
        given[index] = true;
        if (parse_value(option, value, &values[index], error) != ST_OK) {
            st_error_locate(error, "%s", option->name);
            return error->status;
        }
    }
    return ST_OK;
}

static st_status build(const st_model *model, const char *text, st_model_builder *builder,
                       st_error *error) {
    double values[ST_MAX_MODEL_OPTIONS];
    for (int i = 0; model->options[i].name; i++)
        values[i] = model->options[i].fallback;
    const char *colon = strchr(text, ':');
    char *settings = st_pool_format(&builder->graph->pool, "%s", colon ? colon + 1 : "");
    if (!settings)
        return ST_OUT_OF_MEMORY(error);
    ST_TRY(parse_settings(model, settings, values, builder->given, error));

    builder->graph->output = model->build(builder, values);
    st_model_enter(builder, "", "");
    return st_graph_status(builder->graph, error);
}

st_status st_model_build(const st_model *model, const char *text, uint64_t seed, st_graph **graph,
                         st_error *error) {
    st_model_builder builder = {.seed = seed};
    ST_TRY(st_graph_create(&builder.graph, error));
    st_status status = build(model, text, &builder, error);
    if (status == ST_OK) {
        *graph = builder.graph;
    } else {
        st_error_locate(error, "%s", model->name);
        st_graph_destroy(builder.graph);
    }
    return status;
}
