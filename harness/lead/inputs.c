/* Tells the inputs among a command's words from its outputs and secrets, and hashes them. */
#include "harness/lead/inputs.h"

#include "core/text/json.h"
#include "harness/ranks/secrets.h"
#include "results/store/file.h"
#include "results/store/journal.h"
#include "suite/digest.h"

#include <fts.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FOLDER_FILES = 1024, MAX_FOLDER_GIB = 8, GIB = 1 << 30 };

const char *st_path_in_word(const char *word) {
    if (access(word, F_OK) == 0)
        return word;
    const char *equals = strchr(word, '=');
    return equals && access(equals + 1, F_OK) == 0 ? equals + 1 : NULL;
}

static json_t *digest_of(const char *path) {
    return json_integer((uint32_t)st_file_digest(path)); /* too short to confirm a secret */
}

static bool is_input(const st_runner_inputs *inputs, const char *path, const struct stat *about) {
    struct timespec changed = about->st_ctim, started = inputs->started;
    bool is_new = changed.tv_sec != started.tv_sec ? changed.tv_sec > started.tv_sec
                                                   : changed.tv_nsec > started.tv_nsec;
    return S_ISREG(about->st_mode) && !is_new && !st_file_same(path, inputs->output) &&
           !st_journal_recognize(path);
}

/* A name that is not UTF-8 cannot be a key, and is left out. */
static void add_file(json_t *digests, const char *path) {
    json_object_set_new(digests, path, digest_of(path));
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void add_folder(json_t *digests, const st_runner_inputs *inputs, const char *folder) {
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    int64_t files = 0, bytes = 0;
    for (FTSENT *each; walk && files < MAX_FOLDER_FILES && bytes < (int64_t)MAX_FOLDER_GIB * GIB &&
                       (each = fts_read(walk));) {
        if (each->fts_level > FTS_ROOTLEVEL && each->fts_name[0] == '.') {
            fts_set(walk, each, FTS_SKIP); /* version control, caches and locks */
        } else if (each->fts_info == FTS_F && is_input(inputs, each->fts_path, each->fts_statp)) {
            add_file(digests, each->fts_path);
            files++;
            bytes += each->fts_statp->st_size < GIB ? each->fts_statp->st_size : GIB;
        }
    }
    if (walk)
        fts_close(walk);
}

/* Whether the option or variable, up to any "=", has one of these in its name. */
static bool mentions(const char *option, const char *const *words) {
    for (; *words; words++) {
        const char *found = strcasestr(option, *words);
        if (found && (size_t)(found - option) < strcspn(option, "="))
            return true;
    }
    return false;
}

static void add_word(json_t *digests, const st_runner_inputs *inputs, const char *const *word) {
    static const char *const outputs[] = {"log", "out", "save", "cache", NULL};
    static const char *const folders[] = {"data", "weight", "model", NULL};
    struct stat about;
    const char *path = st_path_in_word(*word);
    if (!path || stat(path, &about) != 0)
        return;
    const char *before = word > inputs->command && *word[-1] == '-' ? word[-1] : "";
    const char *option = path == *word ? before : *word;
    if (mentions(option, outputs) || st_word_is_secret(inputs->command, word))
        return;
    if (is_input(inputs, path, &about))
        add_file(digests, path);
    else if (S_ISDIR(about.st_mode) && mentions(option, folders))
        add_folder(digests, inputs, path);
}

json_t *st_runner_inputs_digest(const st_runner_inputs *inputs) {
    json_t *digests = json_object();
    for (const char *const *word = inputs->command; *word; word++)
        add_word(digests, inputs, word);
    for (int i = 0; i < ST_COUNT(inputs->folders); i++)
        if (inputs->folders[i])
            add_folder(digests, inputs, inputs->folders[i]);
    return digests;
}

st_status st_runner_inputs_check(json_t *digests, st_error *error) {
    const char *path;
    json_t *before;
    json_object_foreach (digests, path, before) {
        json_t *now = digest_of(path);
        bool is_same = json_equal(before, now);
        json_decref(now);
        if (!is_same)
            return ST_FAIL(error, ST_BAD_INPUT,
                           "%s, which the runner is handed, changed after the run began", path);
    }
    return ST_OK;
}
