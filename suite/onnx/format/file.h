/* An ONNX model's file, read in small pieces so that what is skipped never comes into memory. */
#pragma once

#include "core/base/pool.h"

typedef struct {
    int64_t offset, bytes;
} st_onnx_span;

/* A message may come in several pieces, which read as if they were joined. */
typedef ST_LIST(st_onnx_span) st_onnx_spans;

typedef struct {
    const char *path; /* absolute */
    int descriptor;
    st_onnx_span whole;
    st_onnx_span buffered;
    unsigned char buffer[4096];
} st_onnx_file;

/* Refuses what is not a regular file. Like all messages below the importer's entry, these leave the
 * model's path to the caller. */
st_status st_onnx_file_open(st_pool *pool, const char *path, st_onnx_file *file, st_error *error);
void st_onnx_file_close(st_onnx_file *file);

/* If the file is of a format that gets mistaken for ONNX, says so in `error`. Ask only once it has
 * failed to decode, since a model may start with the same bytes. */
void st_onnx_name_other_format(st_onnx_file *file, st_error *error);

/* Whether the file at `path` only stands for one that Git LFS has not fetched. */
bool st_onnx_is_lfs_pointer(const char *path);

/* Both are false if the bytes cannot all be read. The first is buffered. */
bool st_onnx_file_read(st_onnx_file *file, st_onnx_span span, void *bytes);
bool st_onnx_read_at(int descriptor, st_onnx_span span, void *bytes);

/* Copies text, writing each byte of a control character or of invalid UTF-8 as \xNN, so that it
 * is safe in JSON and on a terminal. NULL when memory runs out. */
char *st_onnx_printable(st_pool *pool, const char *text, size_t length);
