/* Forward transforms of 2, 3, 4, 5, 7 and 8 points, in place, with the real parts in `a` and the
 * imaginary ones in `b`. Every index is constant once the loops are unrolled, so both are registers. */

#define SUM_AND_DIFFERENCE(i, j) \
    { Run re = a[i] - a[j], im = b[i] - b[j]; a[i] += a[j], b[i] += b[j], a[j] = re, b[j] = im; }
#define TIMES_MINUS_I(i) { Run re = b[i]; b[i] = -a[i], a[i] = re; }
#define SWAP(i, j) { Run re = a[i], im = b[i]; a[i] = a[j], b[i] = b[j], a[j] = re, b[j] = im; }
/* It leaves the two results in the middle swapped. */
#define FOUR_POINTS(i) \
    SUM_AND_DIFFERENCE(i, i + 2) SUM_AND_DIFFERENCE(i + 1, i + 3) TIMES_MINUS_I(i + 3) \
    SUM_AND_DIFFERENCE(i, i + 1) SUM_AND_DIFFERENCE(i + 2, i + 3)
#define EIGHTH_OF_A_TURN(i) \
    { Run re = a[i] + b[i]; b[i] = (b[i] - a[i]) * ROOT_OF_HALF, a[i] = re * ROOT_OF_HALF; }
#define ROOT_OF_HALF NUMBER(0.70710678118654752440)

#define BUTTERFLY_2 SUM_AND_DIFFERENCE(0, 1)
#define BUTTERFLY_4 FOUR_POINTS(0) SWAP(1, 2)
#define BUTTERFLY_8 \
    SUM_AND_DIFFERENCE(0, 4) SUM_AND_DIFFERENCE(1, 5) SUM_AND_DIFFERENCE(2, 6) SUM_AND_DIFFERENCE(3, 7) \
    EIGHTH_OF_A_TURN(5) TIMES_MINUS_I(6) EIGHTH_OF_A_TURN(7) TIMES_MINUS_I(7) \
    FOUR_POINTS(0) FOUR_POINTS(4) SWAP(1, 4) SWAP(3, 6)

/* The cosine and sine of j / n of a circle, for n of 3, 5 or 7, and j in 1..n. */
HELPER REAL cosine_of(int j, int n) {
    int k = MIN(j, n - j);
    if (n == 3) return NUMBER(-0.5);
    if (n == 5) return k == 1 ? NUMBER(0.30901699437494742410) : NUMBER(-0.80901699437494742410);
    return k == 1 ? NUMBER(0.62348980185873353053) : k == 2 ? NUMBER(-0.22252093395631440429) : NUMBER(-0.90096886790241912624);
}

HELPER REAL sine_of(int j, int n) {
    int k = MIN(j, n - j);
    REAL sign = k == j ? 1 : -1;
    if (n == 3) return sign * NUMBER(0.86602540378443864676);
    if (n == 5) return sign * (k == 1 ? NUMBER(0.95105651629515357212) : NUMBER(0.58778525229247312917));
    return sign * (k == 1 ? NUMBER(0.78183148246802980871) : k == 2 ? NUMBER(0.97492791218182360702) : NUMBER(0.43388373911755812048));
}

/* Points j and n - j share a cosine, and so do results k and n - k. */
#define ODD_BUTTERFLY(n) \
    Run c[n], d[n]; \
    UNROLL for (int j = 1; j <= n / 2; j++) SUM_AND_DIFFERENCE(j, n - j) \
    UNROLL for (int j = 0; j < n; j++) c[j] = a[j], d[j] = b[j]; \
    UNROLL for (int k = 1; k <= n / 2; k++) { \
        Run even_re = c[0], even_im = d[0], odd_re = ZERO, odd_im = ZERO; \
        UNROLL for (int j = 1; j <= n / 2; j++) { \
            REAL cosine = cosine_of(j * k % n, n), sine = sine_of(j * k % n, n); \
            even_re += cosine * c[j], even_im += cosine * d[j]; \
            odd_re += sine * d[n - j], odd_im -= sine * c[n - j]; \
        } \
        a[0] += c[k], b[0] += d[k]; \
        a[k] = even_re + odd_re, b[k] = even_im + odd_im; \
        a[n - k] = even_re - odd_re, b[n - k] = even_im - odd_im; \
    }
#define BUTTERFLY_3 ODD_BUTTERFLY(3)
#define BUTTERFLY_5 ODD_BUTTERFLY(5)
#define BUTTERFLY_7 ODD_BUTTERFLY(7)
