/* Builds those commands, and looks for their programs. */
#include "harness/settings/framework.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its arguments are the folders that may hold our package, and then this program, whose solver the
 * runner calls. It loads the package alone and leaves sys.path as it is, so the user's imports find
 * what they always do. Importing PyTorch leaves no garbage, so it does not look for any meanwhile.
 * A refusal is the reply to `open`. */
static const char python_starter[] =
    "import gc, importlib.util as util, json, os, resource, runpy, sys\n"
    "def fail(status, code, message):\n"
    "    os.fdopen(os.dup(3), 'rb').readline()\n"
    "    reply = {'error': {'status': status, 'code': code, 'message': message}}\n"
    "    os.write(3, json.dumps(reply).encode() + b'\\n')\n"
    "    sys.exit(os.read(3, 1) and status or 0)\n"
    "def refuse(why):\n"
    "    fail(2, 'bad_input', '%s %s; choose another with --python' % (sys.executable, why))\n"
    "def lacks(name):\n"
    "    return not getattr(util.find_spec(name), 'origin', None)\n"
    "os.environ['STEPTUNE_PROGRAM'] = sys.argv.pop()\n"
    "os.environ['STEPTUNE_IN_RUNNER'] = '1'\n"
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
    "gc.disable()\n"
    "try:\n"
    "    import steptune.torch.runner.server\n"
    "except (MemoryError, ImportError, OSError) as error:\n"
    "    limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY\n"
    "    if isinstance(error, MemoryError) or limited and 'to map segment' in str(error):\n"
    "        fail(1, 'out_of_memory', 'out of memory: PyTorch cannot be loaded (%r)' % error)\n"
    "    raise\n"
    "gc.freeze()\n"
    "gc.enable()\n"
    "runpy.run_module('steptune.torch.runner', run_name='__main__', alter_sys=True)\n";

const char *st_default_python(void) {
    const char *named = getenv("STEPTUNE_PYTHON");
    return named && *named ? named : "python3";
}

/* Unbuffered, since a runner ends by being killed. */
const char *const *st_python_command(st_pool *pool, const char *python) {
    char path[PATH_MAX] = "";
    char *slash = readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? strrchr(path, '/') : NULL;
    int folder = slash ? (int)(slash - path) : 0;
    const char *program = st_pool_text(pool, path, strlen(path));
    const char *built = st_pool_format(pool, "%.*s/python-source", folder, path);
    const char *prefix = st_pool_format(pool, "%.*s/../share/steptune/python", folder, path);
    const char *wheel = st_pool_format(pool, "%.*s/../..", folder, path);
    const char *command[] = {python, "-u",    "-c", python_starter, built, prefix,
                             wheel,  program, NULL};
    return program && built && prefix && wheel
               ? st_pool_copy(pool, command, ST_COUNT(command), sizeof *command)
               : NULL;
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

st_status st_split_command(st_pool *pool, const char *text, const char *const **command,
                           st_error *error) {
    st_texts words = {0};
    for (const char *at = text; *(at += strspn(at, " \t\n\v\f\r"));) {
        char *word = ST_NEW(pool, char, (int64_t)strlen(at) + 1);
        if (!word || !ST_PUSH(pool, &words, word))
            return ST_OUT_OF_MEMORY(error);
        if (!take_word(&at, word))
            return ST_FAIL(error, ST_BAD_INPUT, "--runner: a quote is not closed in: %s", text);
    }
    if (words.count == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "--runner names no command");
    if (!ST_PUSH(pool, &words, NULL))
        return ST_OUT_OF_MEMORY(error);
    *command = words.items;
    return ST_OK;
}

static bool is_program(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

bool st_program_exists(const char *name) {
    if (strchr(name, '/'))
        return is_program(name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        char path[PATH_MAX];
        int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, at, length ? "/" : "", name);
        if (is_program(path))
            return true;
        at += length;
        if (!*at)
            return false;
    }
}
