/* The launches of gpu/streams.cu. */
#include "kernels/cuda/launches/packs.h"

#include <math.h>

static void describe_adamw(const st_attributes *attributes, st_gpu_arguments *arguments) {
    double rate = attributes->optimizer.learning_rate;
    double beta1 = attributes->optimizer.beta1, beta2 = attributes->optimizer.beta2;
    arguments->stream.rate = (float)rate;
    arguments->stream.keep = (float)(1 - rate * attributes->optimizer.weight_decay);
    arguments->stream.beta2 = (float)beta2;
    arguments->stream.first_gain = (float)(1 - beta1);
    arguments->stream.second_gain = (float)(1 - beta2);
    arguments->stream.log_beta1 = (float)log(beta1);
    arguments->stream.log_beta2 = (float)log(beta2);
    arguments->stream.epsilon = (float)attributes->optimizer.epsilon;
}

static st_status prepare(st_cuda_call *call, st_error *error) {
    const st_instruction *instruction = call->instruction;
    const st_attributes *attributes = &instruction->attributes;
    const st_operand *written = instruction->inputs;
    st_gpu_arguments arguments = st_cuda_arguments(call);
    const void *kernel = st_gpu_blend();
    uint32_t packed = 0x3;
    if (instruction->op == ST_OP_RANDOM_MASK) {
        kernel = st_gpu_random_mask();
        written = instruction->outputs;
        packed = 0x2;
        arguments.stream.dropout = st_cuda_dropout(attributes->random.drop, attributes->random.key);
    } else if (instruction->op == ST_OP_ADAMW) {
        kernel = st_gpu_adamw();
        packed = 0xf;
        describe_adamw(attributes, &arguments);
    } else {
        bool descends = instruction->op == ST_OP_SGD;
        arguments.stream.keep = descends ? 1 : (float)attributes->average.keep;
        arguments.stream.gain =
            (float)(descends ? -attributes->optimizer.learning_rate : attributes->average.gain);
    }
    int64_t count = arguments.stream.count = st_shape_elements(&written->shape);
    int width = arguments.stream.width =
        st_cuda_are_aligned(&arguments, packed) ? st_cuda_width(written->dtype, count) : 1;
    return st_cuda_add_kernel(call, kernel, st_divide_up(count / width, ST_GPU_THREADS), 1,
                              &arguments, error);
}

const st_kernel st_cuda_stream = {.prepare = prepare};
