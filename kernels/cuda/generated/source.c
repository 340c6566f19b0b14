/* Each thread reads all the inputs of its elements before it writes any output. That lets the loads
 * overlap, and lets an output lie over an input. */
#include "kernels/cuda/generated/source.h"

#include <stdio.h>
#include <stdlib.h>

/* In terms of a, b and c; for floats, and for integers and bools. */
static const struct {
    const char *real, *integer;
} formulas[ST_OP_COUNT] = {
    [ST_OP_COPY] = {"a", "a"},
    [ST_OP_NEG] = {"-a", "0 - (U)a"},
    [ST_OP_ABS] = {"fabsf(a)", "a < 0 ? 0 - (U)a : (U)a"},
    [ST_OP_SIGN] = {"(a > 0) - (a < 0)", "(a > 0) - (a < 0)"},
    [ST_OP_FLOOR] = {"floorf(a)", NULL},
    [ST_OP_CEIL] = {"ceilf(a)", NULL},
    [ST_OP_SQRT] = {"sqrtf(a)", NULL},
    [ST_OP_EXP] = {"expf(a)", NULL},
    [ST_OP_LOG] = {"logf(a)", NULL},
    [ST_OP_SIN] = {"sinf(a)", NULL},
    [ST_OP_COS] = {"cosf(a)", NULL},
    [ST_OP_ERF] = {"erff(a)", NULL},
    [ST_OP_TANH] = {"tanhf(a)", NULL},
    [ST_OP_SIGMOID] = {"logistic(a)", NULL},
    [ST_OP_RELU] = {"a < 0 ? 0 : a", NULL},
    [ST_OP_GELU] = {"a * normal_below(a)", NULL},
    [ST_OP_GELU_TANH] = {"a * gate(a)", NULL},
    [ST_OP_IS_NAN] = {"a != a", NULL},
    [ST_OP_NOT] = {NULL, "!a"},
    [ST_OP_ADD] = {"a + b", "(U)a + (U)b"},
    [ST_OP_SUB] = {"a - b", "(U)a - (U)b"},
    [ST_OP_MUL] = {"a * b", "(U)a * (U)b"},
    [ST_OP_DIV] = {"a / b", "b == 0 ? 0 : b == -1 ? 0 - (U)a : (U)(a / b)"},
    [ST_OP_FMOD] = {"fmodf(a, b)", "b == 0 || b == -1 ? 0 : a % b"},
    [ST_OP_POW] = {"b == 2 ? a * a : powf(a, b)", "power(a, b)"},
    [ST_OP_MAX] = {"a > b || a != a ? a : b", "a > b ? a : b"},
    [ST_OP_MIN] = {"a < b || a != a ? a : b", "a < b ? a : b"},
    [ST_OP_EQUAL] = {"a == b", "a == b"},
    [ST_OP_LESS] = {"a < b", "a < b"},
    [ST_OP_LESS_EQUAL] = {"a <= b", "a <= b"},
    [ST_OP_AND] = {NULL, "a && b"},
    [ST_OP_OR] = {NULL, "a || b"},
    [ST_OP_RELU_GRAD] = {"b <= 0 ? 0 : a", NULL},
    [ST_OP_TANH_GRAD] = {"a * (1 - b * b)", NULL},
    [ST_OP_SIGMOID_GRAD] = {"a * b * (1 - b)", NULL},
    [ST_OP_GELU_GRAD] = {"a * (normal_below(b) + b * 0.3989422804f * bell(b))", NULL},
    [ST_OP_GELU_TANH_GRAD] =
        {"a * gate(b) * (1 + b * (1 - gate(b)) * (1.5957691216f + 0.2140644488f * b * b))", NULL},
    [ST_OP_SILU_GATE] = {"a * logistic(a) * b", NULL},
    [ST_OP_SILU_GRAD] = {"a * logistic(b) * (1 + b * logistic(-b))", NULL},
    [ST_OP_SELECT] = {"a ? b : c", "a ? b : c"},
};

static const char preamble[] =
    "#define EACH(i, count) _Pragma(\"unroll\") for (int i = 0; i < count; i++)\n"
    "typedef unsigned long long U;\n"
    "typedef struct { char *data[16]; } pointers;\n"
    "static __device__ float bell(float x) { return __expf(-0.5f * x * x); }\n"
    /* Abramowitz and Stegun's 26.2.17, which is out by under 7.5e-8. With erfcf, arithmetic would
     * take a GELU of bfloat16 longer than memory does. */
    "static __device__ float normal_below(float x) {\n"
    "    float t = __fdividef(1, 1 + 0.2316419f * fabsf(x));\n"
    "    float tail = bell(x) * t * (0.127414796f + t * (-0.142248368f + t * (0.7107068705f +\n"
    "                                t * (-0.7265760135f + t * 0.5307027145f))));\n"
    "    return x < 0 ? tail : 1 - tail;\n"
    "}\n"
    "static __device__ float logistic(float x) { return __fdividef(1, 1 + __expf(-x)); }\n"
    "static __device__ float gate(float x) {\n"
    "    return logistic(x * (1.5957691216f + 0.0713548163f * x * x));\n"
    "}\n"
    "static __device__ long long whole(float x) {\n"
    "    if (x >= 9.223372e18f) return 0x7fffffffffffffffLL;\n"
    "    return x != x ? 0 : x <= -9.223372e18f ? -0x7fffffffffffffffLL - 1 : (long long)x;\n"
    "}\n"
    "static __device__ U power(long long base, long long exponent) {\n"
    "    U result = exponent >= 0 || base == 1 || base == -1, square = (U)base;\n"
    "    for (U bits = (U)exponent; bits; bits >>= 1, square *= square)\n"
    "        if (bits & 1) result *= square;\n"
    "    return result;\n"
    "}\n"
    "typedef union { unsigned bits; float real; } word;\n"
    "static __device__ float widen(unsigned pair, int second) {\n"
    "    word w = {second ? pair & 0xffff0000 : pair << 16};\n"
    "    return w.real;\n"
    "}\n"
    "static __device__ unsigned narrow(float first, float second) {\n"
    "    unsigned pair = 0;\n"
    "#if __CUDA_ARCH__ >= 800\n"
    "    asm(\"cvt.rn.bf16x2.f32 %0, %1, %2;\" : \"=r\"(pair) : \"f\"(second), \"f\"(first));\n"
    "#else\n"
    "    EACH(i, 2) {\n"
    "        word w; w.real = i ? second : first;\n"
    "        w.bits = w.real != w.real ? 0x7fff0000 : w.bits + 0x7fff + (w.bits >> 16 & 1);\n"
    "        pair |= w.bits >> 16 << 16 * i;\n"
    "    }\n"
    "#endif\n"
    "    return pair;\n"
    "}\n"
    "#ifdef __cplusplus\nextern \"C\"\n#endif\n"
    "__global__ void __launch_bounds__(THREADS) chain(const pointers p) {\n";

/* In registers. */
static const char *type_name(st_dtype dtype) {
    return st_dtype_is_float(dtype) ? "float" : dtype == ST_I64 ? "long long" : "unsigned char";
}

static const char *stored_type_name(st_dtype dtype) {
    return dtype == ST_BF16 ? "unsigned short" : type_name(dtype);
}

static const char *formula_of(const st_chain_link *link, st_dtype last_input) {
    if (link->op != ST_OP_CAST)
        return st_dtype_is_float(last_input) ? formulas[link->op].real : formulas[link->op].integer;
    return link->dtype == ST_BOOL                                   ? "a != 0"
           : link->dtype == ST_I64 && st_dtype_is_float(last_input) ? "whole(a)"
                                                                    : "a";
}

/* Declares `at`, which points to an operand's element `index` of the walk. Divisions by constants
 * cost a multiplication. */
static void write_address(FILE *out, const st_sweep *sweep, int operand, st_dtype dtype,
                          const char *index) {
    const st_walk *walk = &sweep->walk;
    const st_view *view = &sweep->views[operand];
    const char *type = stored_type_name(dtype);
    bool dense = st_sweep_is_dense(sweep, operand);
    fprintf(out, "%s *at = (%s *)p.data[%d] + (%s", type, type, operand, dense ? index : "0");
    long long below = 1;
    for (int axis = 0; !dense && axis < walk->rank; below *= walk->sizes[axis++])
        if (view->strides[axis] != 0)
            fprintf(out, " + (long long)(%s / (I)%lld %% (I)%lld) * %lld", index, below,
                    (long long)walk->sizes[axis],
                    (long long)(view->strides[axis] / view->element_bytes));
    fputs(");\n          ", out);
}

/* Declares `place`, which is `at` as a pack, and `copy`. Its parts are pairs if they are bfloat16.
 */
static void write_pack(FILE *out, int bytes, st_dtype dtype) {
    fprintf(out,
            "typedef struct __align__(%d) { %s parts[WIDTH%s]; } pack;\n"
            "          pack *place = (pack *)__builtin_assume_aligned(at, %d), copy;\n          ",
            bytes, dtype == ST_BF16 ? "unsigned" : type_name(dtype), dtype == ST_BF16 ? " / 2" : "",
            bytes);
}

static void write_load(FILE *out, const st_sweep *sweep, int operand, st_dtype dtype) {
    const st_view *view = &sweep->views[operand];
    if (sweep->access_bytes[operand]) {
        fputs("        { ", out);
        write_address(out, sweep, operand, dtype, "i");
        write_pack(out, sweep->access_bytes[operand], dtype);
        fprintf(out, "copy = *place; EACH(e, WIDTH) x%d[k][e] = %s; }\n", operand,
                dtype == ST_BF16 ? "widen(copy.parts[e / 2], e % 2)" : "copy.parts[e]");
        return;
    }
    fputs("        EACH(e, WIDTH) { ", out);
    write_address(out, sweep, operand, dtype, sweep->straddles ? "(i + e)" : "i");
    if (!sweep->straddles)
        fprintf(out, "at += e * %lldLL; ", (long long)(view->strides[0] / view->element_bytes));
    fprintf(out, "x%d[k][e] = %s; }\n", operand, dtype == ST_BF16 ? "widen(*at, 0)" : "*at");
}

/* An output that is not written in packs has a width of 1. */
static void write_store(FILE *out, const st_sweep *sweep, int operand, st_dtype dtype) {
    fputs("        { ", out);
    write_address(out, sweep, operand, dtype, "i");
    fprintf(out, "%s *y = x%d[k]; ", type_name(dtype), operand);
    if (sweep->access_bytes[operand]) {
        write_pack(out, sweep->access_bytes[operand], dtype);
        fputs(dtype == ST_BF16
                  ? "EACH(e, WIDTH / 2) copy.parts[e] = narrow(y[2 * e], y[2 * e + 1]);"
                  : "EACH(e, WIDTH) copy.parts[e] = y[e];",
              out);
        fputs(" *place = copy; }\n", out);
    } else {
        fputs(dtype == ST_BF16 ? "*at = (unsigned short)narrow(*y, 0); }\n" : "*at = *y; }\n", out);
    }
}

static bool write_links(FILE *out, const st_chain *chain, st_dtype *types) {
    for (int i = 0; i < chain->link_count; i++) {
        const st_chain_link *link = &chain->links[i];
        int arity = st_op_describe(link->op)->inputs, value = chain->input_count + i;
        const char *formula = formula_of(link, types[link->inputs[arity - 1]]);
        if (!formula)
            return false;
        fprintf(out, "            %s v%d; {", type_name(types[value] = link->dtype), value);
        for (int j = 0; j < arity; j++)
            fprintf(out, " %s %c = v%d;", type_name(types[link->inputs[j]]), 'a' + j,
                    link->inputs[j]);
        fprintf(out, " v%d = (%s)(%s); }\n", value, type_name(link->dtype), formula);
        if (link->dtype == ST_BF16)
            fprintf(out, "            v%d = widen(narrow(0, v%d), 1);\n", value, value);
    }
    return true;
}

/* A thread past the end reads the last pack again, so that no branch comes between its loads. */
static void begin_packs(FILE *out, const st_sweep *sweep, bool loads) {
    long long last = sweep->walk.elements - sweep->width;
    fputs("    EACH(k, PACKS) {\n"
          "        I i = (((I)blockIdx.x * PACKS + k) * THREADS + threadIdx.x) * WIDTH;\n",
          out);
    fprintf(out, "        if (i > (I)%lld) ", last);
    if (loads)
        fprintf(out, "i = (I)%lld;\n", last);
    else
        fputs("return;\n", out);
}

/* Operand j's elements wait in xj. */
static bool write_body(FILE *out, const st_chain *chain, const st_sweep *sweep,
                       const st_operand *outputs, int output_count, const st_operand *inputs) {
    st_dtype types[ST_CHAIN_MAX_INPUTS + ST_CHAIN_MAX_LINKS] = {0};
    for (int i = 0; i < output_count; i++)
        fprintf(out, "    %s x%d[PACKS][WIDTH] = {{0}};\n", type_name(outputs[i].dtype), i);
    for (int i = 0; i < chain->input_count; i++)
        fprintf(out, "    %s x%d[PACKS][WIDTH];\n", type_name(types[i] = inputs[i].dtype),
                output_count + i);
    begin_packs(out, sweep, true);
    for (int i = 0; i < chain->input_count; i++)
        write_load(out, sweep, output_count + i, types[i]);
    fputs("    }\n", out);
    begin_packs(out, sweep, false);
    fputs("        EACH(e, WIDTH) {\n", out);
    for (int i = 0; i < chain->input_count; i++)
        fprintf(out, "            %s v%d = x%d[k][e];\n", type_name(types[i]), i, output_count + i);
    bool known = write_links(out, chain, types);
    for (int i = 0; i < output_count && chain->input_count > 0; i++)
        fprintf(out, "            x%d[k][e] = v%d;\n", i, chain->outputs[i]);
    fputs("        }\n", out);
    for (int i = 0; i < output_count; i++)
        write_store(out, sweep, i, outputs[i].dtype);
    fputs("    }\n}\n", out);
    return known;
}

char *st_chain_source(const st_chain *chain, const st_sweep *sweep, const st_operand *outputs,
                      int output_count, const st_operand *inputs) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    fprintf(out, "typedef unsigned %s I;\nenum { THREADS = %d, PACKS = %d, WIDTH = %d };\n%s",
            sweep->walk.elements < INT32_MAX ? "int" : "long long", ST_SWEEP_THREADS,
            sweep->packs_per_thread, sweep->width, preamble);
    bool known = write_body(out, chain, sweep, outputs, output_count, inputs);
    if (fclose(out) == 0 && known)
        return text;
    free(text);
    return NULL;
}
