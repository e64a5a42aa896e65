/* One pass of Stockham's algorithm, whose radix `length` is up to MAX_POINTS.
 *
 * A line is the `length` points of one small transform. A group loads a tile of LINES neighbouring lines into
 * shared memory, a row for each point, transforms them there side by side, and stores them. An iteration of a
 * loop handles one Run of a row. */

#define RUNS (LINES / RUN)
/* The padding spreads a column over a GPU's shared-memory banks. */
#define PITCH (RUNS + (RUN == 1))

#define ROTATE(a, b, c, s) { Run re = a * c - b * s; b = a * s + b * c, a = re; }

/* A butterfly of decimation in frequency, on the runs `top + r * gap`. */
#define STAGE(radix) { \
    Run a[radix], b[radix]; \
    UNROLL for (int r = 0; r < radix; r++) a[r] = tile_re[top + r * gap], b[r] = tile_im[top + r * gap]; \
    { BUTTERFLY_##radix } \
    if (angle != 0) { \
        UNROLL for (int r = 1; r < radix; r++) ROTATE(a[r], b[r], root_re[r * angle], root_im[r * angle]) \
    } \
    UNROLL for (int r = 0; r < radix; r++) tile_re[top + r * gap] = a[r], tile_im[top + r * gap] = b[r]; \
}

/* The twiddle factors by which a pass multiplies its points: `length` rows of `done` real parts, and then the
 * imaginary ones. */
KERNEL void twiddles(REAL *table, i64 length, i64 done) {
    FOR_ALL(at, length * done) {
        i64 row = quotient(at, done);
        Complex w = root(row * (at - row * done), length * done);
        table[at] = w.re, table[length * done + at] = w.im;
    }
}

/* The arrays are [outer][n][inner], and the lengths of the earlier passes multiply to `done`. A line's
 * points are `across` apart in x, which is n / length * inner, and `done * inner` apart in y. Those
 * are equal in the last pass, so there x may be y.
 *
 * `radices` has the factors of `length`, a byte each. A `sign` of -1 conjugates what is loaded and
 * what is stored, which gives the inverse. */
KERNEL void pass(const REAL *x, const REAL *table, REAL *y, i64 lines, i64 across, i64 done, i64 inner,
                 i64 points, i64 radices, REAL sign, REAL scale) {
    SHARED Run tile_re[MAX_POINTS * PITCH], tile_im[MAX_POINTS * PITCH];
    SHARED REAL root_re[MAX_POINTS], root_im[MAX_POINTS];
    /* The row in which the stages leave each result. */
    SHARED int row_of[MAX_POINTS];
    /* Where each line starts in x, in a row of the table, and in y. */
    SHARED i64 from[LINES], column[LINES], to[LINES];
    u32 length = (u32)points;
    FOR(k, 0, length) {
        Complex w = root(k, length);
        u32 digits = (u32)k, span = length, row = 0;
        for (u32 left = (u32)radices; left != 0; left >>= 8) {
            span /= left & 255;
            row += digits % (left & 255) * span;
            digits /= left & 255;
        }
        root_re[k] = w.re, root_im[k] = w.im, row_of[k] = (int)row;
    }

    i64 apart = done * inner, share = ((lines + LINES - 1) / LINES + GROUPS_X - 1) / GROUPS_X * LINES;
    for (i64 first = GROUP_X * share; first < MIN(GROUP_X * share + share, lines); first += LINES) {
        i64 in_x = first - quotient(first, across) * across, in_y = first - quotient(first, apart) * apart;
        i64 first_column = quotient(in_y, inner), in_column = in_y - first_column * inner;
        int count = (int)MIN(lines - first, LINES);
        FOR(line, 0, LINES) {
            /* Lines past the end repeat the last one, and are not stored. */
            i64 own = MIN(line, count - 1), next = first_column + quotient(in_column + own, inner);
            from[line] = first + own + (first - in_x + quotient(in_x + own, across) * across) * (length - 1);
            to[line] = first + own + (first - in_y + quotient(in_y + own, apart) * apart) * (length - 1);
            column[line] = next - quotient(next, done) * done;
        }
        /* Whether a row of the tile is contiguous. */
        int is_run_in_x = RUN > 1 && in_x + LINES <= across, is_run_in_y = RUN > 1 && in_y + LINES <= apart;

        FOR(turn, 0, length * RUNS) {
            /* A GPU's neighbouring threads take neighbours in memory. */
            int is_down = RUN == 1 && across == 1;
            int row = is_down ? (u32)turn % length : (u32)turn / RUNS;
            int run = is_down ? (u32)turn / length : (u32)turn % RUNS, line = run * RUN;
            Run a = ZERO, b = ZERO;
            GLOBAL const REAL *source = x + 2 * row * across;
            if (is_run_in_x) {
                LOAD_PAIRS(source + 2 * from[line], a, b)
                PREFETCH(source + 2 * from[line], 2 * LINES * sizeof(REAL));
            } else {
                EACH_PART PART(a, l) = source[2 * from[line + l]], PART(b, l) = source[2 * from[line + l] + 1];
            }
            b *= sign;
            if (done > 1 && row > 0) {
                GLOBAL const REAL *cosines = table + row * done;
                GLOBAL const REAL *sines = cosines + length * done;
                Run c = ZERO, s = ZERO;
                if (is_run_in_y && inner == 1) {
                    c = LOAD_RUN(cosines + column[line]), s = LOAD_RUN(sines + column[line]);
                } else if (RUN > 1 && in_column + LINES <= inner) {
                    c += cosines[first_column], s += sines[first_column];
                } else {
                    EACH_PART PART(c, l) = cosines[column[line + l]], PART(s, l) = sines[column[line + l]];
                }
                ROTATE(a, b, c, s)
            }
            tile_re[row * PITCH + run] = a, tile_im[row * PITCH + run] = b;
        }

        u32 span = length, blocks = 1;
        for (u32 left = (u32)radices; left != 0; left >>= 8) {
            u32 radix = left & 255, step = span / radix;
            FOR(turn, 0, blocks * step * RUNS) {
                u32 butterfly = (u32)turn / RUNS, block = butterfly / step, place = butterfly - block * step;
                int top = (block * span + place) * PITCH + (u32)turn % RUNS, gap = step * PITCH, angle = place * blocks;
                if (radix == 8) STAGE(8)
                else if (radix == 4) STAGE(4)
                else if (radix == 2) STAGE(2)
                else if (radix == 3) STAGE(3)
                else if (radix == 5) STAGE(5)
                else STAGE(7)
            }
            span = step, blocks *= radix;
        }

        FOR(turn, 0, length * RUNS) {
            int is_down = RUN == 1 && apart == 1;
            int k = is_down ? (u32)turn % length : (u32)turn / RUNS;
            int run = is_down ? (u32)turn / length : (u32)turn % RUNS, line = run * RUN;
            Run a = tile_re[row_of[k] * PITCH + run] * scale, b = tile_im[row_of[k] * PITCH + run] * (sign * scale);
            GLOBAL REAL *target = y + 2 * k * apart;
            if (is_run_in_y) {
                STORE_PAIRS(target + 2 * to[line], a, b);
            } else {
                EACH_PART if (line + l < count) {
                    GLOBAL REAL *pair = target + 2 * to[line + l];
                    pair[0] = PART(a, l), pair[1] = PART(b, l);
                }
            }
        }
    }
}
