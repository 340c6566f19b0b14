/* The answers as JSON, which docs/reference/results.md describes. */
#include "core/text/json.h"
#include "harness/cli/answer/answer.h"

static json_t *command_to_json(const st_texts *parts) {
    st_pool pool = {0};
    const char *line = "";
    for (int32_t i = 0; line && i < parts->count; i++)
        line = st_pool_format(&pool, "%s%s%s", line, i > 0 ? " " : "", parts->items[i]);
    json_t *command = line ? st_json_text(line) : NULL;
    st_pool_release(&pool);
    return command;
}

static json_t *append_steps(json_t *list, const st_next_steps *steps) {
    for (int32_t i = 0; i < steps->count; i++) {
        const st_next_step *step = &steps->items[i];
        json_t *commands = json_array();
        for (int32_t c = 0; c < step->commands.count; c++)
            commands = st_json_append(commands, command_to_json(&step->commands.items[c]));
        list =
            st_json_append(list, json_pack("{ss so so}", "purpose", step->purpose, "script",
                                           step->script ? json_string(step->script) : json_null(),
                                           "commands", commands));
    }
    return list;
}

json_t *st_answers_to_json(const st_run_answer *answer) {
    json_t *list = json_array();
    for (int32_t i = 0; i < answer->answers.count; i++) {
        const st_answer_of_budget *each = &answer->answers.items[i];
        json_t *sentences = json_array();
        for (int32_t s = 0; s < each->sentences.count; s++)
            sentences = st_json_append(sentences, st_json_text(each->sentences.items[s]));
        /* clang-format off */
        list = st_json_append(list, json_pack("{ss sI so so so}",
            "workload", each->point.workload,
            "budget_bytes", (json_int_t)each->point.budget_bytes,
            "plan", each->plan ? st_json_text(each->plan) : json_null(),
            "sentences", sentences,
            "next", append_steps(append_steps(json_array(), &each->next), &answer->next)));
        /* clang-format on */
    }
    return list;
}
