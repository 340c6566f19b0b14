/* Opens a model's file, says what it is if it is not ONNX, and reads pieces of it. */
#include "suite/onnx/format/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LFS_MAGIC "version https://git-lfs"

static const struct {
    int offset;
    const char *magic, *cause;
} other_formats[] = {
    {0, LFS_MAGIC, "a Git LFS pointer, not the model; fetch it with git lfs pull"},
    {0, "PK\x03\x04", "a zip archive such as PyTorch's .pt, not ONNX; use torch.onnx.export"},
    {0, "\x80\x02", "a pickle such as PyTorch's .pt, not ONNX; use torch.onnx.export"},
    {8, "{\"", "a .safetensors file, which has weights but no graph; use torch.onnx.export"},
    {0, "\x89HDF", "an HDF5 file, not ONNX"},
};

bool st_onnx_read_at(int descriptor, st_onnx_span span, void *bytes) {
    for (int64_t done = 0; done < span.bytes;) {
        ssize_t got =
            pread(descriptor, (char *)bytes + done, span.bytes - done, span.offset + done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return false;
        done += got;
    }
    return true;
}

bool st_onnx_file_read(st_onnx_file *file, st_onnx_span span, void *bytes) {
    const int64_t capacity = sizeof file->buffer, left = file->whole.bytes - span.offset;
    st_onnx_span *held = &file->buffered;
    if (span.bytes > left)
        return false;
    if (span.bytes > capacity)
        return st_onnx_read_at(file->descriptor, span, bytes);
    if (span.offset < held->offset || span.offset + span.bytes > held->offset + held->bytes) {
        *held = (st_onnx_span){span.offset, left < capacity ? left : capacity};
        if (!st_onnx_read_at(file->descriptor, *held, file->buffer)) {
            held->bytes = 0;
            return false;
        }
    }
    memcpy(bytes, file->buffer + (span.offset - held->offset), span.bytes);
    return true;
}

bool st_onnx_is_lfs_pointer(const char *path) {
    char found[sizeof LFS_MAGIC] = "";
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    st_onnx_read_at(descriptor, (st_onnx_span){0, sizeof found - 1}, found);
    close(descriptor);
    return strcmp(found, LFS_MAGIC) == 0;
}

void st_onnx_name_other_format(st_onnx_file *file, st_error *error) {
    for (int i = 0; i < ST_COUNT(other_formats); i++) {
        char found[32];
        st_onnx_span span = {other_formats[i].offset, (int64_t)strlen(other_formats[i].magic)};
        if (st_onnx_file_read(file, span, found) &&
            memcmp(found, other_formats[i].magic, span.bytes) == 0) {
            st_error_set(error, ST_BAD_INPUT, "this is %s", other_formats[i].cause);
            return;
        }
    }
}

static st_status examine(st_pool *pool, const char *path, st_onnx_file *file, st_error *error) {
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return ST_FAIL(error, ST_FAILED, "cannot read the file: %s", strerror(errno));
    if (S_ISDIR(facts.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "this is a directory, not an ONNX file");
    if (!S_ISREG(facts.st_mode))
        return ST_FAIL(error, ST_BAD_INPUT, "this is not a regular file");
    if (facts.st_size == 0)
        return ST_FAIL(error, ST_BAD_INPUT, "the file is empty");
    file->whole.bytes = facts.st_size;

    /* Links stay unresolved: external data lies beside the link, as in Hugging Face's cache. */
    char *folder = path[0] == '/' ? strdup("") : getcwd(NULL, 0);
    if (!folder && errno == ENOMEM)
        return ST_OUT_OF_MEMORY(error);
    if (!folder)
        return ST_FAIL(error, ST_FAILED, "cannot find the current directory: %s", strerror(errno));
    file->path = st_pool_format(pool, "%s%s%s", folder, folder[0] ? "/" : "", path);
    free(folder);
    return file->path ? ST_OK : ST_OUT_OF_MEMORY(error);
}

st_status st_onnx_file_open(st_pool *pool, const char *path, st_onnx_file *file, st_error *error) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    *file = (st_onnx_file){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return ST_FAIL(error, ST_BAD_INPUT, "cannot open the file: %s", strerror(errno));
    st_status status = examine(pool, path, file, error);
    if (status != ST_OK)
        st_onnx_file_close(file);
    return status;
}

void st_onnx_file_close(st_onnx_file *file) {
    close(file->descriptor);
    file->descriptor = -1;
}

/* The length of the printable UTF-8 character at `text`, or 0 if there is none. */
static size_t character_length(const unsigned char *text, size_t left) {
    static const uint32_t smallest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] >= 0xf8 || length > left)
        return 0;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

/* Returns the escaped length, and writes the text unless `escaped` is NULL. */
static size_t escape(const unsigned char *text, size_t length, char *escaped) {
    size_t written = 0;
    for (size_t i = 0; i < length;) {
        size_t step = character_length(text + i, length - i);
        if (escaped && step)
            memcpy(escaped + written, text + i, step);
        else if (escaped)
            snprintf(escaped + written, 5, "\\x%02x", text[i]);
        written += step ? step : 4;
        i += step ? step : 1;
    }
    return written;
}

char *st_onnx_printable(st_pool *pool, const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    char *escaped = ST_NEW(pool, char, (int64_t)escape(bytes, length, NULL) + 1);
    if (escaped)
        escape(bytes, length, escaped);
    return escaped;
}
