use super::*;

fn analyse(before: &str, body: &str) -> Analysis {
    let head = "KERNEL void k(float *x, float *y, const i32 *at, i64 n)";
    let text = format!("{before}\n{head} {{ {body} }}");
    let source = Source::portable(&text);
    Analysis::of(&source, &text, Version::of(&source).unwrap())
}

const HELPERS: &str = "
    typedef struct { float re, im; } pair;
    typedef float row[2];
    CONSTANT float table[] = {1, 2};
    HELPER float twice(float v) { v *= 2; return v; }
    HELPER float pick(float v, int j) { float t[2] = {v, 0}; return t[j]; }
    HELPER float pick_first(float v) { return pick(v, 0); }
    HELPER void add(float *to, float v) { *to += v; }
    HELPER float before(GLOBAL float *p) { return p[-1]; }
    #define ADD(to, ...) to##1 += (__VA_ARGS__)
    #define LEAVE return";

#[test]
fn a_loop_that_touches_only_its_own_scalars_and_elements_runs_in_lanes() {
    for body in [
        "FOR_ALL(i, n) y[i] += 2.5e-3f * twice(x[i]) + table[i & 1];",
        "FOR(i, 0, n) { float s = 0; for (int j = 0; j < 8; j++) s += x[j * n + i]; y[i] = s; }",
        "FOR_SUM(float, s1, i, 0, n) ADD(s, x[at[i]]); FOR(i, 0, n) x[i] /= s1;",
        "FOR_SUM(float, s, i, 0, n) { s = fmaf(x[i], before(y + i), s); if (x[i] > 0) s = 1 + s - y[i]; }",
        "FOR_MAX(float, m, i, 0, n) if (x[i] > m) m = x[i]; ONCE y[0] = m;",
        "float t[2] = {x[0], x[1]}; FOR(i, 0, n) y[at[i]] = t[i & 1];",
        "SHARED float s[8][8]; FOR(i, 0, 64) s[i / 8][i % 8] = x[i];",
        "GLOBAL float *to = y + GROUP_X * n; FOR(i, 0, n) { if (i == 3) continue; to[i] *= 2; }",
        "\n#if defined(__CUDA_ARCH__) && 1\n int a = 1;\n#elif 0\n ?\n#else\n int a = 2;\n#endif\n FOR(i, 0, n) y[i] = a;",
    ] {
        let found = analyse(HELPERS, body);
        assert!(
            !found.is_partial && found.dependent.is_empty() && found.hazards.is_empty(),
            "{body}"
        );
    }
}

#[test]
fn a_loop_that_is_right_for_any_group_may_still_need_order() {
    for body in [
        "float t[2]; FOR_ALL(i, n) { t[at[i]] = x[i]; t[1 - at[i]] = 0; y[i] = t[0] + t[1]; }",
        "FOR_ALL(i, n) { float t[2]; t[at[i]] = x[i]; y[i] = t[at[i]]; }",
        "FOR_ALL(i, n) { row t; t[at[i]] = x[i]; y[i] = t[at[i]]; }",
        "pair p; FOR_ALL(i, n) { p.re = x[i]; p.im = 1; y[i] = p.re * p.im; }",
        "float t[2], *p = t; FOR_ALL(i, n) { p[0] = x[i]; y[i] = p[0]; }",
        "FOR_ALL(i, n) y[i] = pick_first(x[i]);",
        "FOR_ALL(i, n) { float s = 0; add(&s, x[i]); y[i] = s; }",
        "float t; FOR_ALL(i, n) { if (x[i] > 0) t = 1; else t = x[i]; t *= 2; y[i] = t; }",
        "float t[64]; FOR(i, 0, 64) t[i] = x[i]; FOR(i, 0, 64) y[i] = t[i];",
        "i64 last = -1; float w = 0; FOR(i, 0, n) { if (i / 8 != last) w = x[i / 8]; last = i / 8; y[i] = w; }",
        "float s = 0; FOR(i, 0, n) s += x[i]; FOR_SUM(float, all, j, 0, 1024) { all += s; s = 0; } ONCE y[0] = all;",
        "int bad = 0; FOR(i, 0, n) if (x[i] < 0) bad = 1; if (bad) y[0] = 1;",
        "FOR(i, 0, n) if (i % 2) x[i] += x[i - 1];",
        "FOR(i, 0, n) { if (i != 3) continue; y[0] += 1; }",
        "FOR(i, 0, n) y[at[i]] += 1;",
        "FOR(i, 1, n) y[i] = 0 ? y[i - 1] : n > 999 ? y[i + 1] : x[i];",
        "FOR(i, 0, n) y[i] = 7, y[i + 1] = 7;",
        "float t = 0; FOR(i, 0, n) { t += x[i]; t += x[i + 1]; y[i] = t; t = 0; }",
        "FOR_SUM(float, s, i, 0, n) if (i == 3) s = x[i];",
        "FOR_MAX(float, m, i, 0, n) if (at[i]) m = x[i];",
        "FOR_MAX(u32, any, i, 0, n) any |= x[i] > 0;",
        "FOR(i, 0, n) add(y + at[i], x[i]);",
        "FOR(i, 1, n) y[i] = before(y + i);",
        "FOR(i, 0, n) { GLOBAL float *p = n > 4 ? y : x; p[i + 1] = y[i] + 1; }",
        "FOR(i, 0, n) { if (0) y[0] += x[i]; else y[i] = x[i]; }",
        "FOR(i, 0, n) { i64 p = -1; for (int j = 0; j < 4; j++) { if (p >= 0) y[p] += x[i]; p = i * 4 + j; } }",
        "float v; FOR(i, 0, n) v = x[i], y[i] = v; do v = 2; while (0); FOR(i, 0, n) y[i] *= v;",
        "float w[2]; FOR(i, 0, n) w[at[i]] = 1; for (int j = 0; j < 2; j++) w[j] = x[j]; FOR(i, 0, n) y[i] = w[0];",
        "float c = 0; FOR_SUM(float, s, i, 0, n) { float v = x[i] - c, t = v + s; c = (t - s) - v; s = t; }",
        "for (int s = 32; s > 0; s /= 2) FOR(i, 0, s) x[i] += x[i + s];",
        "float p = x[0]; FOR(j, 1, n) x[j] /= p + x[n];",
    ] {
        let found = analyse(HELPERS, body);
        assert!(!found.is_partial && !found.dependent.is_empty(), "{body}");
        assert!(found.hazards.is_empty(), "{body}: {}", found.hazards[0].message);
    }
}

#[test]
fn one_thread_may_keep_a_value_for_itself() {
    for body in [
        "float m; ONCE m = x[1]; float z = 2 * m; ONCE y[0] = z;",
        "float old = x[0]; ONCE x[0] = old + 1;",
        "float p = x[0]; BARRIER(); FOR(i, 0, n) x[i] /= p;",
        "float t = 0; if (n > 4) ONCE { t = x[0]; y[0] = t; } else FOR(i, 0, n) y[i] = t;",
        "float t; ONCE { t = x[0]; y[0] = t; } t = 3; FOR(i, 0, n) y[i] = t;",
        "float s = 0; if (n < 4) { ONCE { s += x[0]; y[0] = s; } return; } FOR(i, 0, n) y[i] = s;",
        "FOR(i, 0, 1) y[0] += 1; y[1] = 2;",
        "\n#ifdef __x86_64__\n y[0] += 1;\n#else\n ONCE y[0] += 1;\n#endif\n",
    ] {
        let found = analyse(HELPERS, body);
        assert!(!found.is_partial, "{body}");
        assert!(found.hazards.is_empty(), "{body}: {}", found.hazards[0].message);
    }
}

#[test]
fn what_is_wrong_for_several_threads_is_a_hazard() {
    for (body, message) in [
        (
            "float c1 = 0; FOR_SUM(float, s, i, 0, n) { s += x[i]; ADD(c, 1); } ONCE y[0] = c1;",
            "own `c1`",
        ),
        (
            "float q = 0; FOR(i, 0, n) q += x[i]; float r = 1 / q; FOR(i, 0, n) y[i] = r * x[i];",
            "own `q`",
        ),
        (
            "i64 a = 0; FOR_MAX(float, m, i, 0, n) if (x[i] > m) m = x[i], a = i; y[0] = a;",
            "own `a`",
        ),
        ("float t[64]; FOR(i, 0, 64) t[i] = x[i]; FOR(i, 0, 64) y[i] = t[63 - i];", "own `t`"),
        (
            "int any = 0; if (n) FOR(i, 0, n) if (x[i]) any = 1; if (any) FOR(i, 0, n) y[i] = 0;",
            "own `any`",
        ),
        ("float m; ONCE m = x[1]; FOR(i, 0, n) y[i] = m;", "ONCE sets it"),
        ("int k = 0; FOR(i, 0, n) if (x[i] > 0) y[k++] = x[i];", "`k` passes"),
        ("float p = 0; FOR(i, 0, n) { y[i] = x[i] - p; p = x[i]; }", "`p` passes"),
        ("FOR_SUM(float, s, i, 0, n) { s += x[i]; y[i] = s; }", "`s` passes"),
        ("float w = 1; FOR_SUM(float, s, i, 0, n) { s += w * x[i]; w *= 2; }", "`w` passes"),
        ("FOR_SUM(float, s, i, 0, n) s *= x[i];", "nothing but add"),
        ("FOR_SUM(float, s, i, 0, n) s = s * 0.5f + x[i];", "nothing but add"),
        ("FOR_SUM(float, s, i, 0, n) if (s < 100) s += x[i];", "nothing but add"),
        ("float c = 0; FOR(i, 0, n) c += 1; FOR_SUM(float, v, i, 0, n) v += x[i] / c;", "own `c`"),
        ("float c = 0; FOR(i, 0, n) c++; FOR(i, 0, n) if (c > 100) y[i] = 1;", "own `c`"),
        ("float c = 0; FOR(i, 0, n) c = c + 1; FOR(i, 0, 1) ATOMIC_ADD_F32(y, c);", "own `c`"),
        (
            "float m = 0; FOR(i, 0, n) m = MAX(m, x[i]); FOR(i, 0, n) y[i] = m > 1 ? 1 : 0;",
            "own `m`",
        ),
        ("FOR(i, 1, n) x[i] += x[i - 1];", "neighbour"),
        (
            "GLOBAL float *r = x + GROUP_X * n; FOR(i, 1, n) { i64 j = i - 1; r[j] = r[i]; }",
            "neighbour",
        ),
        ("FOR(i, 0, n) y[0] += x[i];", "same element"),
        ("FOR(i, 0, n) for (int j = 0; j < 4; j++) y[j] += x[4 * i + j];", "same element"),
        ("SHARED float top; FOR(i, 0, n) top = MAX(top, x[i]);", "same element"),
        ("x[0] += 1;", "put ONCE"),
        ("SHARED u32 c[1]; c[0] = 0; FOR(i, 0, n) ATOMIC_ADD(c, 1);", "undo the update"),
        ("FOR(i, 0, n) if (i > 0) x[i] += x[i - 1];", "neighbour"),
        ("FOR(i, 0, n) y[i] = x[i] + (i ? y[i - 1] : 0);", "neighbour"),
        ("FOR(i, 0, n) *y++ = x[i];", "`y` passes"),
        ("FOR_SUM(float, s, i, 0, n) s = MAX(s, x[i]);", "nothing but add"),
        ("FOR_MAX(float, m, i, 0, n) m += x[i];", "keep the larger"),
        ("*x = x[0] + y[0];", "put ONCE"),
        ("float p = x[0]; FOR(i, 0, n) x[i] /= p;", "BARRIER()"),
        ("FOR(i, 0, n) if (x[i] < 0) LEAVE;", "found `return`"),
    ] {
        let found = analyse(HELPERS, body).hazards;
        assert!(found.first().is_some_and(|it| it.message.contains(message)), "{body}");
    }
}

#[test]
fn source_that_is_not_understood_runs_in_order() {
    let doubling = (0..40).map(|n| format!("#define A{} A{n} A{n}\n", n + 1)).collect::<String>();
    for (before, body) in [
        ("#include <math.h>", "x[0] += 1;".to_owned()),
        ("", "x[0] = ({ 1; });".into()),
        (&doubling, "A40".into()),
        ("", format!("x[0] = {}1;", "(".repeat(100_000))),
        ("", format!("x[0] = 1{};", "+1".repeat(100_000))),
        ("#define F(a) a", format!("{}1{};", "F(".repeat(50_000), ")".repeat(50_000))),
        ("", "{".repeat(100_000)),
        (
            "",
            (0..60)
                .fold("x[0]".into(), |inner: String, _| format!("({inner}{})", "+1".repeat(100)))
                + ";",
        ),
    ] {
        let found = analyse(before, &body);
        assert!(found.needs_all_in_order() && found.hazards.is_empty(), "{before}");
    }
}

#[test]
fn deep_source_is_analysed_alike_and_needs_little_of_the_callers_stack() {
    let is_understood = |depth: usize| {
        let body = format!("ONCE x[0] = {}1{};", "(".repeat(depth), ")".repeat(depth));
        !analyse("", &body).needs_all_in_order()
    };
    let thread = std::thread::Builder::new().stack_size(1 << 20);
    let understood = thread.spawn(move || [1, 70, 1000].map(is_understood));
    assert_eq!(understood.unwrap().join().unwrap(), [true, true, false]);
}

const SECOND: &str = "#define STREAMEXEC_DIALECT 2
    typedef f32x8 floats;
    HELPER floats twice(floats v, float by) { return v * by; }
    HELPER void store(float *to) { *to = 1; }";

#[test]
fn version_2_is_followed_and_its_safe_loops_run_in_lanes() {
    for body in [
        "FOR_TEAMS(r, 0, n) { GLOBAL float *p = y; p += r * 8; FOR(i, 0, 8) p[i] += x[i]; }",
        "SHARED float s[8][4]; FOR_TEAMS(r, 0, 8) { FOR(i, 0, 4) s[r][i] = x[i]; ONCE y[r] = s[r][3]; }",
        "FOR_TEAMS(r, 1, n) if (r % 2) ONCE y[r] += y[r - 1];",
        "FOR_TEAMS(r, 0, n) { FOR(i, 0, 8) y[r * 8 + i] = 1; FOR(i, 8, 16) x[r * 8 + i] = y[r * 8 + i - 8]; }",
        "float m = y[0]; BARRIER(); FOR_TEAMS(r, 0, 9) ONCE y[r] = m + 1;",
        "FOR_MAX(u64, key, i, 0, n) { u64 own = MAX(key, argmax_key(x[i], i)); key = own; }",
        "FOR_LANES_SUM(s, i, 0, n) s += to_f32x8((i32x8)(LANE << 31 >> (u32)i) * at[i]) * (x[0] * i) / 2 + .5f * (1 << 3);",
        "FOR_TEAMS(r, GROUP_X, GROUP_X + 1) FOR(i, 0, 4) y[i] += x[i];",
        "FOR_LANES_SUM(s, i, 0, n) { i32x8 v = (i32x8)((LANE & 0xffu) << 1 >> 2); s += to_f32x8(-v + v * 3 >> 1); }",
        "FOR_TEAMS(r, 0, n) { if (r != 3) continue; ONCE y[0] += 1; }",
        "FOR_TEAMS(r, 0, n) { FOR(i, r * 4, r * 4 + 4) y[i] *= 2; ONCE x[0] = 1; }",
        "FOR_REDUCE2(SUM, float, s, MAX, float, m, i, 0, n) { s += x[i]; m = MAX(m, x[i]); } ONCE y[0] = s / m;",
        "FOR_LANES_SUMS(s, 2, i, 0, n) { floats v[2]; UNROLL for (int r = 0; r < 2; r++) v[r] = twice(load8_f32(x), 2), s[r] -= v[r]; } ONCE y[0] = s[1];",
        "TILE_F32(c, 16, 16); TILE_DOT(c, i, j, p, n, x[i + p], x[j]); FOR_TILE(c, i, j) y[i * n + j] += TILE_AT(c) *= 2;",
    ] {
        let found = analyse(SECOND, body);
        assert!(
            !found.is_partial && found.dependent.is_empty() && found.hazards.is_empty(),
            "{body}"
        );
    }
}

#[test]
fn what_would_differ_among_backends_in_version_2_is_named() {
    let in_lanes = [
        ("s += (f32x8)load8_words(at);", "only casts"),
        ("s += to_f32x8(LANE);", "must be an i32x8, but is a u32x8"),
        ("s += to_f32x8((i32x8)(LANE < 4));", "no operator <"),
        ("s += load8_f32(x) * LANE;", "must have one type"),
        ("s += x[i];", "must be an f32x8, but is a scalar"),
        ("s += load8_f32(x + (i32)LANE);", "only casts"),
        ("s += load8_f32(x) * x[LANE];", "an index must be a scalar"),
        ("f32x8 v = load8_f32(x); s += v * v[0];", "no subscript"),
        ("f32x8 v = {1}; s += v;", "the value of `v`"),
        ("float v = load8_f32(x);", "must be a scalar"),
        ("s += *(GLOBAL const floats *)x;", "nothing points to one"),
        ("s += twice(s, 2);", "can only add"),
        ("s *= 2;", "can only add"),
        ("if (LANE) continue;", "a condition"),
        ("n = 1;", "writes only its sums"),
        ("s += to_f32x8(((i32x8)LANE | 0x80000000) >> 1);", "changed the type"),
        ("i32x8 v = (i32x8)LANE; s += to_f32x8((v & 0xffu) << 24 >> 24);", "changed the type"),
        ("i32x8 v = (i32x8)LANE; s += to_f32x8((n ? v - at[0] : v) >> 4);", "changed the type"),
        ("s += to_f32x8((i32x8)(LANE * 2654435761 >> 20));", "changed the type"),
        ("s += to_f32x8((i32x8)LANE * 0.5f);", "must be an i32 or a u32"),
        ("s += to_f32x8((i32x8)(LANE + i * 8));", "must be an i32 or a u32"),
        ("s += 0.1 * load8_f32(x);", "must be a float"),
        ("f32x8 v = load8_f32(x); v *= at[i];", "must be a float"),
        ("u32x8 v = LANE << 32;", "0 to 31"),
        ("u32x8 v = LANE; v++;", "no ++"),
        ("store(y);", "writes only its sums"),
        ("GLOBAL float *p = x; s += load8_f32(p++);", "several times"),
    ];
    let others = [
        ("float m = y[0]; FOR_TEAMS(r, 0, 9) ONCE y[r] = m + 1;", "BARRIER()"),
        ("FOR_TEAMS(r, 1, n) ONCE y[r] = y[r - 1] + 1;", "its neighbour"),
        ("FOR_TEAMS(r, 1, n) FOR(i, 0, 8) y[r * 8 + i] += y[(r + 1) * 8 + i];", "its neighbour"),
        (
            "FOR_REDUCE2(MAX, float, a, MAX, i64, b, i, 0, n) if (x[i] > a) a = x[i], b = i;",
            "use argmax_key",
        ),
        ("FOR_MAX(i64, key, i, 0, n) key = MAX(key, argmax_key(x[i], i));", "only a u64"),
        ("FOR_MAX(float, a, i, 0, n) a = x[i];", "keep the larger"),
        ("FOR_SUM(float, a, i, 0, n) a = x[i];", "nothing but add"),
        ("UNROLL FOR(i, 0, 4) y[i] = 0;", "plain loop"),
        ("const int side = 16; TILE_F32(c, side, 16);", "not variables"),
        ("f32x8 v;", "declared in a loop of lanes"),
        (
            "SHARED float s[4]; FOR_TEAMS(r, 0, n) { FOR(i, 0, 4) s[i] = x[r + i]; ONCE y[r] = s[3]; }",
            "same elements of `s`",
        ),
        ("FOR_TEAMS(r, 0, n) { SHARED float t[4]; }", "outermost block"),
        ("for (;;) { TILE_F32(c, 16, 16); }", "outermost block"),
        (
            "SHARED float s[64]; FOR_TEAMS(r, 0, 8) { if (r >= n) continue; FOR(i, 0, r + 1) s[i] = 1; ONCE y[r] = s[0]; }",
            "same elements",
        ),
        (
            "SHARED float s[4]; FOR_TEAMS(r, 0, 8) if (r < n) { for (int q = 0;; q++) if (q == r) break; ONCE s[0] += 1; }",
            "same elements",
        ),
        (
            "float t[64]; FOR(i, 0, 64) t[i] = x[i]; FOR_TEAMS(r, 0, 4) FOR(i, 0, 64) y[r * 64 + i] = t[i];",
            "own `t`",
        ),
        (
            "float t[64]; FOR(i, 0, 64) t[i] = x[i]; TILE_F32(c, 16, 16); TILE_DOT(c, i, j, p, 64, t[p], 1);",
            "own `t`",
        ),
        ("float all = 0; FOR_TEAMS(r, 0, n) store(&all);", "its own `all`"),
        ("FOR_TEAMS(r, 0, n) x += 4;", "its own `x`"),
        ("FOR_TEAMS(r, 0, n) y[r] += 1;", "put ONCE"),
        ("FOR_REDUCE2(SUM, float, a, MAX, float, b, i, 0, n) a += 1, b += 1;", "keep the larger"),
        ("TILE_F32(c, 16, 16); TILE_DOT(c, i, j, p, 4, x[n++], 1);", "cannot write"),
        ("TILE_F32(c, 16, 16); FOR_TILE(c, i, j) y[i] += TILE_AT(c);", "same element"),
        (
            "TILE_F32(c, 16, 16); float t = 0; FOR_TILE(c, i, j) t += TILE_AT(c); ONCE y[0] = t;",
            "own `t`",
        ),
    ];
    let in_lanes =
        in_lanes.map(|(body, words)| (format!("FOR_LANES_SUM(s, i, 0, n) {{ {body} }}"), words));
    for (body, words) in
        in_lanes.into_iter().chain(others.map(|(body, words)| (body.into(), words)))
    {
        let found = analyse(SECOND, &body).hazards.into_iter().next().map(|hazard| hazard.message);
        assert!(found.as_ref().is_some_and(|message| message.contains(words)), "{body}: {found:?}");
    }
}
