/* What a CUDA kernel is given on the host's side. Its `prepare` adds launches to the call, and it
 * has no `run`. table.c lists the kernels of each operation. */
#pragma once

#include "core/base/map.h"
#include "kernels/cuda/gpu/arguments.h"
#include "kernels/device.h"
#include "kernels/kernel.h"
#include "kernels/walk.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

enum { ST_CUDA_ALIGNMENT = 256 }; /* what cudaMalloc gives, and cuBLASLt wants of a workspace */

/* What all the calls on one device share. */
typedef struct st_context {
    st_device *device; /* for `st_device_notify` */
    int architecture;  /* 80 for sm_80 */
    int multiprocessors;
    cudaStream_t stream;
    struct st_lt *cublaslt; /* "matmul/library.h" */
    struct st_cudnn *cudnn; /* "cudnn/plans.h" */
    int64_t *fault;         /* on the device */
    st_pool pool;
    st_map compiled; /* generated kernels, by their source */
    ST_LIST(CUmodule) modules;
    /* For "kernels/cuda/vetting/vetting.h". */
    st_gpu_digest *digests; /* on the device */
    st_map agreed, dropped; /* sets of kernels, each with a call */
} st_cuda;

typedef struct st_cuda_launch st_cuda_launch;

/* One instruction, bound to its memory: launches that go to the stream in order. */
typedef struct st_call {
    st_cuda *cuda;
    const st_instruction *instruction;
    char *arena;
    st_pool *pool; /* lasts until the program is unloaded */
    ST_LIST(st_cuda_launch) launches;
} st_cuda_call;

/* A kernel of ours, a generated one, or a call of a library. */
struct st_cuda_launch {
    const void *kernel;
    CUfunction generated;
    st_status (*library)(const st_cuda_call *call, const void *state, st_error *error);
    void (*release)(void *state); /* may be NULL */
    void *state;                  /* for a kernel, its `st_gpu_arguments` */
    int64_t blocks[2];
    int threads;
};

/* NULL for a view or a transfer. Libraries come first, and the last is our own plain kernel. */
st_kernels st_cuda_kernels(st_op op);

extern const st_kernel st_cuda_elementwise, st_cuda_concat, st_cuda_pad, st_cuda_lookup,
    st_cuda_reduce, st_cuda_stream, st_cuda_rows, st_cuda_layer_gradient, st_cuda_batch_norm,
    st_cuda_pooling, st_cuda_matmul, st_cuda_cudnn_convolution, st_cuda_plain_convolution,
    st_cuda_cudnn_attention, st_cuda_plain_attention;

/* matmul/: the alternatives to `st_cuda_matmul` */
extern const st_kernel st_cuda_cublaslt, st_cuda_cublaslt_second, st_cuda_cublaslt_third,
    st_cuda_cublaslt_without_gelu;

/* calls.c */

st_status st_cuda_workspace(const st_cuda *cuda, const st_instruction *instruction, int64_t *bytes,
                            st_error *error);

/* For `st_target.kernel_name`. */
const char *st_cuda_kernel_name(const st_cuda *cuda, const st_instruction *instruction, int index);

/* Chooses the kernel of a call that has no launches yet, and adds them. A library's kernel may be
 * tried out first, which overwrites the call's operands. */
st_status st_cuda_prepare(st_cuda_call *call, st_error *error);

/* Adds one kernel's launches, and those of what it leaves of an epilogue; none if it is dropped. */
st_status st_cuda_add_choice(st_cuda_call *call, st_choice choice, st_error *error);

/* launch.c */

st_status st_cuda_check(cudaError_t result, const char *what, st_error *error);
st_status st_cuda_check_driver(CUresult result, const char *what, st_error *error);
#define ST_CUDA(call) ST_TRY(st_cuda_check(call, #call, error))

/* Whose `data` are the inputs, the outputs and the workspace. */
st_gpu_arguments st_cuda_arguments(const st_cuda_call *call);

/* Gives them one more operand, as `data[place]`. */
void st_cuda_bind(const st_cuda_call *call, const st_operand *operand, int place,
                  st_gpu_arguments *arguments);

/* Enough blocks for a loop over so many elements. */
int64_t st_cuda_blocks(const st_cuda *cuda, int64_t elements);

/* The arguments are copied. A grid without blocks is left out. */
st_status st_cuda_add(st_cuda_call *call, st_cuda_launch launch, const st_gpu_arguments *arguments,
                      st_error *error);
st_status st_cuda_add_kernel(st_cuda_call *call, const void *kernel, int64_t blocks,
                             int64_t blocks_down, const st_gpu_arguments *arguments,
                             st_error *error);

/* Also releases what the libraries hold for them. */
void st_cuda_remove_launches(st_cuda_call *call);

st_status st_cuda_run(const st_cuda_call *call, st_error *error);

/* The walk over some axes of two operands of one shape, in the order of the first's memory. */
st_gpu_walk st_cuda_walk(const st_operand *first, const st_operand *second, int64_t axes);
st_gpu_dropout st_cuda_dropout(double drop, uint64_t key);

/* elementwise.c: one pass by a generated kernel. An output is rounded to its own type, so a copy
 * also converts between floats. `from` is NULL to write zeros. */
st_status st_cuda_add_chain(st_cuda_call *call, const st_chain *chain, const st_operand *outputs,
                            int output_count, const st_operand *inputs, st_error *error);
st_status st_cuda_add_copy(st_cuda_call *call, const st_operand *to, const st_operand *from,
                           st_error *error);

/* generated/compile.c: the function "chain" of that source. */
st_status st_cuda_compile(st_cuda *cuda, const char *source, CUfunction *function, st_error *error);

static inline int64_t st_cuda_align(int64_t bytes) {
    return st_divide_up(bytes, ST_CUDA_ALIGNMENT) * ST_CUDA_ALIGNMENT;
}

/* The largest power of two that divides all that has been or-ed into `bytes`, up to a buffer's. */
static inline int64_t st_cuda_alignment_of(int64_t bytes) {
    bytes |= ST_CUDA_ALIGNMENT;
    return bytes & -bytes;
}

static inline int64_t st_cuda_clamp(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

static inline int64_t st_cuda_bytes(const st_operand *operand) {
    return st_shape_elements(&operand->shape) * st_dtype_bytes(operand->dtype);
}
