//! Seeded random kernels, whose results are exact. Every compiler has to give those of `-O0`.
//!
//! A kernel is a few random loops, each of which fills one row of `out`. The generator keeps a bound
//! on every value, so nothing overflows and no float is rounded.

use std::env;

use fastrand::Rng;
use streamexec::{Executor, Format, Grid, Result, Source};

const KERNELS: u64 = 10;
const LOOPS: usize = 8;
const GROUPS: usize = 2;
/// No multiple of a vector's or a group's size.
const LEN: usize = 333;

/// The first seed of version 2.
const SECOND: u64 = 1 << 32;

const NARROW: [(&str, u32); 4] = [("u8", 8), ("i8", 8), ("u16", 16), ("i16", 16)];

const HELPERS: &str = "
    CONSTANT i16 table[4] = {-300, 7, 0, 32767};
    typedef struct { i16 part[2]; } pair;
    HELPER i32 pick(i32 v, i32 j) { i32 t[2]; t[j & 1] = v; t[~j & 1] = j; return t[v & 1]; }
    HELPER void put(i16 *t, i32 j, i32 v) { t[j & 3] = (i16)v; }
    #define EACH(i) FOR(i, 0, n)\n";

/// An expression that fits an `int`, and the number of bits in its size.
#[derive(Clone)]
struct Int(String, u32);

struct Generator {
    rng: Rng,
    /// The indices in scope, which are below `n`.
    indices: Vec<&'static str>,
    /// What can be read besides the inputs.
    values: Vec<Int>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())].clone()
    }

    fn load(&mut self) -> Int {
        let ((kind, bits), i) = (self.pick(&NARROW), self.pick(&self.indices.clone()));
        let index = match self.rng.u8(..6) {
            0 => format!("n - 1 - {i}"),
            1 => format!("at[{i}]"),
            _ => i.to_owned(),
        };
        let load = Int(format!("of_{kind}[{index}]"), bits);
        if self.rng.bool() { self.narrow(load, bits) } else { load }
    }

    /// Casts to a type of at most so many bits.
    fn narrow(&mut self, Int(text, _): Int, most: u32) -> Int {
        let (kind, bits) = self.pick(&NARROW[..if most < 16 { 2 } else { 4 }]);
        Int(format!("({kind})({text})"), bits)
    }

    fn within(&mut self, depth: u32, most: u32) -> Int {
        let value = self.int(depth);
        if value.1 > most { self.narrow(value, most) } else { value }
    }

    fn int(&mut self, depth: u32) -> Int {
        let Some(depth) = depth.checked_sub(1) else {
            return match self.rng.u8(..6) {
                0 => Int(format!("({})", self.rng.i8(..)), 8),
                1..3 if !self.values.is_empty() => self.pick(&self.values.clone()),
                _ => self.load(),
            };
        };
        let (Int(a, a_bits), Int(b, b_bits)) = (self.within(depth, 20), self.within(depth, 10));
        let bits = a_bits.max(b_bits) + 1;
        match self.rng.u8(..13) {
            0..3 => Int(format!("({a} * {b})"), a_bits + b_bits),
            3..5 => Int(format!("({a} {} {b})", self.pick(&["+", "-", "&", "|", "^"])), bits),
            5 => Int(format!("{}({a}, {b})", self.pick(&["MIN", "MAX"])), bits),
            6 => {
                Int(format!("({a} {} {})", self.pick(&[">>", "/", "%"]), self.rng.u8(1..12)), bits)
            }
            7 => Int(format!("({a} < {b} ? {} : {b})", self.load().0), bits.max(16)),
            8 => self.narrow(Int(format!("(u32)({a}) * 2654435761u >> (({b}) & 15)"), 32), 16),
            9 => self
                .narrow(Int(format!("(u64)({a}) * 0x9e3779b97f4a7c15ULL >> 40 ^ ({b})"), 64), 16),
            10 => Int(format!("(i32)floorf((float)({a}) * 0.5f + {b})"), bits),
            11 if self.rng.bool() => Int(format!("pick({a}, {b})"), bits),
            _ => Int(format!("(table[({a}) & 3] - {b})"), 17),
        }
    }

    fn small(&mut self) -> String {
        let depth = self.rng.u32(..3);
        self.within(depth, 16).0
    }

    /// The product of two loads, of which compilers make dot products.
    fn term(&mut self) -> String {
        match self.rng.bool() {
            true => format!("{} * {}", self.within(0, 8).0, self.within(0, 8).0),
            false => self.small(),
        }
    }

    /// A loop whose turns use memory of the member's own.
    fn with_private_array(&mut self, row: usize) -> String {
        let (name, [j, a, b, k]) = (format!("t{row}"), [(); 4].map(|()| self.small()));
        let (declared, t, len) = match self.rng.u8(..3) {
            0 => (format!("pair {name};"), format!("{name}.part"), 2),
            _ => (format!("i16 {name}[4];"), name, 4),
        };
        let set = match len == 4 && self.rng.bool() {
            true => format!("put({t}, j, {b});"),
            false => format!("{t}[j & {}] = (i16)({b});", len - 1),
        };
        let (above, inside) = if self.rng.bool() { (&*declared, "") } else { ("", &*declared) };
        format!(
            "{above} EACH(i) {{ {inside} i32 j = {j}; for (int s = 0; s < {len}; s++) {t}[s] = (i16)({a} + s); \
             {set} OUT({row}) = {t}[({k}) & {}] + {t}[0]; }}",
            len - 1
        )
    }

    fn reduction(&mut self, row: usize) -> String {
        let kinds =
            ["i32", "i32", "u32", "i64", "u64", "float", "double", "u8", "i8", "i16", "u16"];
        let (kind, r, begin) = (self.pick(&kinds), format!("r{row}"), self.rng.u8(..3));
        let turns = match (self.rng.u8(..4), kind) {
            (0, _) => format!(
                "FOR_MAX({kind}, {r}, i, {begin}, n) {r} = MAX({r}, ({kind})({}));",
                self.small()
            ),
            (1, _) => format!(
                "FOR_MAX({kind}, {r}, i, {begin}, n) {{ {kind} v = {}; if (v > {r}) {r} = v; }}",
                self.small()
            ),
            (_, "float") => {
                format!("FOR_SUM({kind}, {r}, i, {begin}, n) {r} += {};", self.within(1, 12).0)
            }
            (2, _) => format!("FOR_SUM({kind}, {r}, i, {begin}, n) {r} += {};", self.term()),
            _ => format!(
                "FOR_SUM({kind}, {r}, i, {begin}, n) if (({}) & 1) {r} -= {};",
                self.small(),
                self.term()
            ),
        };
        self.values.push(Int(format!("(i8)(i64){r}"), 8));
        format!("{turns} EACH(i) OUT({row}) = (i64){r};")
    }

    fn words(&mut self, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            let (from, start) =
                (self.pick(&["of_u8", "of_i8", "of_u16", "of_i16", "at"]), self.rng.u8(..9));
            return match self.rng.u8(..5) {
                0 => self.pick(&["LANE", "splat_u32(i * 0x81018101u)"]).into(),
                1..3 => format!("load8_words({from} + i + {start})"),
                _ => format!("load4x2_words({from} + i + {start}, {})", self.rng.u8(..20)),
            };
        };
        let [a, b, c] = [(); 3].map(|()| self.words(depth));
        match self.rng.u8(..7) {
            0 => format!("(u32x8)dot_i8({a}, {b})"),
            1 => format!("(u32x8)dot_u4({a}, {b}, {c})"),
            2 => format!("({a} {} ({b} & 31))", self.pick(&["<<", ">>"])),
            3 => format!("(u32x8)((i32x8)({a}) >> {})", self.rng.u8(..32)),
            4 => format!("(~{a} * (u32)({}))", self.small()),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "&", "|", "^"])),
        }
    }

    /// Declares `i64 r{row}`, from a construct that a team can run too.
    fn second_reduction(&mut self, row: usize) -> String {
        let (begin, end) = (self.rng.u8(..3), self.rng.u8(..99));
        let mut term = || format!("to_f32x8((i32x8)({} * 2654435761u) >> 22)", self.words(2));
        let ([a, b], [c, d]) = ([term(), term()], [self.small(), self.small()]);
        let (turns, result) = match self.rng.u8(..4) {
            0 => (format!("FOR_LANES_SUM(a, i, {begin}, {end}) a += {a};"), "(i64)a"),
            1 => (
                format!(
                    "FOR_LANES_SUMS(a, 3, i, {begin}, {end}) {{ f32x8 v = {a}; PREFETCH(of_u8, {d}); a[i & 1] += v; if (({c}) & 1) a[2] -= v + {b}; }}"
                ),
                "(i64)a[0] + 3 * (i64)a[1] + 5 * (i64)a[2]",
            ),
            2 => (
                format!(
                    "FOR_REDUCE2(MAX, i32, a, SUM, i64, b, i, {begin}, n) {{ a = MAX(a, {c}); b += {d}; }}"
                ),
                "a + b",
            ),
            _ => (
                format!("FOR_MAX(u64, a, i, {begin}, n) a = MAX(a, argmax_key(({c}) / 64, i));"),
                "argmax_index(a)",
            ),
        };
        format!("i64 r{row}; {{ {turns} r{row} = {result}; }}")
    }

    fn tile(&mut self, row: usize) -> String {
        let [rows, columns] = self.pick(&[[16, 16], [16, 32], [32, 16], [48, 16]]);
        let (order, depth) = (self.pick(&["", "_NT", "_TN", "_TT"]), self.rng.u8(..80));
        let indices = std::mem::take(&mut self.indices);
        let [a, b] = [["i", "p", "(i + p)"], ["j", "p", "(j + 3 * p)"]].map(|own| {
            self.indices = own.into();
            self.within(1, 8).0
        });
        self.indices = indices;
        format!(
            "TILE_F32(c{row}, {rows}, {columns}); TILE_DOT{order}(c{row}, i, j, p, {depth}, {a}, {b}); \
             FOR_TILE(c{row}, down, along) {{ i64 i = down * {columns} + along; if (i % 3 == 0) {{ i /= 3; OUT({row}) = TILE_AT(c{row}); }} }}"
        )
    }

    /// One of version 2's, in which those of version 1 may stand.
    fn second_loop(&mut self, row: usize) -> String {
        match self.rng.u8(..7) {
            0 => self.any_loop(row),
            1 => self.tile(row),
            2 => format!("{} EACH(i) OUT({row}) = r{row};", self.second_reduction(row)),
            kind => {
                let (teams, values) = (self.rng.u8(1..12), self.values.clone());
                self.values.push(Int("(i32)team".into(), 4));
                let body = match kind {
                    3 => self.reduction(row),
                    4 => self.with_private_array(row),
                    _ => format!("{} EACH(i) OUT({row}) = r{row};", self.second_reduction(row)),
                };
                self.values = values;
                // Each team has its own part of the row.
                let own = format!("FOR(i, team * n / {teams}, (team + 1) * n / {teams})");
                format!("FOR_TEAMS(team, 0, {teams}) {{ {} }}", body.replace("EACH(i)", &own))
            }
        }
    }

    fn any_loop(&mut self, row: usize) -> String {
        match self.rng.u8(..10) {
            0 => format!("FOR(i, 0, n) OUT({row}) = {};", self.int(3).0),
            1..3 => self.with_private_array(row),
            3..6 => self.reduction(row),
            6 => {
                let indices = std::mem::replace(&mut self.indices, vec!["j"]);
                let (term, len) = (self.term(), self.pick(&[16, 32, 64, 100]));
                self.indices = indices;
                format!(
                    "FOR(i, 0, 3) {{ i32 s = 0; for (i64 j = i; j < i + {len}; j++) s += {term}; OUT({row}) = s; }}"
                )
            }
            7 => format!(
                "i32 v{row}; EACH(i) {{ v{row} = {}; if (v{row} & 1) v{row} += {}; OUT({row}) = v{row}; }}",
                self.small(),
                self.small()
            ),
            8 => format!(
                "SHARED i32 s{row}[{LEN}]; EACH(i) s{row}[i] = {}; EACH(i) OUT({row}) = s{row}[at[i]];",
                self.int(2).0
            ),
            _ => format!(
                "SHARED i32 s{row}[8]; FOR(i, 0, 8) s{row}[i] = 0; EACH(i) ATOMIC_{}(&s{row}[({}) & 7], {}); \
                 FOR(i, 0, 8) OUT({row}) = s{row}[i];",
                self.pick(&["ADD", "MAX", "XOR"]),
                self.small(),
                self.small()
            ),
        }
    }
}

fn kernel(seed: u64) -> String {
    let group = Int("(i32)GROUP_X".into(), 2);
    let mut generator =
        Generator { rng: Rng::with_seed(seed), indices: vec!["i"], values: vec![group] };
    let loops = Vec::from_iter((0..LOOPS).map(|row| {
        if seed < SECOND { generator.any_loop(row) } else { generator.second_loop(row) }
    }));
    format!(
        "KERNEL void k{seed}(const u8 *of_u8, const i8 *of_i8, const u16 *of_u16, const i16 *of_i16, \
         const i32 *at, i64 *out, i64 n) {{\n{}\n}}\n",
        loops.join("\n")
    )
}

fn results(executor: &Executor, source: Source, seeds: &[u64]) -> Result<Vec<Vec<i64>>> {
    let (stream, mut rng) = (executor.stream()?, Rng::with_seed(0));
    let words = Vec::from_iter((0..LEN).map(|_| rng.u16(..)));
    let (a, b) =
        (stream.upload(&Vec::from_iter(words.iter().map(|it| *it as u8)))?, stream.upload(&words)?);
    let c = stream.upload(&Vec::from_iter((0..LEN).map(|_| rng.i8(..))))?;
    let d = stream.upload(&Vec::from_iter((0..LEN).map(|_| rng.i16(..))))?;
    let at = stream.upload(&Vec::from_iter((0..LEN).map(|_| rng.i32(0..LEN as i32))))?;
    let grid = match source.members().filter(|_| *source.format() != Format::PORTABLE) {
        Some(members) => Grid::groups(GROUPS).with_members([members, 1, 1]),
        None => Grid::groups(GROUPS),
    };
    // SAFETY: the source is our own.
    let module = unsafe { executor.compile(source) }?;
    let run = |seed| {
        let (kernel, out) =
            (module.kernel(&format!("k{seed}"))?, stream.zeros::<i64>(GROUPS * LOOPS * LEN)?);
        let args = (a.read(), c.read(), b.read(), d.read(), at.read(), out.write(), LEN as i64);
        // SAFETY: every index is below `n`, and each group has its own rows.
        unsafe { stream.launch(&kernel, grid, args) }?;
        stream.download(&out)
    };
    seeds.iter().map(run).collect()
}

/// Compares so many modules of each version with the host's at `-O0`. `STREAMEXEC_TEST_ROUNDS` multiplies that.
pub fn agree_with_unoptimised_c(executor: &Executor, members: u32, modules: u64) -> Result<()> {
    agree_once_translated(executor, members, modules, Ok)
}

/// The same, where `translate` may turn each source into the backend's own language.
pub fn agree_once_translated(
    executor: &Executor,
    members: u32,
    modules: u64,
    translate: impl Fn(Source) -> Result<Source>,
) -> Result<()> {
    let rounds = env::var("STREAMEXEC_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for (module, version) in (0..modules * rounds).flat_map(|module| [(module, 1), (module, 2)]) {
        // Those of version 2 take longer to compile, so each size of group gets fewer, and its own.
        let (first, count) = if version == 1 {
            (module * KERNELS, KERNELS)
        } else {
            (SECOND * u64::from(members) + module * 3, 3)
        };
        let seeds = Vec::from_iter(first..first + count);
        let kernels = String::from_iter(seeds.iter().map(|seed| kernel(*seed)));
        let out = format!("#define OUT(row) out[(GROUP_X * {LOOPS} + row) * n + i]\n");
        let source = Source::portable(format!("{HELPERS}{out}{kernels}"))
            .with_members(members)
            .with_define("STREAMEXEC_DIALECT", version);
        let reference = source.clone().with_compiler_option("-O0");
        let expected = results(&streamexec::open("host")?, reference, &seeds)?;
        for ((found, expected), seed) in
            results(executor, translate(source)?, &seeds)?.iter().zip(expected).zip(seeds)
        {
            if let Some(at) = (0..found.len()).find(|at| found[*at] != expected[*at]) {
                let (row, index) = (at / LEN % LOOPS, at % LEN);
                panic!(
                    "row {row} has {} for {} at {index}:\n{}",
                    found[at],
                    expected[at],
                    kernel(seed)
                );
            }
        }
    }
    Ok(())
}
