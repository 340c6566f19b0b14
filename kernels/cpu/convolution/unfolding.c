/* Moving the pixels under windows, a row of the image at a time. */
#include "kernels/cpu/convolution/unfolding.h"

#include <string.h>

/* Those of the windows whose `taps` all lie within the image. */
static st_index_span within(const st_window_axis *along, st_index_span windows,
                            st_index_span taps) {
    int64_t lowest = taps.first * along->dilation - along->before;
    int64_t highest = lowest + (taps.count - 1) * along->dilation;
    int64_t first = windows.first, end = first + windows.count;
    while (first < end && first * along->stride + lowest < 0)
        first++;
    while (end > first && (end - 1) * along->stride + highest >= along->input)
        end--;
    return (st_index_span){first, end - first};
}

/* For neighbouring windows, and taps that are contiguous in `line`, a row of the image. `band` is
 * where that row's taps start for the first of the windows. */
static void move_taps(const st_unfolding *self, float *band, st_block line, st_index_span windows,
                      st_index_span taps) {
    const st_window_axis *across = &self->across;
    if (windows.count == 0)
        return;
    int64_t column =
        windows.first * across->stride + taps.first * across->dilation - across->before;
    int64_t floats = taps.count * self->channels;
    st_block pixels = st_block_at(line, column, 0);
    pixels.row_stride *= across->stride;
    band += taps.first * self->channels;
    st_block rows = st_block_of((st_matrix){band, self->row_floats, 1});
    if (!self->folds)
        self->simd->copy(&rows, &pixels, windows.count, floats);
    for (int64_t i = 0; self->folds && i < windows.count; i++)
        self->simd->streams->blend(ST_F32, st_block_at(pixels, i, 0).data,
                                   band + i * self->row_floats, 1, 1, floats);
}

static void clear_rows(const st_unfolding *self, float *band, int64_t count) {
    for (int64_t i = 0; !self->folds && i < count; i++)
        memset(band + i * self->row_floats, 0, self->across.size * self->channels * sizeof(float));
}

/* Tap by tap. */
static void move_singly(const st_unfolding *self, float *band, st_block line,
                        st_index_span windows) {
    for (st_index_span tap = {0, 1}; tap.first < self->across.size && windows.count > 0;
         tap.first++) {
        st_index_span inside = within(&self->across, windows, tap);
        move_taps(self, band + (inside.first - windows.first) * self->row_floats, line, inside,
                  tap);
    }
}

static void move_line(const st_unfolding *self, float *band, st_block line, st_index_span windows) {
    st_index_span taps = {0, self->across.size}, inside = within(&self->across, windows, taps);
    st_index_span left = {windows.first, inside.first - windows.first};
    st_index_span right = {inside.first + inside.count, windows.count - left.count - inside.count};
    float *right_band = band + (left.count + inside.count) * self->row_floats;
    clear_rows(self, band, left.count);
    clear_rows(self, right_band, right.count);
    if (self->across.dilation > 1 || self->channels * line.column_stride < line.row_stride) {
        move_singly(self, band, line, windows);
        return;
    }
    move_singly(self, band, line, left);
    move_taps(self, band + left.count * self->row_floats, line, inside, taps);
    move_singly(self, right_band, line, right);
}

void st_unfolding_run(const st_unfolding *self, st_index_span windows) {
    const st_window_axis *down = &self->down, *across = &self->across;
    for (int64_t done = 0; done < windows.count;) {
        int64_t row = (windows.first + done) / across->output;
        st_index_span part = st_index_span_from((windows.first + done) % across->output,
                                                windows.count - done, across->output);
        int64_t rows_above = row / down->output * down->input;
        int64_t y = row % down->output * down->stride - down->before;
        for (int64_t tap = 0; tap < down->size; tap++, y += down->dilation) {
            float *band =
                self->band + done * self->row_floats + tap * across->size * self->channels;
            if (y < 0 || y >= down->input)
                clear_rows(self, band, part.count);
            else
                move_line(self, band, st_block_at(self->x, (rows_above + y) * across->input, 0),
                          part);
        }
        done += part.count;
    }
}
