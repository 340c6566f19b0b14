/* Lists a command's outputs and inputs, and compares them by the files that they lead to. */
#include "harness/lead/gate.h"

#include "harness/lead/inputs.h"
#include "harness/settings/rules.h"
#include "harness/settings/values.h"
#include "results/store/file.h"
#include "results/store/hdf5_file.h"
#include "results/store/journal.h"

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
    const st_settings *settings;
    output outputs[MAX_OUTPUTS];
    int count;
    st_path journal;
} gate;

static const char *path_of(const st_settings *settings, const st_setting *option) {
    return option->commands & settings->command ? ST_SETTING(const char *const, settings, option)
                                                : NULL;
}

static void list_outputs(const st_settings *settings, gate *self) {
    *self = (gate){.settings = settings};
    ST_EACH_SETTING (each) {
        if (!(each->traits & ST_IS_OUTPUT) || !path_of(settings, each))
            continue;
        bool is_results = settings->command == ST_FOR_TUNE && each->letter == 'o';
        self->outputs[self->count++] = (output){path_of(settings, each), each->name, is_results};
        if (is_results) {
            self->journal = st_journal_path(settings->output);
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
    const st_settings *settings = self->settings;
    if (settings->script)
        ST_TRY(protect(self, settings->script, "the script of --torch", NULL, error));
    const char *const python[] = {settings->python, NULL};
    for (const char *const *word = settings->runner ? settings->runner_words : python; *word;
         word++) {
        const char *path = st_path_in_word(*word);
        if (path)
            ST_TRY(protect(self, path, "a file that the runner needs", NULL, error));
    }
    return ST_OK;
}

static st_status protect_inputs(const gate *self, st_error *error) {
    const st_settings *settings = self->settings;
    const st_workload_spec *spec = &settings->workload;
    if (settings->command == ST_FOR_REPORT)
        return protect_results(self, settings->operand, error);
    if (st_settings_name_suite(settings))
        ST_TRY(protect(self, settings->operand, "the suite file", NULL, error));
    if (spec->model && access(spec->model, F_OK) == 0) /* else it is built in */
        ST_TRY(protect(self, spec->model, "the model", NULL, error));
    ST_EACH_SETTING (each) {
        const char *path = each->reads ? path_of(settings, each) : NULL;
        if (path) /* new weights may take the place of the old */
            ST_TRY(protect(self, path, each->reads,
                           path == spec->weights ? settings->weights_path : NULL, error));
    }
    for (int32_t i = 0; i < settings->given.count; i++) { /* also what is overridden */
        const st_given *given = &settings->given.items[i];
        if (given->place && (given->row->traits & ST_IS_PATH) && access(given->value, F_OK) == 0)
            ST_TRY(protect(self, given->value, "a file that the suite names", NULL, error));
    }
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
    const st_settings *settings = self->settings;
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
    if (each->path == settings->output && st_settings_name_runner(settings) && settings->force &&
        has_contents(each->path) && !holds_results)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "%s %s: that is not a results file, and the runner may read it; choose "
                       "another output, or remove the file",
                       each->option, each->path);
    return ST_OK;
}

st_status st_gate_check(const st_settings *settings, st_error *error) {
    gate self;
    list_outputs(settings, &self);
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

st_status st_gate_check_inputs(const st_settings *settings, st_error *error) {
    gate self;
    list_outputs(settings, &self);
    return protect_inputs(&self, error);
}

st_status st_gate_check_opened(const st_settings *settings, const st_file_list *files,
                               st_error *error) {
    gate self;
    list_outputs(settings, &self);
    for (int32_t i = 0; i < files->count; i++)
        ST_TRY(protect(&self, files->items[i].path, files->items[i].what, NULL, error));
    return ST_OK;
}

st_status st_gate_begin_log(const st_settings *settings, st_error *error) {
    if (!settings->log_path)
        return ST_OK;
    FILE *file = fopen(settings->log_path, "we");
    if (!file || fclose(file) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot write %s: %s", settings->log_path,
                       strerror(errno));
    return ST_OK;
}
