/* A row for each rank, within 80 columns. */
#include "harness/cli/print/by_rank.h"

#include "core/text/json.h"
#include "harness/cli/print/output.h"

enum { MOST_SHOWN_RANKS = 8 };

#define ROW "%7s%9s%9s%10s%11s%15s%15s\n"

/* The first with the largest value of that key, or with a `sign` of -1 the least. */
static size_t find_extreme(const json_t *ranks, const char *key, double sign) {
    size_t found = 0;
    for (size_t i = 1; i < json_array_size(ranks); i++)
        if (sign * st_json_number_at(json_array_get(ranks, i), key) >
            sign * st_json_number_at(json_array_get(ranks, found), key))
            found = i;
    return found;
}

static st_label ms_at(const json_t *rank, const char *key) {
    return st_format_ms(st_json_number_at(rank, key));
}

static void print_rank(const json_t *rank) {
    const json_t *peak = json_object_get(rank, "measured_peak_bytes");
    st_label number;
    snprintf(number.text, sizeof number.text, "%lld", (long long)st_json_integer_at(rank, "rank"));
    printf(ROW, number.text, ms_at(rank, "step_ms").text, ms_at(rank, "forward_ms").text,
           ms_at(rank, "backward_ms").text, ms_at(rank, "optimizer_ms").text,
           ms_at(rank, "communication_ms").text,
           json_is_integer(peak) ? st_format_bytes(json_integer_value(peak)).text : "-");
}

/* The rank that waits least is the one that the others wait for. */
void st_print_by_rank(const json_t *ranks) {
    size_t count = json_array_size(ranks), hidden = count;
    size_t least_waiting = find_extreme(ranks, "communication_ms", -1),
           most_waiting = find_extreme(ranks, "communication_ms", 1),
           largest = find_extreme(ranks, "measured_peak_bytes", 1);
    printf(ROW, "rank", "step", "forward", "backward", "optimizer", "communication",
           "measured peak");
    for (size_t i = 0; i < count; i++) {
        if (count > MOST_SHOWN_RANKS && i != least_waiting && i != most_waiting && i != largest)
            continue;
        print_rank(json_array_get(ranks, i));
        hidden--;
    }
    if (hidden > 0)
        printf("   (those that wait least and most, and the largest; --json has %zu more)\n",
               hidden);
}
