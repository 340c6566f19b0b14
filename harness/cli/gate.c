/* Lists a command's outputs and inputs, and compares them by the files that they lead to. */
#include "harness/cli/gate.h"

#include "harness/cli/commands.h"
#include "harness/runner/inputs.h"
#include "results/store/file.h"
#include "results/store/hdf5_file.h"
#include "results/store/journal.h"
#include "suite/suite_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_OUTPUTS = 8 };

typedef struct {
    const char *path;
    const char *option;
    bool is_results; /* tune's output or its journal, which the recorder goes on to guard */
} output;

typedef struct {
    const st_options *options;
    output outputs[MAX_OUTPUTS];
    int count;
    st_path journal;
} gate;

static const char *path_of(const st_options *options, const st_option *option) {
    return option->commands & options->command->bit
               ? *(const char *const *)((const char *)options + option->field)
               : NULL;
}

static void list_outputs(const st_options *options, gate *self) {
    *self = (gate){.options = options};
    for (const st_option *each = st_option_table; each < st_option_table + st_option_count;
         each++) {
        if (!each->writes || !path_of(options, each))
            continue;
        bool is_results = options->command->bit == ST_FOR_TUNE && each->letter == 'o';
        self->outputs[self->count++] = (output){path_of(options, each), each->name, is_results};
        if (is_results) {
            self->journal = st_journal_path(options->output);
            self->outputs[self->count++] = (output){self->journal.text, "the journal", true};
        }
    }
}

/* `exception` is the one output that may replace it, or NULL. */
static st_status protect(const gate *self, const char *path, const char *what,
                         const char *exception, st_error *error) {
    for (const output *each = self->outputs; each < self->outputs + self->count; each++)
        if (each->path != exception && st_file_same(each->path, path))
            return ST_FAIL(error, ST_BAD_INPUT, "%s %s: that is %s; choose another output",
                           each->option, each->path, what);
    return ST_OK;
}

/* The operand may name either of a run's two files. */
static st_status protect_results(const gate *self, const char *path, st_error *error) {
    st_path other = st_journal_path(path);
    size_t length = strlen(path), ending = strlen(ST_JOURNAL_ENDING);
    if (length > ending && strcmp(path + length - ending, ST_JOURNAL_ENDING) == 0)
        snprintf(other.text, sizeof other.text, "%.*s", (int)(length - ending), path);
    ST_TRY(protect(self, path, "where the results are", NULL, error));
    return protect(self, other.text, "where the results are", NULL, error);
}

static st_status protect_runner(const gate *self, st_error *error) {
    const st_options *options = self->options;
    if (options->script)
        ST_TRY(protect(self, options->script, "the script of --torch", NULL, error));
    for (const char *const *word = options->runner_command; word && *word; word++) {
        const char *path = st_path_in_word(*word);
        if (path)
            ST_TRY(protect(self, path, "a file that the runner needs", NULL, error));
    }
    return ST_OK;
}

static st_status protect_inputs(const gate *self, st_error *error) {
    const st_options *options = self->options;
    const st_workload_spec *spec = &options->setup.workload;
    if (options->command->bit == ST_FOR_REPORT)
        return protect_results(self, options->operand, error);
    if (spec->model && access(spec->model, F_OK) == 0) /* else it is built in */
        ST_TRY(protect(self, spec->model,
                       st_is_suite_file(spec->model) ? "the suite file" : "the model", NULL,
                       error));
    for (const st_option *each = st_option_table; each < st_option_table + st_option_count;
         each++) {
        const char *path = each->reads ? path_of(options, each) : NULL;
        if (path) /* new weights may take the place of the old */
            ST_TRY(protect(self, path, each->reads,
                           path == spec->weights ? options->weights_path : NULL, error));
    }
    for (int32_t i = 0; i < options->suite_paths.count; i++)
        if (access(options->suite_paths.items[i].path, F_OK) == 0)
            ST_TRY(protect(self, options->suite_paths.items[i].path, "a file that the suite names",
                           NULL, error));
    return protect_runner(self, error);
}

static bool has_contents(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && about.st_size > 0;
}

/* A run's journal is empty until its first trial. */
static bool is_a_runs(const char *journal) {
    const char *ending = strrchr(journal, '.');
    return ending && strcmp(ending, ST_JOURNAL_ENDING) == 0 && access(journal, F_OK) == 0 &&
           st_journal_is_begun(journal);
}

static st_status check_existing(const gate *self, const output *each, st_error *error) {
    const st_options *options = self->options;
    bool holds_results = st_results_recognize(each->path) || st_journal_recognize(each->path);
    if (!each->is_results &&
        (holds_results || is_a_runs(each->path) || is_a_runs(st_journal_path(each->path).text)))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s %s: that holds the results of a run; choose another output",
                       each->option, each->path);
    if (each->path == self->journal.text && has_contents(each->path) &&
        !st_journal_is_begun(each->path))
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s is not a journal, and the run's would replace it; choose another output",
                       each->path);
    if (each->path == options->output && options->runner_command && options->force &&
        has_contents(each->path) && !holds_results)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s %s: that is not a results file, and the runner may read it; choose "
                       "another output, or remove the file",
                       each->option, each->path);
    return ST_OK;
}

st_status st_gate_check(const st_options *options, st_error *error) {
    gate self;
    list_outputs(options, &self);
    ST_TRY(protect_inputs(&self, error));
    for (const output *each = self.outputs; each < self.outputs + self.count; each++) {
        for (const output *other = self.outputs; other < each; other++)
            if (st_file_same(each->path, other->path))
                return ST_FAIL(error, ST_BAD_INPUT, "%s is named for two outputs, %s and %s",
                               each->path, other->option, each->option);
        ST_TRY(check_existing(&self, each, error));
        ST_TRY(st_file_check_writable(each->path, error));
    }
    return ST_OK;
}

st_status st_gate_check_inputs(const st_options *options, st_error *error) {
    gate self;
    list_outputs(options, &self);
    return protect_inputs(&self, error);
}

st_status st_gate_check_opened(const st_options *options, const st_file_list *files,
                               st_error *error) {
    gate self;
    list_outputs(options, &self);
    for (int32_t i = 0; i < files->count; i++)
        ST_TRY(protect(&self, files->items[i].path, files->items[i].what, NULL, error));
    return ST_OK;
}

st_status st_gate_begin_log(const st_options *options, st_error *error) {
    if (!options->log_path)
        return ST_OK;
    FILE *file = fopen(options->log_path, "we");
    if (!file || fclose(file) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", options->log_path,
                       strerror(errno));
    return ST_OK;
}
