/* Formats error messages. */
#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void st_error_set_list(st_error *error, st_status status, const char *format, va_list arguments) {
    static const char ellipsis[] = "...";
    char text[sizeof error->message];
    int length = vsnprintf(text, sizeof text, format, arguments);
    if (length >= (int)sizeof text) {
        size_t end = sizeof text - sizeof ellipsis;
        while (end > 0 && ((unsigned char)text[end] & 0xc0) == 0x80) /* inside a UTF-8 character */
            end--;
        memcpy(text + end, ellipsis, sizeof ellipsis);
    }
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s", length < 0 ? format : text);
}

void st_error_set(st_error *error, st_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(error, status, format, arguments);
    va_end(arguments);
}

void st_error_locate(st_error *error, const char *format, ...) {
    st_error place;
    va_list arguments;
    va_start(arguments, format);
    st_error_set_list(&place, error->status, format, arguments);
    va_end(arguments);
    st_error_set(error, error->status, "%s: %s", place.message, error->message);
}
