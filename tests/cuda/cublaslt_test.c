/* The stand-in for cuBLASLt must catch a call that breaks a rule. */
#include "tests/cuda/standins/cublaslt/cublaslt.h"

#include "core/base/pool.h"
#include "tests/support/test.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 16, SLOT = 4096, SLOTS = 8 };

/* A call with every kind of operand. The fields are of one type, so that a table can change any. */
typedef struct {
    int64_t types[LT_MATRICES], compute_type, epilogue, epilogue_bytes;
    int64_t a_rows, a_leading, c_leading, d_order, d_batch_stride, b_batch_count;
    int64_t auxiliary_leading, later_auxiliary_leading; /* when asking, and when multiplying */
    int64_t a_at, c_at, d_at, auxiliary_at, bias_at, later_bias_at, workspace_at, workspace_bytes;
} request;

static const request lawful = {.types = {CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF},
                               .compute_type = CUBLAS_COMPUTE_32F,
                               .epilogue = CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                               .epilogue_bytes = 4,
                               .a_rows = SIZE,
                               .a_leading = SIZE,
                               .c_leading = SIZE + 8,
                               .d_order = CUBLASLT_ORDER_COL,
                               .d_batch_stride = 2 * SIZE * SIZE,
                               .b_batch_count = 2,
                               .auxiliary_leading = SIZE,
                               .a_at = SLOT,
                               .c_at = 2 * SLOT,
                               .d_at = 3 * SLOT,
                               .auxiliary_at = 4 * SLOT,
                               .bias_at = 5 * SLOT,
                               .workspace_at = 6 * SLOT,
                               .workspace_bytes = SLOT};

#define FIELD(name) offsetof(request, name)

static const struct {
    size_t field;
    int64_t value;
    const char *complaint; /* NULL if it is no breach */
} changes[] = {
    {FIELD(a_rows), SIZE, NULL},
    {FIELD(types[LT_A]), CUDA_R_32F, "[LT_B].type == factors"},
    {FIELD(types[LT_C]), CUDA_R_32F, "[LT_C].type == result"},
    {FIELD(compute_type), CUBLAS_COMPUTE_32F_FAST_TF32, "compute =="},
    {FIELD(epilogue), CUBLASLT_EPILOGUE_DGELU | CUBLASLT_EPILOGUE_BIAS, "is_known"},
    {FIELD(epilogue_bytes), 8, "bytes == attribute_bytes"},
    {FIELD(a_rows), SIZE - 1, "== d->rows"},
    {FIELD(a_leading), SIZE - 1, "leading >= each->rows"},
    {FIELD(d_order), CUBLASLT_ORDER_ROW, "order =="},
    {FIELD(d_batch_stride), 0, "d->batch_stride > 0"},
    {FIELD(b_batch_count), 1, "batch_count == d->batch_count"},
    {FIELD(auxiliary_leading), SIZE + 4, "auxiliary_leading % 8"},
    {FIELD(auxiliary_leading), SIZE - 8, "auxiliary_leading >="},
    {FIELD(later_auxiliary_leading), SIZE + 8, "fingerprint"},
    {FIELD(a_at), SLOT + 16, "chosen->alignments"},
    {FIELD(later_bias_at), 5 * SLOT + 16, "chosen->alignments"},
    {FIELD(bias_at), SLOTS *SLOT - SIZE, "standin_on_device(p->data"},
    {FIELD(c_at), 3 * SLOT, "memcmp"},
    {FIELD(c_at), 3 * SLOT + 256, "p->data[LT_D]"},
    {FIELD(auxiliary_at), 3 * SLOT, "p->data[AUXILIARY]"},
    {FIELD(auxiliary_at), 2 * SLOT, "p->data[AUXILIARY]"},
    {FIELD(workspace_at), 3 * SLOT, "p->workspace"},
    {FIELD(workspace_at), 6 * SLOT + 16, "workspace % BEST_ALIGNMENT"},
    {FIELD(workspace_bytes), 0, ">= chosen->workspace_bytes"},
};

static cublasLtMatrixLayout_t layout_of(const request *r, int which) {
    cublasLtMatrixLayout_t layout;
    int64_t leading[] = {r->a_leading, SIZE, r->c_leading, SIZE};
    cublasLtMatrixLayoutCreate(&layout, r->types[which], which == LT_A ? r->a_rows : SIZE, SIZE,
                               leading[which]);
    int32_t count = which == LT_B ? r->b_batch_count : 2;
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, 4);
    if (which == LT_D) {
        cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &r->d_order, 4);
        cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &r->d_batch_stride, 8);
    }
    return layout;
}

static void point(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, char *at) {
    cublasLtMatmulDescSetAttribute(operation, name, &at, sizeof at);
}

static cublasStatus_t make_call(const request *r) {
    void *allocated;
    cudaStream_t stream;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    cudaSetDevice(0);
    cudaMalloc(&allocated, SLOTS * SLOT);
    char *memory = allocated;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cublasLtCreate(&handle);
    cublasLtMatrixLayout_t a = layout_of(r, LT_A), b = layout_of(r, LT_B), c = layout_of(r, LT_C),
                           d = layout_of(r, LT_D);
    cublasLtMatmulDescCreate(&operation, r->compute_type, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &r->epilogue,
                                   r->epilogue_bytes);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
                                   &r->auxiliary_leading, 8);
    point(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, memory + r->auxiliary_at);
    point(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, memory + r->bias_at);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &lawful.workspace_bytes, 8);
    cublasLtMatmulHeuristicResult_t offer;
    int offers;
    cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, d, preference, 1, &offer, &offers);
    if (r->later_auxiliary_leading)
        cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
                                       &r->later_auxiliary_leading, 8);
    if (r->later_bias_at)
        point(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, memory + r->later_bias_at);
    const float one = 1;
    return cublasLtMatmul(handle, operation, &one, memory + r->a_at, a, memory, b, &one,
                          memory + r->c_at, c, memory + r->d_at, d, &offer.algo,
                          memory + r->workspace_at, r->workspace_bytes, stream);
}

/* The stand-in aborts, so the call is made in a child, whose complaint comes through a pipe. */
TEST_EACH(the_stand_in_names_the_rule_that_a_call_breaks, ST_COUNT(changes)) {
    request changed = lawful;
    memcpy((char *)&changed + changes[iteration].field, &changes[iteration].value, sizeof(int64_t));
    int ends[2], status;
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(ends[1], STDERR_FILENO);
        _exit(make_call(&changed));
    }
    close(ends[1]);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    char said[512] = "";
    ck_assert_int_ge(read(ends[0], said, sizeof said - 1), 0);
    close(ends[0]);
    const char *complaint = changes[iteration].complaint;
    ck_assert_msg(complaint ? WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT &&
                                  strstr(said, complaint)
                            : status == 0,
                  "status %d: %s", status, said);
}
