/* What every source of the portable provider starts with.
 *
 * REAL is f32 or f64, and a complex number is two of them. Roots of unity are computed on the device,
 * so a call depends on no table that an earlier call, or another stream, has written. */
#define STREAMEXEC_DIALECT 2

#if IS_DOUBLE
#define NUMBER(digits) digits
#else
#define NUMBER(digits) digits##f
#endif

typedef struct { REAL re, im; } Complex;

HELPER Complex complex_of(REAL re, REAL im) {
    Complex z;
    z.re = re, z.im = im;
    return z;
}

HELPER Complex times(Complex a, Complex b) {
    return complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

#define LOAD(p, at) complex_of((p)[2 * (at)], (p)[2 * (at) + 1])
#define STORE(p, at, real, imaginary) ((p)[2 * (at)] = (real), (p)[2 * (at) + 1] = (imaginary))

/* a / b, for numbers that are not negative. Most calls need no division, which is slow. */
HELPER i64 quotient(i64 a, i64 b) {
    return a < b ? 0 : b == 1 ? a : (i64)((u64)a / (u64)b);
}

/* exp(-2 pi i j / n), for j in 0..n. The angle is folded into the first eighth of a circle in integers, so
 * the error does not grow with n. Taylor's series is exact to the last bit there. */
HELPER Complex root(i64 j, i64 n) {
    i64 t = 8 * j;
    int is_below = t > 4 * n;
    t = is_below ? 8 * n - t : t;
    int is_left = t > 2 * n;
    t = is_left ? 4 * n - t : t;
    int is_steep = t > n;
    t = is_steep ? 2 * n - t : t;
    REAL x = (REAL)t / (REAL)n * NUMBER(0.78539816339744830962), square = x * x, s = 1, c = 1;
    UNROLL for (int k = IS_DOUBLE ? 18 : 10; k > 2; k -= 2) {
        s = 1 - square * (1 / (REAL)(k * (k + 1))) * s;
        c = 1 - square * (1 / (REAL)(k * (k - 1))) * c;
    }
    s = x - x * (square * (1 / (REAL)6) * s), c = 1 - square * NUMBER(0.5) * c;
    REAL cosine = is_steep ? s : c, sine = is_steep ? c : s;
    return complex_of(is_left ? -cosine : cosine, is_below ? sine : -sine);
}
