/* The table of cards' peaks, and what a trial makes of them. */
#include "results/analysis/utilisation.h"

#include "core/text/json.h"
#include "core/text/json_io.h"
#include "core/text/names.h"

#include <math.h>
#include <string.h>

enum { MAX_NAMES = 4 };

/* TFLOP/s at the boost clock, from NVIDIA's data sheets and architecture papers. These are dense
 * products with float32 sums: the headline figures are twice as high, for sparse weights, and on a
 * GeForce twice again, for 16-bit sums. fp32 does not use the tensor cores. */
static const struct {
    double peaks[ST_PRECISION_COUNT]; /* fp32, tf32, bf16 */
    const char *names[MAX_NAMES];
} cards[] = {
    {{19.5, 156, 312}, {"A100-SXM4-40GB", "A100-SXM4-80GB", "A100-PCIE-40GB", "A100 80GB PCIe"}},
    {{10.3, 82, 165}, {"A30"}},
    {{31.2, 62.5, 125}, {"A10"}},
    {{37.4, 74.8, 149.7}, {"A40"}},
    {{38.7, 77.4, 154.8}, {"RTX A6000"}},
    {{35.6, 35.6, 71}, {"GeForce RTX 3090"}},
    {{30.3, 60, 121}, {"L4"}},
    {{90.5, 90.5, 181}, {"L40"}},
    {{91.6, 183, 362}, {"L40S"}},
    {{82.6, 82.6, 165.2}, {"GeForce RTX 4090"}},
    {{51.2, 378, 756}, {"H100 PCIe"}},
    {{60, 417.5, 835.5}, {"H100 NVL", "H200 NVL"}},
    {{66.9, 494.7, 989.4}, {"H100 80GB HBM3", "H200"}},
    {{66.9, 494.7, 989.4}, {"GH200 120GB", "GH200 480GB", "GH200 96GB HBM3", "GH200 144G HBM3e"}},
    {{75, 1125, 2250}, {"B200"}},
    {{80, 1250, 2500}, {"GB200"}},
};

/* The whole name must match, since a MIG slice, a virtual GPU or a lesser variant only adds to that
 * of its card. Older drivers leave out the maker. NULL if it is no listed card. */
static const double *peaks_of(const char *name) {
    static const char maker[] = "NVIDIA ";
    if (strncmp(name, maker, strlen(maker)) == 0)
        name += strlen(maker);
    for (int card = 0; card < ST_COUNT(cards); card++)
        for (int i = 0; i < MAX_NAMES && cards[card].names[i]; i++)
            if (strcmp(name, cards[card].names[i]) == 0)
                return cards[card].peaks;
    return NULL;
}

static double rate_of(double flops, double step_ms) {
    return flops > 0 && step_ms > 0 ? flops / 1e12 / (step_ms / 1e3) : NAN;
}

st_utilisation st_utilisation_of(double flops, double step_ms, const char *device_name,
                                 st_precision precision) {
    const double *peaks = peaks_of(device_name);
    double rate = rate_of(flops, step_ms), peak = peaks ? peaks[precision] : NAN;
    return (st_utilisation){rate, peak, rate / peak};
}

/* NULL if they differ. */
static const char *device_of_all_ranks(const st_results *results) {
    const st_rank_row *ranks = results->ranks.items;
    for (int32_t i = 1; i < results->ranks.count; i++)
        if (strcmp(ranks[i].device, ranks[0].device) != 0)
            return NULL;
    return results->ranks.count > 0 ? ranks[0].device : NULL;
}

/* Unless the knob is listed, a script's own autocast stands, though its candidate says fp32. */
static bool runner_chose_precision(const json_t *settings, const st_trial_row *trial) {
    const json_t *listed = json_object_get(st_settings_of_workload(settings, trial), "listed");
    return !settings ||
           (json_object_get(settings, "runner") && !st_json_lists(listed, "precision"));
}

/* It is negative if it is not known. False when memory runs out. */
static bool find_precision(const st_results *results, const st_trial_row *trial, int *precision) {
    json_t *candidate, *settings;
    if (!st_json_parse(trial->candidate, &candidate))
        return false;
    const char *name = json_string_value(json_object_get(candidate, "precision"));
    *precision = name ? st_names_find(ST_NAMES(st_precision_names, ST_PRECISION_COUNT), name) : -1;
    json_decref(candidate);
    if (*precision != ST_PRECISION_FP32)
        return true;
    if (!st_json_parse(results->run.settings, &settings))
        return false;
    if (runner_chose_precision(settings, trial))
        *precision = -1;
    json_decref(settings);
    return true;
}

bool st_set_utilisation(const st_results *results, st_trial_row *trial) {
    trial->tflops_per_second = rate_of(trial->flops, trial->step_ms);
    const char *device = isnan(trial->tflops_per_second) ? NULL : device_of_all_ranks(results);
    const double *peaks = device ? peaks_of(device) : NULL;
    int precision = -1;
    if (peaks && !find_precision(results, trial, &precision))
        return false;
    trial->share_of_peak = precision < 0 ? NAN : trial->tflops_per_second / peaks[precision];
    return true;
}
