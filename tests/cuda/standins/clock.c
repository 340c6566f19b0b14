/* The made-up time of a stand-in GPU, which passes only as its jobs run, one after another. */
#include "tests/cuda/standins/standin.h"

#include <math.h>

enum { FULL_MHZ = 1410, COPIES_THAT_COOL = 8 };
static const double idle_share = 0.25;

static double now_ms, worked_ms;
static int copies_in_a_row;

static double share_of_full_speed(void) {
    int climb_ms = standin_is_last_gpu() ? standin_setting("STANDIN_COLD", 0) : 0;
    return climb_ms > 0 ? fmin(1, idle_share + (1 - idle_share) * worked_ms / climb_ms) : 1;
}

double standin_stamp_ms(void) {
    copies_in_a_row = 0;
    return now_ms;
}

void standin_work_for(double ms) {
    ms /= share_of_full_speed();
    now_ms += ms;
    worked_ms += ms;
}

void standin_note_upload(void) {
    if (++copies_in_a_row > COPIES_THAT_COOL)
        worked_ms = 0;
}

__attribute__((visibility("default"))) unsigned standin_clock_mhz(void) {
    return (unsigned)(FULL_MHZ * share_of_full_speed());
}
