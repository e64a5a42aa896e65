/* What turns a complex transform of rows into a real one.
 *
 * A real row of even length 2 h is transformed as h complex numbers. A row of odd length is
 * transformed whole, with imaginary parts of 0. */

/* From the transforms of h pairs to the h + 1 numbers of the spectra. An iteration handles k and h - k. */
KERNEL void unpack(const REAL *x, REAL *y, i64 rows, i64 h) {
    FOR_ALL(at, rows * (h / 2 + 1)) {
        i64 row = quotient(at, h / 2 + 1), k = at - row * (h / 2 + 1);
        Complex p = LOAD(x, row * h + k), q = LOAD(x, row * h + (k == 0 ? 0 : h - k));
        Complex even = complex_of((p.re + q.re) / 2, (p.im - q.im) / 2);
        Complex odd = times(complex_of((p.im + q.im) / 2, (q.re - p.re) / 2), root(k, 2 * h));
        STORE(y, row * (h + 1) + k, even.re + odd.re, even.im + odd.im);
        if (2 * k != h) STORE(y, row * (h + 1) + h - k, even.re - odd.re, odd.im - even.im);
    }
}

/* The reverse, times 2, which an inverse of half the length needs. */
KERNEL void pack(const REAL *x, REAL *y, i64 rows, i64 h) {
    FOR_ALL(at, rows * (h / 2 + 1)) {
        i64 row = quotient(at, h / 2 + 1), k = at - row * (h / 2 + 1);
        Complex p = LOAD(x, row * (h + 1) + k), q = LOAD(x, row * (h + 1) + h - k), w = root(k, 2 * h);
        if (k == 0) p.im = 0, q.im = 0;
        Complex even = complex_of(p.re + q.re, p.im - q.im);
        Complex odd = times(complex_of(p.re - q.re, p.im + q.im), complex_of(w.re, -w.im));
        STORE(y, row * h + k, even.re - odd.im, even.im + odd.re);
        if (k != 0 && 2 * k != h) STORE(y, row * h + h - k, even.re + odd.im, odd.re - even.im);
    }
}

KERNEL void to_complex(const REAL *x, REAL *y, i64 rows, i64 n) {
    FOR_ALL(at, rows * n) STORE(y, at, x[at], 0);
}

KERNEL void real_parts(const REAL *x, REAL *y, i64 rows, i64 n) {
    FOR_ALL(at, rows * n) y[at] = x[2 * at];
}

/* Keeps the first n / 2 + 1 numbers of each row of odd length. */
KERNEL void crop(const REAL *x, REAL *y, i64 rows, i64 n) {
    FOR_ALL(at, rows * (n / 2 + 1)) {
        i64 row = quotient(at, n / 2 + 1), k = at - row * (n / 2 + 1);
        Complex z = LOAD(x, row * n + k);
        STORE(y, at, z.re, k == 0 ? 0 : z.im);
    }
}

/* The reverse: number n - k is the conjugate of number k. */
KERNEL void mirror(const REAL *x, REAL *y, i64 rows, i64 n) {
    FOR_ALL(at, rows * n) {
        i64 row = quotient(at, n), k = at - row * n;
        Complex z = LOAD(x, row * (n / 2 + 1) + MIN(k, n - k));
        STORE(y, at, z.re, k == 0 ? 0 : 2 * k < n ? z.im : -z.im);
    }
}
