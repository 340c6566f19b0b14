/* The runner chooses the kinds of memory, so a table's columns follow from its rows. */
#include "harness/cli/print/prediction.h"

#include "core/text/json.h"
#include "core/text/utf8.h"
#include "harness/cli/answer/fit.h"
#include "harness/cli/print/output.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    TABLE_COLUMNS = 100,
    INDENT = 2,
    LAST_COLUMNS = 29, /* the rest, the peak, whether it fits, and the largest batch */
    FIGURE_COLUMNS = 6,
    MOST_KINDS = 12,
    MOST_WORD_COLUMNS = 13,
};

/* The column of one kind. Its heading has two lines: "optimizer" over "state". */
typedef struct {
    const char *kind;
    char heading[2][MOST_WORD_COLUMNS + 1];
    int width;
} column;

typedef struct {
    column columns[MOST_KINDS];
    int count;
    bool has_rest; /* a last column adds up the kinds that are small, or found no room */
    double unit_bytes;
    const char *unit;
} table;

static column make_column(const char *kind) {
    column made = {kind, .width = FIGURE_COLUMNS};
    int first = (int)strcspn(kind, "_ ");
    snprintf(made.heading[0], sizeof made.heading[0], "%.*s", kind[first] ? first : 0, kind);
    snprintf(made.heading[1], sizeof made.heading[1], "%s", kind[first] ? kind + first + 1 : kind);
    for (int line = 0; line < 2; line++)
        made.width = (int)fmax(made.width, (double)strlen(st_text_tame(made.heading[line])));
    return made;
}

static void add_kind(table *self, const char *kind) {
    int room = TABLE_COLUMNS - INDENT - LAST_COLUMNS;
    for (int i = 0; i < self->count; i++) {
        if (strcmp(self->columns[i].kind, kind) == 0)
            return;
        room -= 1 + self->columns[i].width;
    }
    column added = make_column(kind);
    if (self->count < MOST_KINDS && 1 + added.width <= room)
        self->columns[self->count++] = added;
    else
        self->has_rest = true;
}

/* Whether it is a hundredth of some row's peak. */
static bool matters(const json_t *rows, const char *kind) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (100 * st_json_number_at(json_object_get(row, "peak_bytes_by_kind"), kind) >=
            st_json_number_at(row, "planned_peak_bytes"))
            return true;
    }
    return false;
}

/* All tables have the same columns and unit, so that they can be compared. */
static table lay_out(const json_t *rows) {
    table self = {0};
    int64_t most = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *bytes;
        const char *kind;
        json_object_foreach (json_object_get(row, "peak_bytes_by_kind"), kind, bytes) {
            if (matters(rows, kind))
                add_kind(&self, kind);
            else
                self.has_rest |= json_number_value(bytes) > 0;
        }
        int64_t peak = st_json_integer_at(row, "planned_peak_bytes");
        most = peak > most ? peak : most;
    }
    self.unit = most >= (int64_t)4 << 30 ? "GiB" : most >= 4 << 20 ? "MiB" : "KiB";
    self.unit_bytes = *self.unit == 'G' ? 0x1p30 : *self.unit == 'M' ? 0x1p20 : 0x1p10;
    return self;
}

static void print_figure(const table *self, double bytes, int width) {
    double figure = bytes / self->unit_bytes;
    printf(" %*.*f", width, figure < 9999, figure);
}

static void print_heading(const table *self) {
    static const char *const verdicts[2][3] = {{"", "", "largest"}, {"peak", "fits", "batch"}};
    for (int line = 0; line < 2; line++) {
        printf("%*s", INDENT, "");
        for (int i = 0; i < self->count; i++)
            printf(" %*s", self->columns[i].width, self->columns[i].heading[line]);
        if (self->has_rest)
            printf(" %*s", FIGURE_COLUMNS, line ? "rest" : "");
        printf(" %7s %5s %7s\n", verdicts[line][0], verdicts[line][1], verdicts[line][2]);
    }
}

/* The plan has a line of its own, which leaves the whole width to the kinds. */
static void print_row(const table *self, const json_t *row) {
    const json_t *kinds = json_object_get(row, "peak_bytes_by_kind");
    double peak = st_json_number_at(row, "planned_peak_bytes"), rest = peak;
    bool fits = st_json_flag_at(row, "fits");
    st_print_wrapped_within(st_describe_fit_row(row).text, 0, TABLE_COLUMNS);
    printf("%*s", INDENT, "");
    for (int i = 0; i < self->count; i++) {
        double bytes = json_number_value(json_object_get(kinds, self->columns[i].kind));
        print_figure(self, bytes, self->columns[i].width);
        rest -= bytes;
    }
    if (self->has_rest)
        print_figure(self, rest, FIGURE_COLUMNS);
    print_figure(self, peak, FIGURE_COLUMNS + 1);
    st_set_colour(fits ? ST_GREEN : ST_RED);
    printf(" %5s", fits ? "yes" : "no");
    st_set_colour(ST_PLAIN);
    printf(" %7" PRId64 "\n", st_json_integer_at(row, "largest_batch"));
}

static bool share_reason(const json_t *a, const json_t *b) {
    return json_equal(json_object_get(a, "ranks"), json_object_get(b, "ranks")) &&
           json_equal(json_object_get(a, "reason"), json_object_get(b, "reason"));
}

/* Each reason once, where it first comes. */
static void print_skipped(const json_t *skipped, int64_t ranks) {
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        const json_t *entry = json_array_get(skipped, i);
        int count = 0;
        bool is_first = st_json_integer_at(entry, "ranks") == ranks;
        for (size_t k = 0; is_first && k < json_array_size(skipped); k++) {
            count += share_reason(entry, json_array_get(skipped, k));
            is_first = k >= i || count == 0;
        }
        if (is_first)
            st_print_field("Skipped", "%d candidate%s: %s", count, st_plural(count),
                           st_json_text_at(entry, "reason"));
    }
}

static void print_group(const table *self, const json_t *reply, int64_t ranks) {
    const json_t *rows = json_object_get(reply, "rows");
    bool has_heading = false;
    printf("\nPredicted for %" PRId64 " rank%s, in %s a rank, the likely fastest first:\n", ranks,
           st_plural(ranks), self->unit);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (st_json_integer_at(json_array_get(rows, i), "ranks") != ranks)
            continue;
        if (!has_heading)
            print_heading(self);
        has_heading = true;
        print_row(self, json_array_get(rows, i));
    }
    print_skipped(json_object_get(reply, "skipped"), ranks);
}

static void print_unmeasured(const json_t *parts) {
    st_error text = {0};
    size_t count = json_array_size(parts);
    for (size_t i = 0; i < count; i++)
        st_error_set(&text, ST_OK, "%s%s%s", text.message,
                     i == 0          ? ""
                     : i + 1 < count ? ", "
                                     : " and ",
                     json_string_value(json_array_get(parts, i)));
    if (count > 0)
        st_print_field("Unmeasured", "what is modelled for %s has not been checked on a GPU",
                       text.message);
}

void st_print_predicted_peaks(const st_prediction *prediction) {
    const json_t *reply = prediction->reply;
    double all = st_json_number_at(reply, "parameters"),
           trained = st_json_number_at(reply, "trained_parameters");
    st_print_field("Model", "%s, batch %" PRId64 " a rank", st_json_text_at(reply, "workload"),
                   st_json_integer_at(reply, "batch"));
    if (st_json_integer_at(reply, "accumulate") > 1)
        st_print_field("Batches", "each below is the sum of %" PRId64 " that are accumulated",
                       st_json_integer_at(reply, "accumulate"));
    if (all > 0)
        st_print_field("Parameters", "%s, of which %s are trained", st_format_count(all).text,
                       trained == all ? "all" : st_format_count(trained).text);
    st_print_field("Budget", "%s on each rank's %s", st_format_bytes(prediction->budget_bytes).text,
                   strcmp(st_json_text_at(reply, "device"), "cpu") == 0 ? "CPU" : "GPU");
    st_print_field("Figures", "all are predictions; nothing was run or measured");
    print_unmeasured(json_object_get(reply, "unmeasured"));
    table self = lay_out(json_object_get(reply, "rows"));
    const st_counts *sizes = &prediction->settings->group_sizes;
    for (int32_t i = 0; i < sizes->count; i++)
        print_group(&self, reply, sizes->items[i]);
}
