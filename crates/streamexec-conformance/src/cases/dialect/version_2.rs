//! What version 2 of the portable dialect adds.

use streamexec_core::{ErrorKind, Grid, Kernel, Source};

use super::version_1::{self, Function, compile, kernel_of};
use crate::fixture::{CaseResult, Fixture, bytes, refused, same};

/// One team of one thread, one of an odd size, two warps, and as many as a GPU usually has.
const MEMBERS: [u32; 4] = [1, 7, 64, 256];

fn kernel(fixture: &Fixture<'_>, name: &str, members: u32) -> CaseResult<Kernel> {
    kernel_of(fixture, Source::portable(include_str!("version_2.c")), name, members)
}

pub fn teams_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    for members in MEMBERS {
        let kernel = kernel(fixture, "teams", members)?;
        for width in [1, 5, 70] {
            let data =
                Vec::from_iter(bytes(1, 22 * width).into_iter().map(|it| i32::from(it) - 300));
            let (x, scratch) = (stream.upload(&data)?, stream.zeros::<i32>(data.len())?);
            let (out, totals) = (stream.zeros::<i64>(88)?, stream.zeros::<i64>(2)?);
            let iterations = stream.zeros::<u32>(1)?;
            let args =
                (x.read(), width, scratch.write(), out.write(), totals.write(), iterations.write());
            // SAFETY: each of two groups has 11 rows, and its own results.
            unsafe { stream.launch(&kernel, Grid::groups(2), args)? };

            let sum = |values: &[i32]| {
                values.iter().map(|it| i64::from(*it) * 0x1_0000_0001).sum::<i64>()
            };
            let results = |(row, values): (usize, &[i32])| {
                let top = values.iter().fold(i32::MIN, |top, it| top.max(*it));
                let mirrored: i32 =
                    values.iter().rev().zip(0..).map(|(it, at)| (top - it) * (at % 3)).sum();
                let best = values.iter().take_while(|it| **it / 16 != top / 16).count();
                let all = [sum(values), mirrored.into(), best as i64, (top / 16).into()];
                if row % 5 == 4 { [0; 4] } else { all }
            };
            let what = format!("rows of {width} with {members} members");
            let expected = Vec::from_iter(data.chunks(width).enumerate().flat_map(results));
            same(&stream.download(&out)?, &expected, &what)?;
            let expected = Vec::from_iter(data.chunks(11 * width).map(|rows| sum(rows) + 11));
            same(&stream.download(&totals)?, &expected, &what)?;
            same(&stream.download(&iterations)?, &[18 * width as u32], &what)?;
        }
    }
    Ok(())
}

pub fn argmax_takes_the_first_of_equals_and_any_nan(fixture: &Fixture<'_>) -> CaseResult {
    let (low, nan) = (f32::NEG_INFINITY, f32::NAN);
    let rows = [[-1.0, -0.0, 0.0], [low, low, low], [f32::INFINITY, -nan, nan], [-3.0, -2.5, -2.5]];
    let (kernel, stream) = (kernel(fixture, "argmax", 64)?, fixture.executor.stream()?);
    let (x, index, value) =
        (stream.upload(rows.as_flattened())?, stream.zeros::<u32>(4)?, stream.zeros::<f32>(4)?);
    // SAFETY: each of four groups reads a row of three, and writes its own results.
    unsafe {
        stream.launch(&kernel, Grid::groups(4), (x.read(), 3i64, index.write(), value.write()))?
    };
    same(&stream.download(&index)?, &[1, 0, 1, 1], "the indices")?;
    let values = Vec::from_iter(stream.download(&value)?.iter().map(f32::to_string));
    same(&values, &["0", "-inf", "NaN", "-2.5"].map(String::from), "the values")
}

/// What one lane of one iteration of the kernel `lanes` adds to each sum.
fn lane_terms(data: &[u8], floats: &[f32], at: usize, lane: usize) -> [f32; 9] {
    let word = |start: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| data[start + byte]));
    let [a, b, c] = [33, 34, 36].map(|step| word(at * step + 4 * lane));
    let half = |start: usize, second: usize| word([start, second][lane / 4] + lane % 4 * 4);
    let halves = half(at, at + 19)
        .wrapping_sub(half(2 * at, 2 * at).wrapping_mul(half(4 * at + 20, 4 * at)));
    let digest = |word: u32| {
        (word.wrapping_add(lane as u32).wrapping_mul(2_654_435_761) as i32 >> 20) as f32
    };
    let dot = |a: u32, b: u32| {
        let [a, b] = [a, b].map(|word| word.to_le_bytes().map(|byte| i32::from(byte as i8)));
        a.iter().zip(b).map(|(a, b)| a * b).sum::<i32>()
    };
    let weight = lane as f32 + 1.0;
    let later = if at % 3 == 2 { 0.0 } else { weight };
    [
        digest(a ^ !b << (lane & 4) ^ c >> 3),
        digest(halves),
        digest(dot(a, b) as u32),
        -digest((dot(a & 0x0f0f_0f0f, b) + dot(a >> 4 & 0x0f0f_0f0f, c)) as u32),
        floats[at * 3 + lane] * weight,
        (floats[at * 3 + lane] - 2.0 * floats[at * 5 + lane]) * weight,
        (floats[at + lane / 4 * 7] - floats[at + lane / 4 * 2]) * later,
        floats[at] * later,
        floats[at + lane] * (at % 5) as f32,
    ]
}

pub fn lanes_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, mut data) = (fixture.executor.stream()?, bytes(1, 1536));
    // The extremes of a signed byte, whose products overflow some instructions.
    data[..20].fill(0x80);
    data[20..32].fill(0x7f);
    let floats = Vec::from_iter(
        data[32..256]
            .iter()
            .map(|byte| f32::from(*byte) - 128.5)
            .map(|it| it + 0.5f32.copysign(it)),
    );
    let bf16s = Vec::from_iter(floats.iter().map(|it| (it.to_bits() >> 16) as u16));
    let as_half =
        |bits: u32| (bits >> 16 & 0x8000 | (((bits & 0x7fff_ffff) >> 13) - (112 << 10))) as u16;
    let halves = Vec::from_iter(floats.iter().map(|it| as_half(it.to_bits())));
    let (raw, x) = (stream.upload(&data)?, stream.upload(&floats)?);
    let (shorts, words) = (raw.cast::<u16>()?, raw.cast::<u32>()?);
    let (halves, bf16s, out) =
        (stream.upload(&halves)?, stream.upload(&bf16s)?, stream.alloc::<f32>(36)?);
    for members in MEMBERS {
        let kernel = kernel(fixture, "lanes", members)?;
        for iterations in [1, 6, 41] {
            let args = (
                raw.read(),
                shorts.read(),
                words.read(),
                x.read(),
                halves.read(),
                bf16s.read(),
                iterations,
                out.write(),
            );
            // SAFETY: the inputs are long enough for 41 iterations, and there are four rows of
            // results.
            unsafe { stream.launch(&kernel, Grid::groups(1), args)? };
            let sum = |place: usize| {
                let lanes = place / 9 * 8..iterations * 8;
                lanes
                    .map(|lane| lane_terms(&data, &floats, lane / 8, lane % 8)[place % 9])
                    .sum::<f32>()
            };
            let what = format!("sums of {iterations} iterations with {members} members");
            same(&stream.download(&out)?, &Vec::from_iter((0..36).map(sum)), &what)?;
        }
    }
    Ok(())
}

pub fn tiles_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    for (members, [rows, columns]) in
        MEMBERS.into_iter().zip([[32, 48], [16, 32], [48, 16], [32, 64]])
    {
        let source = Source::portable(include_str!("tiles.c")).with_define("ROWS", rows);
        let kernel = kernel_of(fixture, source.with_define("COLUMNS", columns), "tiles", members)?;
        for k in [0, 1, 67] {
            let a = Vec::from_iter(bytes(1, rows * k).into_iter().map(|byte| byte as i8 / 8));
            let b = Vec::from_iter(
                bytes(2, columns * k).into_iter().map(|byte| f32::from(byte as i8 / 8)),
            );
            let (left, right, y) =
                (stream.upload(&a)?, stream.upload(&b)?, stream.zeros::<f32>(rows * columns)?);
            // SAFETY: the matrices have the sizes that the kernel was given.
            unsafe {
                stream.launch(
                    &kernel,
                    Grid::groups(1),
                    (left.read(), right.read(), k, y.write()),
                )?
            };
            let element = |at: usize| {
                let (i, j) = (at / columns, at % columns);
                (0..k).map(|p| f32::from(a[i * k + p]) * b[j * k + p]).sum::<f32>()
                    * (2 * i + 3) as f32
            };
            let what = format!("a tile of {rows} by {columns}, {k} deep, with {members} members");
            same(&stream.download(&y)?, &Vec::from_iter((0..rows * columns).map(element)), &what)?;
        }
    }
    Ok(())
}

pub fn the_first_versions_functions_keep_their_results(fixture: &Fixture<'_>) -> CaseResult {
    version_1::check_half_floats(fixture, 2).and_then(|()| version_1::check_maths(fixture, 2))
}

pub fn more_maths_functions_are_accurate(fixture: &Fixture<'_>) -> CaseResult {
    let functions: [Function; 13] = [
        ("roundf", 0.0, f64::round),
        ("truncf", 0.0, f64::trunc),
        ("rintf", 0.0, f64::round_ties_even),
        ("copysignf", 0.0, |x| 2f64.copysign(x)),
        ("exp2f", 3.0, f64::exp2),
        ("expm1f", 3.0, f64::exp_m1),
        ("tanf", 5.0, f64::tan),
        ("log2f", 3.0, f64::log2),
        ("log10f", 3.0, f64::log10),
        ("log1pf", 2.0, f64::ln_1p),
        ("the cube by powf", 16.0, |x| x.powi(3)),
        ("powf of -2", 16.0, |x| (-2f64).powf(x)),
        ("powf with -0.5", 16.0, |x| x.powf(-0.5)),
    ];
    version_1::check_accuracy(fixture, &kernel(fixture, "more_maths", 64)?, &functions).map(drop)
}

pub fn the_first_version_keeps_its_names(fixture: &Fixture<'_>) -> CaseResult {
    let text = "#define FOR_TEAMS(i) for (int i = 0; i < 3; i++)\n\
        typedef u32 f32x8;\n\
        HELPER f32x8 dot_i8(u32 LANE) { return LANE + STREAMEXEC_DIALECT; }\n\
        KERNEL void k(u32 *x) { ONCE FOR_TEAMS(UNROLL) { if (UNROLL == 2) break; x[UNROLL] = dot_i8(UNROLL); } }";
    let (kernel, stream) =
        (kernel_of(fixture, Source::portable(text), "k", 64)?, fixture.executor.stream()?);
    let x = stream.zeros::<u32>(3)?;
    // SAFETY: it writes two elements.
    unsafe { stream.launch(&kernel, Grid::groups(1), (x.write(),))? };
    same(&stream.download(&x)?, &[1, 2, 0], "what the kernel wrote")
}

pub fn misused_teams_lanes_and_tiles_do_not_compile(fixture: &Fixture<'_>) -> CaseResult {
    for (body, words) in [
        ("FOR_TEAMS(a, 0, 2) FOR_TEAMS(b, 0, 2) {}", "FOR_TEAMS_cannot_be_inside"),
        ("FOR_TEAMS(a, 0, 2) ATOMIC_ADD_F32(x + a, 1);", "an_atomic_must_be_inside"),
        ("FOR_TEAMS(a, 0, 2) if (x[a]) break;", "jump out"),
        ("float all = 0; FOR_TEAMS(a, 0, 2) all += x[a];", "each team has its own `all`"),
        ("FOR_TEAMS(a, 0, 2) ONCE x[0] += a;", "iterations of FOR_TEAMS must be independent"),
        ("FOR_LANES_SUM(s, a, 0, 2) { BARRIER(); }", "a_loop_of_lanes_cannot_hold"),
        ("FOR_LANES_SUM(s, a, 0, 2) x[a] = 1;", "writes only its sums"),
        ("FOR_LANES_SUM(s, a, 0, 2) s += MAX(load8_f32(x), 0);", "must be a scalar"),
        ("FOR_LANES_SUM(s, a, 0, 2) s += load8_f32((GLOBAL u32 *)x);", "takes_a_pointer_to_float"),
        ("FOR_REDUCE2(MIN, u32, a, SUM, u32, b, i, 0, 2) {}", "SUM_or_MAX_and_not_MIN"),
        ("FOR_LANES_SUMS(s, 9, a, 0, 2) {}", "1_to_8_sums"),
        ("ONCE load8_f32(x);", "belong_in_a_loop_of_lanes"),
        ("TILE_F32(c, 16, 24);", "multiples_of_16"),
        (
            "TILE_F32(c, 16, 16); FOR_TEAMS(a, 0, 2) TILE_DOT(c, i, j, p, 1, 1, 1);",
            "TILE_DOT_cannot_be_inside",
        ),
        (
            "TILE_F32(c, 16, 16); TILE_F32(d, 16, 32); FOR_TILE(c, i, j) TILE_AT(d) = 0;",
            "tile_of_that_shape",
        ),
        ("TILE_F32(c, 16, 16); FOR_TILE(c, i, j) x[j] += TILE_AT(c);", "same element"),
    ] {
        let source = Source::portable(format!("KERNEL void k(float *x) {{ {body} }}"));
        refused(
            compile(fixture, source.with_define("STREAMEXEC_DIALECT", 2))?,
            ErrorKind::Compile,
            words,
        )?;
    }
    let unasked = Source::portable("KERNEL void k(float *x) { FOR_TEAMS(a, 0, 2) ONCE x[a] = 1; }");
    refused(compile(fixture, unasked)?, ErrorKind::Compile, "#define STREAMEXEC_DIALECT 2")
}
