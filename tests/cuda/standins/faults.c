/* What a test asks of the stand-ins, and what they tell it. */
#include "tests/cuda/standins/standin.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void standin_abort(const char *function, const char *rule) {
    fprintf(stderr, "CUDA stand-in: %s requires: %s\n", function, rule);
    abort();
}

const char *standin_folder(void) {
    return getenv("STANDIN_FOLDER");
}

int standin_setting(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

bool standin_is_dry(void) {
    return standin_setting("STANDIN_DRY", 0);
}

bool standin_is_early(void) {
    const char *order = getenv("STANDIN_ORDER");
    return order && strcmp(order, "early") == 0;
}

static bool is_first_use(const char *name) {
    char path[PATH_MAX];
    if (!standin_folder())
        return false;
    snprintf(path, sizeof path, "%s/used.%s", standin_folder(), name);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return file >= 0 && close(file) == 0;
}

void standin_note_use(const char *name) {
    is_first_use(name);
}

void standin_count(const char *name) {
    char path[PATH_MAX];
    if (!standin_folder())
        return;
    snprintf(path, sizeof path, "%s/count.%s.%d", standin_folder(), name, standin_current_gpu());
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    REQUIRE(file >= 0 && write(file, ".", 1) == 1 && close(file) == 0);
}

bool standin_is_wrong(const char *mistake) {
    const char *asked = getenv("STANDIN_WRONG");
    return asked && strcmp(asked, mistake) == 0 && standin_current_gpu() == standin_gpu_count() - 1;
}

bool standin_spoils_graph(const char *fault) {
    const char *asked = getenv("STANDIN_GRAPH");
    return asked && strcmp(asked, fault) == 0 && standin_is_last_gpu();
}

bool standin_strikes(const char *fault) {
    const char *asked = getenv("STANDIN_FAULT");
    size_t length = strlen(fault);
    if (!standin_is_last_gpu())
        return false;
    return asked && strncmp(asked, fault, length) == 0 && asked[length] == ':' &&
           standin_allocations() >= strtol(asked + length + 1, NULL, 10) && is_first_use(fault);
}

void *standin_copy(const void *bytes, size_t count) {
    void *copy = calloc(1, count + 1);
    REQUIRE(copy);
    return bytes ? memcpy(copy, bytes, count) : copy;
}

void standin_publish(const char *path, const void *bytes, size_t count) {
    char draft[PATH_MAX + 16];
    snprintf(draft, sizeof draft, "%s.%d", path, (int)getpid());
    FILE *file = fopen(draft, "wb");
    REQUIRE(file);
    REQUIRE(fwrite(bytes, 1, count, file) == count);
    REQUIRE(fclose(file) == 0 && rename(draft, path) == 0);
}
