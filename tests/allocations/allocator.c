/* With --wrap=NAME, the linker sends calls of NAME to __wrap_NAME, and those of __real_NAME to
 * NAME. CMakeLists.txt lists the names. */
#include "tests/allocations/allocator.h"

#include "core/base/pool.h"

#include <errno.h>
#include <execinfo.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    const test_allocator *allocator; /* NULL while nothing is counted */
    int64_t count, live_blocks;
    bool is_in_pool;
    void *stack[32];
    int stack_depth;
} state;

void test_allocator_begin(const test_allocator *allocator) {
    state.count = state.stack_depth = 0;
    state.allocator = allocator;
}

int64_t test_allocator_end(void) {
    state.allocator = NULL;
    return state.count;
}

int64_t test_allocator_live_blocks(void) {
    return state.live_blocks;
}

void test_allocator_print_failure(void) {
    backtrace_symbols_fd(state.stack, state.stack_depth, STDERR_FILENO);
}

static bool fails_at(const void *call_site) {
    const test_allocator *allocator = state.allocator;
    if (!allocator || state.is_in_pool)
        return false;
    if (allocator->observe) {
        state.allocator = NULL; /* the observer may allocate too */
        allocator->observe(allocator->observer, call_site);
        state.allocator = allocator;
    }
    int64_t number = state.count++;
    if (number == allocator->first_failure)
        state.stack_depth = backtrace(state.stack, ST_COUNT(state.stack));
    if (number < allocator->first_failure || number >= allocator->end_failure)
        return false;
    errno = ENOMEM;
    return true;
}

#define FAILS fails_at(__builtin_return_address(0))

/* Declares `real_NAME`, and begins the definition of the wrapper. */
#define WRAP(result, name, ...)                                                                    \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name);                                      \
    result wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                      \
    result wrap_##name(__VA_ARGS__)

static void *counted(void *block) {
    state.live_blocks += block != NULL;
    return block;
}

WRAP(void *, malloc, size_t bytes) {
    return FAILS ? NULL : counted(real_malloc(bytes));
}

WRAP(void *, calloc, size_t count, size_t size) {
    return FAILS ? NULL : counted(real_calloc(count, size));
}

WRAP(void *, realloc, void *block, size_t bytes) {
    if (FAILS)
        return NULL;
    return block ? real_realloc(block, bytes) : counted(real_malloc(bytes));
}

WRAP(void, free, void *block) {
    state.live_blocks -= block != NULL;
    real_free(block);
}

WRAP(char *, strdup, const char *text) {
    return FAILS ? NULL : counted(real_strdup(text));
}

WRAP(int, vasprintf, char **text, const char *format, va_list arguments) {
    int length = FAILS ? -1 : real_vasprintf(text, format, arguments);
    state.live_blocks += length >= 0;
    return length;
}

WRAP(int, asprintf, char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = wrap_vasprintf(text, format, arguments);
    va_end(arguments);
    return length;
}

/* What _FORTIFY_SOURCE makes of the last two. */
WRAP(int, __vasprintf_chk, char **text, int level, const char *format, va_list arguments) {
    (void)level;
    return wrap_vasprintf(text, format, arguments);
}

WRAP(int, __asprintf_chk, char **text, int level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = wrap___vasprintf_chk(text, level, format, arguments);
    va_end(arguments);
    return length;
}

/* What an optimised build makes of getline. */
WRAP(ssize_t, __getdelim, char **line, size_t *capacity, int delimiter, FILE *file) {
    bool had_block = *line != NULL;
    ssize_t length = FAILS ? -1 : real___getdelim(line, capacity, delimiter, file);
    state.live_blocks += *line && !had_block;
    return length;
}

WRAP(ssize_t, getline, char **line, size_t *capacity, FILE *file) {
    return wrap___getdelim(line, capacity, '\n', file);
}

/* It allocates only if it is given no buffer. */
WRAP(char *, getcwd, char *buffer, size_t size) {
    return buffer ? real_getcwd(buffer, size) : FAILS ? NULL : counted(real_getcwd(NULL, size));
}

WRAP(FILE *, fopen, const char *path, const char *mode) {
    return FAILS ? NULL : real_fopen(path, mode);
}

/* The block that is counted is the text, which the caller frees. */
WRAP(FILE *, open_memstream, char **text, size_t *length) {
    return FAILS ? NULL : counted(real_open_memstream(text, length));
}

/* Between these two, nothing counts. The first is false if the pool's call is to fail. */
static bool enter_pool_from(const void *call_site) {
    if (state.allocator && state.allocator->within_pools)
        return true;
    state.is_in_pool = !fails_at(call_site);
    return state.is_in_pool;
}

static void *leave_pool(void *result) {
    state.is_in_pool = false;
    return result;
}

#define ENTER_POOL enter_pool_from(__builtin_return_address(0))

WRAP(void *, st_pool_alloc, st_pool *pool, int64_t count, size_t size) {
    return ENTER_POOL ? leave_pool(real_st_pool_alloc(pool, count, size)) : NULL;
}

WRAP(void *, st_pool_copy, st_pool *pool, const void *items, int64_t count, size_t size) {
    return ENTER_POOL ? leave_pool(real_st_pool_copy(pool, items, count, size)) : NULL;
}

WRAP(char *, st_pool_text, st_pool *pool, const char *text, size_t length) {
    return ENTER_POOL ? leave_pool(real_st_pool_text(pool, text, length)) : NULL;
}

/* Variable arguments cannot be passed on, so the text is formatted here first. */
WRAP(char *, st_pool_format, st_pool *pool, const char *format, ...) {
    if (!ENTER_POOL)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    char *text;
    if (real_vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    char *copy = real_st_pool_format(pool, "%s", text);
    real_free(text);
    return leave_pool(copy);
}

WRAP(bool, st_pool_reserve, st_pool *pool, void *items, int32_t *capacity, int64_t count,
     size_t size) {
    bool reserved = ENTER_POOL && real_st_pool_reserve(pool, items, capacity, count, size);
    leave_pool(NULL);
    return reserved;
}

/* jansson is a shared library, whose own calls the linker cannot redirect. */
__attribute__((constructor)) static void redirect_jansson(void) {
    json_set_alloc_funcs(wrap_malloc, wrap_free);
}
