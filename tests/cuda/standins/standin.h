/* Stand-ins for NVIDIA's libraries, on which the CUDA device runs without a GPU. They know only the
 * calls that it makes, and abort when one breaks a documented rule. Their time is made up: a job
 * takes 1 ms in a graph and 1.25 ms outside, and a second more where a GPU has a first-time cost.
 *
 *   STANDIN_GPUS    how many GPUs there are; 1 by default
 *   STANDIN_MIG     1 makes them MIG instances of one GPU
 *   STANDIN_MAJOR   their compute capability; 8 by default, and NVRTC knows none after 9
 *   STANDIN_GREED   every convolution of cuDNN wants so many MiB more workspace
 *   STANDIN_PADS    1: its greedy engine wants only a copy of the image with 8 channels
 *   STANDIN_CUDNN   its version, such as 91002
 *   STANDIN_COMPILES  0: it fails to compile its attention
 *   STANDIN_CUBLASLT  0: its heuristics offer no algorithm; 1: none with an epilogue
 *   STANDIN_WRONG   a mistake that a library makes on the last GPU: look for `standin_is_wrong`
 *   STANDIN_DRY     1 only collects sources: no kernel is compiled or run, and memory reads as 0
 *   STANDIN_ORDER   "early" runs side streams as soon as events allow, and threads last to first;
 *                   otherwise a stream runs only when it is waited for
 *   STANDIN_FOLDER  shared by a test's processes; it gets NCCL's messages, the sources that NVRTC
 *                   was given, a file `used.NAME` for each feature that ran, and `count.NAME.GPU`
 *                   with a byte for each capture, replay and event node
 *   STANDIN_GIB     each GPU's memory; 4 by default
 *   STANDIN_COLD    the last GPU's clock climbs from a quarter of its rate over so many ms of work,
 *                   and falls back while weights are loaded
 *   STANDIN_GRAPH   how every graph of the last GPU fails: "invalid" in its capture, no "memory"
 *                   for it, "nccl" refuses to be captured, or its all-reduces "stall"
 *   STANDIN_FAULT   "memory:N", "sticky:N" or "stall:N": strikes the last GPU once in all those
 *                   processes, as soon as its process has made N allocations on it */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* faults.c */

__attribute__((noreturn)) void standin_abort(const char *function, const char *rule);
#define REQUIRE(rule) ((rule) ? (void)0 : standin_abort(__func__, #rule))

const char *standin_folder(void); /* may be NULL */
int standin_setting(const char *variable, int otherwise);
bool standin_is_dry(void);
bool standin_is_early(void);
bool standin_strikes(const char *fault);
bool standin_is_wrong(const char *mistake);
bool standin_spoils_graph(const char *fault);
void standin_count(const char *name);
void standin_note_use(const char *name);
void *standin_copy(const void *bytes, size_t count); /* to be freed; NULL gives zeros */
/* Other processes see the file whole or not at all. */
void standin_publish(const char *path, const void *bytes, size_t count);

/* memory.c */

int standin_allocations(void);
/* How many blocks of device memory are left of the first so many allocations. */
int standin_blocks_left(int allocations_then);
/* Device memory that the driver or a library takes for itself. */
bool standin_take(size_t bytes);
void standin_give_back(size_t bytes);
bool standin_on_device(const void *start, size_t bytes);
bool standin_apart(const void *first, size_t first_bytes, const void *second, size_t second_bytes);
/* Device memory can be touched only while it is open, which it is while streams run. */
void standin_open_memory(bool open);

/* streams.c */

/* Returns false to be called again later. */
typedef bool standin_work(void *state);
/* The state is copied. If the stream is captured, each launch of the graph gets a fresh copy, so
 * the work must not free what the state points at. */
cudaError_t standin_enqueue(cudaStream_t stream, standin_work *work, const void *state,
                            size_t bytes);
/* Once a kernel has failed, every call returns its error. */
cudaError_t standin_sticky_error(void);
void standin_fail_kernel(void);
#define UNLESS_BROKEN()                                                                            \
    do {                                                                                           \
        if (standin_sticky_error())                                                                \
            return standin_sticky_error();                                                         \
    } while (0)

/* capture.c */

bool standin_is_captured(cudaStream_t stream);
/* Such as cudaMalloc, whose effect a replay would not repeat. */
bool standin_forbids_unsafe_calls(void);
/* Adds 1 to the count, until the graph that is being captured and all made from it are destroyed.
 */
void standin_capture_refers(int *references);

/* clock.c */

enum { STANDIN_FIRST_TIME_MS = 1000 };
double standin_stamp_ms(void);
void standin_work_for(double ms); /* at the full clock rate */
void standin_note_upload(void);
unsigned standin_clock_mhz(void); /* for nvml.c, which looks it up */

/* runtime.c */

int standin_gpu_count(void);
int standin_current_gpu(void); /* -1 until one is set */
bool standin_is_last_gpu(void);

/* nvrtc.c: what a CUfunction points at. */
typedef void standin_generated(const void *arguments, unsigned blocks, unsigned threads);

/* shim.cpp */
void standin_run_kernel(const void *kernel, const void *arguments, dim3 grid, dim3 block);

#ifdef __cplusplus
}
#endif
