/* Computes an expression by precedence climbing. Doubles hold every valid size exactly. */
#include "suite/onnx/expression.h"

#include "core/base/pool.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

/* It bounds the recursion too. */
enum { MAX_LENGTH = 512 };

typedef enum {
    ADD,
    SUBTRACT,
    POWER,
    MULTIPLY,
    FLOOR_DIVIDE,
    CEIL_DIVIDE,
    DIVIDE,
    MODULO,
    MAX,
    MIN,
    FLOOR,
    CEIL
} operation;

enum { SUM = 1, PRODUCT, SIGN, EXPONENT };

static const struct {
    const char *text;
    operation operation;
    int precedence;
} operators[] = {
    {"+", ADD, SUM},          {"-", SUBTRACT, SUM},          {"**", POWER, EXPONENT},
    {"*", MULTIPLY, PRODUCT}, {"//", FLOOR_DIVIDE, PRODUCT}, {"/", DIVIDE, PRODUCT},
    {"%", MODULO, PRODUCT},
};

static const struct {
    const char *name;
    operation operation;
} functions[] = {
    {"floor", FLOOR},
    {"ceil", CEIL},
    {"ceiling", CEIL},
    {"max", MAX},
    {"min", MIN},
    {"mod", MODULO},
    {"pythonmod", MODULO},
    {"floordiv", FLOOR_DIVIDE},
    {"ceildiv", CEIL_DIVIDE},
};

typedef struct {
    const char *at;
    st_onnx_symbol_size *size_of;
    void *context;
    bool malformed;
} parser;

static double apply(operation what, double a, double b) {
    if (isnan(a) || isnan(b))
        return NAN;
    switch (what) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case POWER:
        return pow(a, b);
    case MULTIPLY:
        return a * b;
    case FLOOR_DIVIDE:
        return floor(a / b);
    case CEIL_DIVIDE:
        return ceil(a / b);
    case DIVIDE:
        return a / b;
    case MODULO:
        return a - b * floor(a / b);
    case MAX:
        return fmax(a, b);
    case MIN:
        return fmin(a, b);
    case FLOOR:
        return floor(a);
    default:
        return ceil(a);
    }
}

static bool sees(parser *self, const char *text) {
    self->at += strspn(self->at, " ");
    return strncmp(self->at, text, strlen(text)) == 0;
}

static bool takes(parser *self, const char *text) {
    bool found = sees(self, text);
    self->at += found ? strlen(text) : 0;
    return found;
}

/* NOLINTBEGIN(misc-no-recursion) */
static double parse(parser *self, int precedence);

static double parse_call(parser *self, const char *name, size_t length) {
    for (int i = 0; i < ST_COUNT(functions); i++) {
        if (strlen(functions[i].name) != length ||
            strncasecmp(functions[i].name, name, length) != 0)
            continue;
        operation what = functions[i].operation;
        double value = parse(self, SUM);
        if (what == FLOOR || what == CEIL)
            value = apply(what, value, 0);
        else
            while (takes(self, ","))
                value = apply(what, value, parse(self, SUM));
        self->malformed |= !takes(self, ")");
        return value;
    }
    self->malformed = true;
    return NAN;
}

static double parse_operand(parser *self) {
    if (takes(self, "-"))
        return -parse(self, SIGN);
    if (takes(self, "(")) {
        double value = parse(self, SUM);
        self->malformed |= !takes(self, ")");
        return value;
    }
    const char *word = self->at;
    while (isalnum((unsigned char)*self->at) || *self->at == '_')
        self->at++;
    size_t length = self->at - word;
    self->malformed |= length == 0;
    if (strspn(word, "0123456789") < length)
        return takes(self, "(") ? parse_call(self, word, length)
                                : self->size_of(self->context, word, length);
    double number = 0;
    for (size_t i = 0; i < length; i++)
        number = 10 * number + (word[i] - '0');
    return number;
}

static double parse(parser *self, int precedence) {
    double value = parse_operand(self);
    for (;;) {
        int i = 0;
        while (i < ST_COUNT(operators) && !sees(self, operators[i].text))
            i++;
        if (i == ST_COUNT(operators) || operators[i].precedence < precedence)
            return value;
        takes(self, operators[i].text);
        int next = operators[i].operation == POWER ? SIGN : operators[i].precedence + 1;
        value = apply(operators[i].operation, value, parse(self, next));
    }
}
/* NOLINTEND(misc-no-recursion) */

bool st_onnx_compute(const char *text, st_onnx_symbol_size *size_of, void *context, double *value) {
    if (strnlen(text, MAX_LENGTH) == MAX_LENGTH)
        return false;
    parser self = {text, size_of, context, false};
    *value = parse(&self, SUM);
    return !self.malformed && *self.at == '\0';
}
