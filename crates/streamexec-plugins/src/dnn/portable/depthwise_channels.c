/* Small windows, with channels last. A task has up to PIXELS outputs of a row, for up to FILTERS
 * filters. The weights of a tap are first copied to lie side by side, as their inputs do. */
KERNEL void depthwise_channels(const T *restrict x, const T *restrict w, const T *restrict bias, T *y, float slope, float least, float most,
                               i64 batch, i64 groups, i64 channels, i64 filters, i64 part,
                               i64 in_y, i64 out_y, i64 window_y, i64 stride_y, i64 dilation_y, i64 pad_y, i64 end_y,
                               i64 in_x, i64 out_x, i64 window_x, i64 stride_x, i64 dilation_x, i64 pad_x, i64 end_x) {
    SHARED float weights[MAX_TAPS][FILTERS], totals[PIXELS][FILTERS];
    i64 all_filters = groups * filters, blocks = PARTS(all_filters, FILTERS), across = PARTS(out_x, PIXELS);
    i64 lines = batch * out_y * across, known = -1;
    EACH_TASK(task, blocks * lines) {
        i64 top = task / lines * FILTERS, image = task % lines / (out_y * across), row = task / across % out_y;
        i64 left = task % across * PIXELS, count = MIN(all_filters - top, FILTERS);
        FOR_TEAMS(tap, 0, top == known ? 0 : window_y * window_x) FOR(c, 0, count) weights[tap][c] = WEIGHT(top + c, tap);
        known = top;
        FOR_TEAMS(j, 0, MIN(out_x - left, PIXELS)) {
            i64 column = left + j, first = FIRST_TAP(x, column), last = LAST_TAP(x, column), last_row = LAST_TAP(y, row);
            FOR(c, 0, count) totals[j][c] = NOTHING;
            for (i64 a = FIRST_TAP(y, row); a < last_row; a++)
                for (i64 b = first; b < last; b++) {
                    i64 from = INPUT_AT(image, 0, START_OF(y, row) + a * dilation_y, START_OF(x, column) + b * dilation_x);
                    FOR(c, 0, count)
                        totals[j][c] = WITH_TAP(totals[j][c], LOAD(x[from + (ONE_FILTER ? top + c : (top + c) / filters)]), weights[a * window_x + b][c]);
                }
            FOR(c, 0, count) y[OUTPUT_AT(image, top + c, row, column)] = STORED(RESULT(totals[j][c], row, column, BIAS(top + c)));
        }
    }
}
