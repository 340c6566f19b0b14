/* Lays out what "harness/cli/answer/answer.h" has worded. */
#include "harness/cli/print/answer.h"

#include "harness/cli/print/output.h"

#include <inttypes.h>
#include <string.h>

void st_print_sentences(const st_answer_of_budget *answer) {
    for (int32_t i = 0; i < answer->sentences.count; i++)
        st_print_wrapped(answer->sentences.items[i], 0);
}

void st_print_curve(const st_answer_of_budget *answers, int32_t count) {
    printf("\nThe best plan for each budget:\n%10s%10s%11s%7s  %s\n", "budget", "planned",
           "ms a step", "trial", "plan");
    for (const st_answer_of_budget *each = answers; each < answers + count; each++) {
        const st_curve_point *point = &each->point;
        int column = printf("%10s", st_format_bytes(point->budget_bytes).text);
        if (point->best)
            st_print_wrapped(each->plan,
                             column + printf("%10s%11s%7" PRId64 "  ",
                                             st_format_bytes(point->best->planned_peak_bytes).text,
                                             st_format_ms(point->best->step_ms).text,
                                             point->best->id));
        else if (point->outcome == ST_OUTCOME_IMPOSSIBLE)
            printf("  no plan can exist below %s\n",
                   st_format_bytes(point->bounded->lower_bound_bytes).text);
        else
            printf("  %s\n",
                   point->outcome == ST_OUTCOME_NOT_MEASURED ? "not measured" : "no plan found");
    }
}

/* A command to paste. It is broken between its parts, never inside one. */
static const char *append_command(st_pool *pool, const char *text, const st_texts *parts) {
    static const char line_break[] = " \\\n     ";
    size_t column = 1;
    for (int32_t i = 0; text && i < parts->count; i++) {
        size_t length = 1 + strlen(parts->items[i]);
        bool breaks = i > 0 && column + length + strlen(" \\") > ST_LINE_COLUMNS;
        text = st_pool_format(pool, "%s%s %s", text,
                              i == 0   ? "\n "
                              : breaks ? line_break
                                       : "",
                              parts->items[i]);
        column = (breaks ? strlen(strchr(line_break, '\n') + 1) : column) + length;
    }
    return text;
}

const char *st_format_next_step(st_pool *pool, const st_next_step *step) {
    const char *text = step->purpose;
    for (const char *line = step->script; text && line;) {
        int length = (int)strcspn(line, "\n");
        text = st_pool_format(pool, "%s\n  %.*s", text, length, line);
        line = line[length] ? line + length + 1 : NULL;
    }
    for (int32_t i = 0; i < step->commands.count; i++)
        text = append_command(pool, text, &step->commands.items[i]);
    return text;
}

st_status st_print_next_steps(st_pool *pool, const st_next_steps *steps, st_error *error) {
    for (int32_t i = 0; i < steps->count; i++) {
        const st_next_step *step = &steps->items[i];
        const char *text = st_format_next_step(pool, step);
        if (!text)
            return ST_OUT_OF_MEMORY(error);
        if (i == 0)
            putchar('\n');
        if (step->script || step->commands.count > 0)
            puts(text);
        else
            st_print_wrapped(text, 0);
    }
    return ST_OK;
}
