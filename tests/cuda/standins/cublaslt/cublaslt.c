/* cuBLASLt: heuristics and products. An algorithm relies on all that its heuristics were told, and
 * the first one offered is the least exact that the preference allows. */
#include "tests/cuda/standins/cublaslt/cublaslt.h"

#include "tests/cuda/standins/cublaslt/matmul_choice.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BEST_ALIGNMENT = 256, LEAST_SPLIT_DEPTH = 64, COUNTER_BYTES = 512 };
enum { BIAS = LT_MATRICES, AUXILIARY, OPERANDS };
enum { OFFERS_NOTHING, OFFERS_NO_EPILOGUE, OFFERS_ALL };

struct cublasLtContext {
    int gpu;
};

typedef struct {
    uint64_t fingerprint, workspace_bytes;
    uint32_t reduction_scheme, alignments[OPERANDS];
} algorithm;

_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "the caller keeps it");

typedef struct {
    lt_problem problem;
    lt_layout layouts[OPERANDS];
    char *data[OPERANDS]; /* NULL where it is not used */
    float alpha, beta;
    uint32_t reduction_scheme;
    void *workspace;
    size_t workspace_bytes;
} product;

standin_tally standin_cublaslt_tally;

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    REQUIRE(standin_current_gpu() >= 0);
    *lightHandle =
        standin_copy(&(struct cublasLtContext){standin_current_gpu()}, sizeof **lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the function failed to launch on the GPU"
                                                    : "unknown error";
}

static size_t width_of(const lt_layout *layout) {
    return layout->type == CUDA_R_16BF ? 2 : 4;
}

static uint64_t fingerprint_of(const lt_problem *problem) {
    uint64_t hash = 0;
    for (size_t i = 0; i < offsetof(lt_problem, operation.bias); i++)
        hash = (hash ^ ((const unsigned char *)problem)[i]) * 0x100000001b3 + 1;
    return hash;
}

static uint32_t alignment_of(const void *address) {
    uint32_t bytes = BEST_ALIGNMENT;
    while ((uintptr_t)address % bytes)
        bytes /= 2;
    return bytes;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    REQUIRE(lightHandle && requestedAlgoCount > 0);
    standin_cublaslt_tally.heuristics++;
    lt_problem problem = lt_problem_of(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    const lt_preference *wish = (const void *)preference;
    const lt_layout *d = &problem.layouts[LT_D];
    int offers = standin_setting("STANDIN_CUBLASLT", OFFERS_ALL);
    *returnAlgoCount = 0;
    if (offers == OFFERS_NOTHING)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (offers == OFFERS_NO_EPILOGUE && problem.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        return CUBLAS_STATUS_SUCCESS;
    uint64_t parts = 2 * d->rows * d->columns * d->batch_count;
    algorithm all[] = {{0, parts * width_of(d), CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE, {0}},
                       {0, parts * sizeof(float), CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, {0}},
                       {.workspace_bytes = COUNTER_BYTES},
                       {.workspace_bytes = 0}};
    bool splits = lt_depth(&problem) >= LEAST_SPLIT_DEPTH && lt_depth(&problem) > d->rows &&
                  lt_depth(&problem) > d->columns;
    for (algorithm *each = all; each < all + sizeof all / sizeof *all; each++) {
        if (*returnAlgoCount == requestedAlgoCount ||
            each->workspace_bytes > wish->workspace_bytes ||
            (each->reduction_scheme &&
             !(splits && wish->reduction_schemes & each->reduction_scheme)))
            continue;
        each->fingerprint = fingerprint_of(&problem);
        memcpy(each->alignments, wish->alignments, sizeof wish->alignments);
        each->alignments[BIAS] = alignment_of(problem.operation.bias);
        each->alignments[AUXILIARY] = alignment_of(problem.operation.auxiliary);
        cublasLtMatmulHeuristicResult_t *result = &heuristicResultsArray[(*returnAlgoCount)++];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = each->workspace_bytes};
        memcpy(&result->algo, each, sizeof *each);
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* To the nearest, and ties to even. */
static float rounded(float value, int dropped_bits) {
    uint32_t bits, unit = 1U << dropped_bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + unit / 2 - 1 + (bits >> dropped_bits & 1)) & ~(unit - 1);
    float result;
    memcpy(&result, &bits, sizeof bits);
    return isnan(value) ? NAN : result;
}

static float as_stored(const lt_layout *layout, float value) {
    return layout->type == CUDA_R_16BF ? rounded(value, 16) : value;
}

typedef struct {
    int64_t entry, row, column;
} place;

static char *address(const product *p, int operand, place at) {
    const lt_layout *layout = &p->layouts[operand];
    return p->data[operand] +
           (at.entry * layout->batch_stride + at.column * layout->leading + at.row) *
               width_of(layout);
}

/* Bfloat16 is the upper half of a float, which on a little-endian host is its last two bytes. */
static float load(const product *p, int operand, place at) {
    float value = 0;
    size_t width = width_of(&p->layouts[operand]);
    memcpy((char *)&value + sizeof value - width, address(p, operand, at), width);
    return value;
}

static void store(const product *p, int operand, place at, double exact) {
    float value = as_stored(&p->layouts[operand], (float)exact);
    size_t width = width_of(&p->layouts[operand]);
    memcpy(address(p, operand, at), (char *)&value + sizeof value - width, width);
}

/* The `count` vectors that a factor gives to the sums, one after the other. To be freed. */
static float *gather(const product *p, int factor, int64_t entry, int64_t count, bool are_columns) {
    int64_t depth = lt_depth(&p->problem);
    bool rounds = p->problem.operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    float *vectors = standin_copy(NULL, (size_t)(count * depth) * sizeof(float));
    for (int64_t v = 0; v < count; v++) {
        for (int64_t i = 0; i < depth; i++) {
            float value =
                load(p, factor, are_columns ? (place){entry, i, v} : (place){entry, v, i});
            vectors[v * depth + i] = rounds ? rounded(value, 13) : value;
        }
    }
    return vectors;
}

static float dot(const product *p, const float *a, const float *b) {
    int64_t depth = lt_depth(&p->problem);
    double halves[2] = {0};
    for (int64_t i = 0; i < depth; i++)
        halves[2 * i >= depth] += (double)a[i] * b[i];
    if (p->reduction_scheme == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)
        for (int i = 0; i < 2; i++)
            halves[i] = as_stored(&p->layouts[LT_D], (float)halves[i]);
    return (float)(halves[0] + halves[1]);
}

static void finish(const product *p, place at, double x) {
    static const double cubic = 0.044715, root = 0.7978845608028654; /* of 2 / pi */
    uint32_t epilogue = p->problem.operation.epilogue;
    x = p->alpha * x + (p->beta == 0 ? 0 : p->beta * load(p, LT_C, at));
    if (epilogue & LT_BIAS)
        x += load(p, BIAS, at);
    if (epilogue & LT_RELU)
        x = fmax(x, 0);
    if (epilogue & LT_GELU) {
        if (epilogue & LT_AUXILIARY)
            store(p, AUXILIARY, at, x);
        x *= (1 + tanh(root * (x + cubic * x * x * x))) / 2;
    }
    if (epilogue & LT_GELU_GRADIENT) {
        double z = load(p, AUXILIARY, at), t = tanh(root * (z + cubic * z * z * z));
        x *= (1 + t) / 2 + z * (1 - t * t) * root * (1 + 3 * cubic * z * z) / 2;
    }
    store(p, LT_D, at, x);
}

static bool multiply(void *state) {
    const product *p = state;
    const lt_layout *d = &p->layouts[LT_D];
    int64_t depth = lt_depth(&p->problem);
    if (p->workspace)
        memset(p->workspace, 0xff, p->workspace_bytes);
    for (int64_t entry = 0; entry < d->batch_count; entry++) {
        float *a = gather(p, LT_A, entry, d->rows, p->problem.operation.a_operation == CUBLAS_OP_T);
        float *b =
            gather(p, LT_B, entry, d->columns, p->problem.operation.b_operation == CUBLAS_OP_N);
        for (int64_t column = 0; column < d->columns; column++)
            for (int64_t row = 0; row < d->rows; row++)
                finish(p, (place){entry, row, column}, dot(p, a + row * depth, b + column * depth));
        free(a);
        free(b);
    }
    return true;
}

static size_t extent_of(const product *p, int operand) {
    const lt_layout *layout = &p->layouts[operand];
    place last = {layout->batch_count - 1, layout->rows - 1, layout->columns - 1};
    return (size_t)(address(p, operand, last) - p->data[operand]) + width_of(layout);
}

/* Nothing that is written may overlap anything else, but that D may be C. */
static void require_memory(const product *p, const algorithm *chosen) {
    bool is_in_place = p->data[LT_C] == p->data[LT_D];
    if (is_in_place)
        REQUIRE(memcmp(&p->layouts[LT_C], &p->layouts[LT_D], sizeof(lt_layout)) == 0);
    for (int i = 0; i < OPERANDS; i++) {
        if (!p->data[i])
            continue;
        size_t bytes = extent_of(p, i);
        REQUIRE(standin_on_device(p->data[i], bytes));
        REQUIRE((uintptr_t)p->data[i] % chosen->alignments[i] == 0);
        REQUIRE((uintptr_t)p->data[i] % width_of(&p->layouts[i]) == 0);
        REQUIRE(standin_apart(p->data[i], bytes, p->workspace, p->workspace_bytes));
        if (i != LT_D && !(i == LT_C && is_in_place))
            REQUIRE(standin_apart(p->data[i], bytes, p->data[LT_D], extent_of(p, LT_D)));
        if (i != AUXILIARY && p->problem.operation.epilogue & LT_GELU && p->data[AUXILIARY])
            REQUIRE(standin_apart(p->data[i], bytes, p->data[AUXILIARY], extent_of(p, AUXILIARY)));
    }
    REQUIRE(p->workspace_bytes >= chosen->workspace_bytes);
    REQUIRE((uintptr_t)p->workspace % BEST_ALIGNMENT == 0);
    REQUIRE(p->workspace_bytes == 0 || standin_on_device(p->workspace, p->workspace_bytes));
}

/* The bias and the auxiliary matrix have D's type. */
static void add_epilogue(product *p) {
    const lt_operation *operation = &p->problem.operation;
    lt_layout *bias = &p->layouts[BIAS], *auxiliary = &p->layouts[AUXILIARY];
    *bias = *auxiliary = p->layouts[LT_D];
    bias->leading = bias->batch_stride = 0;
    auxiliary->leading = operation->auxiliary_leading;
    auxiliary->batch_stride = operation->auxiliary_batch_stride;
    p->data[BIAS] = operation->epilogue & LT_BIAS ? operation->bias : NULL;
    p->data[AUXILIARY] = operation->epilogue & LT_AUXILIARY ? operation->auxiliary : NULL;
}

/* Makes the mistake that a test asks for. False if that is to fail. */
static bool spoil(product *p, const algorithm *chosen) {
    lt_operation *operation = &p->problem.operation;
    if (standin_is_wrong("scale") || (standin_is_wrong("workspace") && chosen->workspace_bytes))
        p->alpha *= 1.05F;
    if (standin_is_wrong("bias"))
        operation->epilogue &= ~LT_BIAS;
    if (standin_is_wrong("tf32"))
        operation->compute_type = CUBLAS_COMPUTE_32F_FAST_TF32;
    if (standin_is_wrong("tail"))
        p->layouts[LT_D].rows--;
    if (standin_is_wrong("in-place") && p->data[LT_C] == p->data[LT_D])
        p->beta = 0;
    if (standin_is_wrong("unaligned") && alignment_of(p->data[LT_D]) < 16)
        p->alpha = NAN;
    const lt_layout *a = &p->problem.layouts[LT_A];
    if (standin_is_wrong("turned") && a->rows == a->columns)
        operation->a_operation = operation->a_operation == CUBLAS_OP_N ? CUBLAS_OP_T : CUBLAS_OP_N;
    if (standin_is_wrong("stray"))
        standin_fail_kernel();
    return !standin_is_wrong("launch");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    REQUIRE(lightHandle && A && B && C && D);
    REQUIRE(algo); /* or the library would pick one, with no regard to alignment or reductions */
    REQUIRE(!standin_on_device(alpha, 0) && !standin_on_device(beta, 0));
    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    product p = {lt_problem_of(computeDesc, Adesc, Bdesc, Cdesc, Ddesc),
                 .data = {(char *)A, (char *)B, (char *)C, D},
                 *(const float *)alpha,
                 *(const float *)beta,
                 chosen.reduction_scheme,
                 workspace,
                 workspaceSizeInBytes};
    REQUIRE(chosen.fingerprint == fingerprint_of(&p.problem));
    memcpy(p.layouts, p.problem.layouts, sizeof p.problem.layouts);
    add_epilogue(&p);
    require_memory(&p, &chosen);
    standin_cublaslt_tally.matmuls[p.problem.operation.epilogue]++;
    if (!spoil(&p, &chosen))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    return standin_is_dry() || standin_enqueue(stream, multiply, &p, sizeof p) == cudaSuccess
               ? CUBLAS_STATUS_SUCCESS
               : CUBLAS_STATUS_EXECUTION_FAILED;
}
