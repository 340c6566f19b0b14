/* From the options to an outside runner's command. */
#include "harness/cli/framework.h"

#include "harness/runner/program.h"
#include "suite/suite_file.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

typedef ST_LIST(const char *) word_list;

/* Its arguments are the folders that may hold our package. It loads that alone and leaves sys.path
 * as it is, so the user's imports find what they always do. A refusal is the reply to `open`. */
static const char python_starter[] =
    "import importlib.util as util, json, os, resource, runpy, sys\n"
    "def fail(status, message):\n"
    "    os.fdopen(os.dup(3), 'rb').readline()\n"
    "    reply = {'error': {'status': status, 'message': message}}\n"
    "    os.write(3, json.dumps(reply).encode() + b'\\n')\n"
    "    sys.exit(os.read(3, 1) and status or 0)\n"
    "def refuse(why):\n"
    "    fail(2, '%s %s; choose another with --python' % (sys.executable, why))\n"
    "def lacks(name):\n"
    "    return not getattr(util.find_spec(name), 'origin', None)\n"
    "ours = [os.path.join(folder, 'steptune', '__init__.py') for folder in sys.argv[1:]]\n"
    "ours = [path for path in ours if os.path.isfile(path)]\n"
    "del sys.argv[1:]\n"
    "if sys.version_info < (3, 10):\n"
    "    refuse('is older than Python 3.10')\n"
    "if lacks('torch'):\n"
    "    refuse('has no PyTorch')\n"
    "if lacks('steptune'):\n"
    "    if not ours:\n"
    "        refuse('lacks the package steptune, and there is none beside this program')\n"
    "    spec = util.spec_from_file_location('steptune', ours[0])\n"
    "    sys.modules['steptune'] = util.module_from_spec(spec)\n"
    "    spec.loader.exec_module(sys.modules['steptune'])\n"
    "try:\n"
    "    import steptune.torch.runner.server\n"
    "except (MemoryError, ImportError, OSError) as error:\n"
    "    limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY\n"
    "    if isinstance(error, MemoryError) or limited and 'to map segment' in str(error):\n"
    "        fail(1, '"
    "out of memory"
    ": PyTorch cannot be loaded (%r)' % error)\n"
    "    raise\n"
    "runpy.run_module('steptune.torch.runner', run_name='__main__', alter_sys=True)\n";

static const char *installed_python_folder(st_pool *pool) {
    char program[PATH_MAX] = "";
    char *slash =
        readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    return st_pool_format(pool, "%.*s/../share/steptune/python", slash ? (int)(slash - program) : 0,
                          program);
}

static st_status start_python(st_options *options, word_list *words, st_error *error) {
    const char *colon = strrchr(options->torch, ':');
    if (!colon || colon == options->torch || !colon[1])
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--torch: \"%s\" is not FILE:FUNCTION, as in train.py:setup",
                       options->torch);
    if (options->operand)
        return ST_FAIL(error, ST_BAD_INPUT, "--torch names the model, so it cannot go with \"%s\"",
                       options->operand);
    options->setup.workload.model = options->torch;
    options->script =
        st_pool_text(&options->pool, options->torch, (size_t)(colon - options->torch));
    if (!options->script)
        return ST_OUT_OF_MEMORY(error);
    /* Unbuffered, since a runner ends by being killed. */
    const char *command[] = {options->python ? options->python : "python3",
                             "-u",
                             "-c",
                             python_starter,
                             installed_python_folder(&options->pool),
                             STEPTUNE_SOURCE_PYTHON};
    for (int i = 0; i < ST_COUNT(command); i++)
        if (!command[i] || !ST_PUSH(&options->pool, words, command[i]))
            return ST_OUT_OF_MEMORY(error);
    return ST_OK;
}

/* Copies the word at `*text` without its quotes and backslashes. False if a quote stays open. */
static bool take_word(const char **text, char *word) {
    const char *at = *text;
    char quote = 0;
    for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
        if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
            *word++ = *++at;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ? 0 : *at);
        else
            *word++ = *at;
    }
    *text = at;
    return !quote;
}

static st_status split_command(st_options *options, word_list *words, st_error *error) {
    for (const char *at = options->runner; *at;) {
        if (isspace((unsigned char)*at)) {
            at++;
            continue;
        }
        char *word = ST_NEW(&options->pool, char, (int64_t)strlen(at) + 1);
        if (!word || !ST_PUSH(&options->pool, words, word))
            return ST_OUT_OF_MEMORY(error);
        if (!take_word(&at, word))
            return ST_FAIL(error, ST_BAD_INPUT, "--runner: a quote is not closed in: %s",
                           options->runner);
    }
    return words->count > 0 ? ST_OK : ST_FAIL(error, ST_BAD_INPUT, "--runner names no command");
}

static st_status refuse_options(const st_options *options, st_error *error) {
    /* A --runner is passed the first two, and --torch the last. */
    enum { FOR_RUNNER = 2, FOR_TORCH = 1 };
    static const char *const own[] = {
        "--data",        "--dim",      "--weights",    "--model-output", "--loss",
        "--optimizer",   "--lr",       "--freeze",     "--recompute",    "--swap",
        "--temperature", "--alpha",    "--class-axis", "--as-exported",  "--log-level",
        "--log-file",    "--clip-norm"};
    st_names refused = options->torch ? ST_NAMES(own, ST_COUNT(own) - FOR_TORCH)
                                      : ST_NAMES(own + FOR_RUNNER, ST_COUNT(own) - FOR_RUNNER);
    for (int32_t i = 0; i < options->given.count; i++) {
        const char *name = options->given.items[i];
        if (st_names_find(refused, name) >= 0)
            return ST_FAIL(error, ST_BAD_INPUT, "%s is for steptune's own executor; with %s", name,
                           options->torch ? "--torch, your function sets up the training"
                                          : "--runner, that program sets up the training");
    }
    if (options->runner && options->operand && st_is_suite_file(options->operand))
        return ST_FAIL(error, ST_BAD_INPUT, "%s is a suite file, which cannot go with --runner",
                       options->operand);
    return ST_OK;
}

st_status st_framework_choose(st_options *options, st_error *error) {
    if (options->python && !options->torch)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--python runs the script of --torch, so it needs that");
    if (options->setup.accumulate && !options->torch)
        return ST_FAIL(error, ST_BAD_INPUT,
                       "--accumulate describes a PyTorch loop, so it needs --torch; otherwise give "
                       "the whole batch, and --set microbatches=N");
    if (options->torch && options->runner)
        return ST_FAIL(error, ST_BAD_INPUT, "--torch is a runner, so it cannot go with --runner");
    if (!options->torch && !options->runner)
        return ST_OK;
    word_list words = {0};
    ST_TRY(refuse_options(options, error));
    ST_TRY(options->torch ? start_python(options, &words, error)
                          : split_command(options, &words, error));
    if (!ST_PUSH(&options->pool, &words, NULL))
        return ST_OUT_OF_MEMORY(error);
    options->runner_command = words.items;
    options->setup.listed = &options->space;
    return ST_OK;
}

st_status st_framework_check_files(const st_options *options, st_error *error) {
    if (!options->runner_command)
        return ST_OK;
    if (!st_program_exists(options->runner_command[0]))
        return ST_FAIL(error, ST_BAD_INPUT, "there is no program \"%s\" to run; name one with %s",
                       options->runner_command[0], options->torch ? "--python" : "--runner");
    if (options->script && access(options->script, R_OK) != 0)
        return ST_FAIL(error, ST_BAD_INPUT, "--torch: cannot read %s: %s", options->script,
                       strerror(errno));
    return ST_OK;
}
