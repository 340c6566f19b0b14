/* Prints, as JSON, the best rate of float32 GEMM that oneDNN reaches just now: by sgemm or by its
 * matmul primitive with weights packed beforehand, on any of a few shapes that suit it.
 * OMP_NUM_THREADS gives the threads. */
#include "core/base/clock.h"

#include <math.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <stdlib.h>

enum { A, B, C, OPERANDS, MOST_ELEMENTS = 2048 * 2048 };

/* Long enough to be a sustained rate, as in a step. */
static const double seconds_each = 0.1;

typedef struct {
    int64_t m, n, k;
} shape;

static const shape shapes[] = {{1536, 1536, 1536}, {2048, 1536, 384}, {384, 384, 384}};

typedef struct {
    shape size;
    float *data[OPERANDS];
    dnnl_stream_t stream;
    dnnl_primitive_t primitive; /* or NULL, for sgemm */
    dnnl_exec_arg_t arguments[OPERANDS];
} product;

static void require(dnnl_status_t status) {
    if (status == dnnl_success)
        return;
    fprintf(stderr, "oneDNN failed with status %d\n", (int)status);
    exit(EXIT_FAILURE);
}

static void multiply(const product *p) {
    shape s = p->size;
    if (p->primitive)
        require(dnnl_primitive_execute(p->primitive, p->stream, OPERANDS, p->arguments));
    else
        require(dnnl_sgemm('N', 'N', s.m, s.n, s.k, 1, p->data[A], s.k, p->data[B], s.n, 0,
                           p->data[C], s.n));
    require(dnnl_stream_wait(p->stream));
}

static double flops_per_second(const product *p) {
    multiply(p); /* generates the code */
    double started = st_clock_seconds(), flops = 0;
    while (st_clock_seconds() - started < seconds_each) {
        multiply(p);
        flops += 2 * (double)(p->size.m * p->size.n * p->size.k);
    }
    return flops / (st_clock_seconds() - started);
}

static dnnl_primitive_desc_t describe(shape s, dnnl_engine_t engine) {
    dnnl_dims_t sizes[OPERANDS] = {{s.m, s.k}, {s.k, s.n}, {s.m, s.n}};
    dnnl_format_tag_t formats[OPERANDS] = {dnnl_ab, dnnl_format_tag_any, dnnl_ab};
    dnnl_memory_desc_t operands[OPERANDS];
    dnnl_primitive_desc_t descriptor = NULL;
#if DNNL_VERSION_MAJOR >= 3
    for (int i = 0; i < OPERANDS; i++)
        require(dnnl_memory_desc_create_with_tag(&operands[i], 2, sizes[i], dnnl_f32, formats[i]));
    require(dnnl_matmul_primitive_desc_create(&descriptor, engine, operands[A], operands[B], NULL,
                                              operands[C], NULL));
    for (int i = 0; i < OPERANDS; i++)
        dnnl_memory_desc_destroy(operands[i]);
#else
    for (int i = 0; i < OPERANDS; i++)
        require(dnnl_memory_desc_init_by_tag(&operands[i], 2, sizes[i], dnnl_f32, formats[i]));
    dnnl_matmul_desc_t operation;
    require(dnnl_matmul_desc_init(&operation, &operands[A], &operands[B], NULL, &operands[C]));
    require(dnnl_primitive_desc_create(&descriptor, &operation, NULL, engine, NULL));
#endif
    return descriptor;
}

static double rate_of_primitive(product p, dnnl_engine_t engine) {
    static const int roles[OPERANDS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    dnnl_primitive_desc_t descriptor = describe(p.size, engine);
    require(dnnl_primitive_create(&p.primitive, descriptor));
    for (int i = 0; i < OPERANDS; i++) {
        p.arguments[i].arg = roles[i];
        require(dnnl_memory_create(
            &p.arguments[i].memory,
            dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, roles[i]), engine,
            p.data[i]));
    }
    double rate = flops_per_second(&p);
    for (int i = 0; i < OPERANDS; i++)
        dnnl_memory_destroy(p.arguments[i].memory);
    dnnl_primitive_destroy(p.primitive);
    dnnl_primitive_desc_destroy(descriptor);
    return rate;
}

int main(void) {
    static _Alignas(4096) float data[OPERANDS][MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++)
        data[A][i] = data[B][i] = (float)(i % 31) / 31 - 0.5F;
    product p = {.data = {data[A], data[B], data[C]}};
    dnnl_engine_t engine = NULL;
    require(dnnl_engine_create(&engine, dnnl_cpu, 0));
    require(dnnl_stream_create(&p.stream, engine, dnnl_stream_default_flags));
    double best = 0;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        p.size = shapes[i];
        best = fmax(best, fmax(flops_per_second(&p), rate_of_primitive(p, engine)));
    }
    printf("{\"flops_per_second\": %.0f}\n", best);
    dnnl_stream_destroy(p.stream);
    dnnl_engine_destroy(engine);
    return EXIT_SUCCESS;
}
