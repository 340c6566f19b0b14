/* Reads a journal and prints its ranking. The checksums are repaired first, or no changed line
 * would reach the reader; a line that starts with "!" keeps its own. */
#include "results/store/journal.h"
#include "core/base/hash.h"
#include "harness/cli/print/ranking.h"
#include "tests/fuzz/fuzz.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PREFIX_LENGTH = 17 };

static void repair_checksums(char *line, const char *end) {
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        if (newline - line < PREFIX_LENGTH || *line == '!')
            continue;
        const char *json = line + PREFIX_LENGTH;
        snprintf(line, PREFIX_LENGTH, "%016" PRIx64, st_hash(0, json, (size_t)(newline - json)));
        line[PREFIX_LENGTH - 1] = ' ';
    }
}

static void show(const st_results *results, const char *path, bool json) {
    st_error error = {0};
    fuzz_taken(st_print_ranking(results, path, &(st_settings){.json = json}, &error), &error);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    char *text = malloc(count + 1);
    if (!text)
        abort();
    memcpy(text, bytes, count);
    repair_checksums(text, text + count);
    char *path = (char *)fuzz_file("run.h5.journal", text, count);
    free(text);
    st_results results = {0};
    st_error error = {0};
    if (fuzz_taken(st_journal_read(path, &results, &error), &error)) {
        show(&results, path, false);
        show(&results, path, true);
    }
    st_results_release(&results);
    return 0;
}
