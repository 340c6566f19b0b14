/* The table of device kinds. */
#include "kernels/devices.h"

#include "kernels/cpu/cpu.h"
#include "kernels/module.h"

typedef struct {
    const char *name;
    st_status (*create)(const st_device_options *options, st_device **device, st_error *error);
} device_kind;

static st_status create_best(const st_device_options *options, st_device **device, st_error *error);

/* After "auto", the best comes first. */
static const device_kind kinds[] = {
    {"auto", create_best},
    {"cuda", st_cuda_create},
    {"cpu", st_cpu_create},
};

static st_status create_best(const st_device_options *options, st_device **device,
                             st_error *error) {
    st_status status = ST_FAILED;
    for (int i = 1; i < ST_COUNT(kinds) && status != ST_OK; i++) {
        st_error passed_over = i > 1 ? *error : (st_error){0};
        status = kinds[i].create(options, device, error);
        if (status == ST_OK && i > 1)
            st_device_notify(*device, "using the %s, as %.400s", kinds[i].name,
                             passed_over.message);
    }
    return status;
}

st_names st_device_kinds(void) {
    return ST_NAMES_OF_ROWS(kinds, ST_COUNT(kinds));
}

st_status st_device_create(const char *kind, const st_device_options *options, st_device **device,
                           st_error *error) {
    int index = 0;
    ST_TRY(st_names_parse(st_device_kinds(), "device", kind, &index, error));
    return kinds[index].create(options, device, error);
}
