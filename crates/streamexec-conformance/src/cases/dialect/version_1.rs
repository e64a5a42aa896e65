//! The constructs of version 1.

use streamexec_core::{ErrorKind, Format, Grid, Kernel, Module, Result, Source};

use crate::fixture::{
    CaseResult, Fixture, bytes, ensure, failed, if_declared, needs, refused, same,
};

/// Threads per group. One thread hides races, and seven make an uneven reduction tree.
const MEMBERS: [u32; 3] = [1, 7, 64];

/// Compiles one of the suite's own sources, or skips the case.
pub(super) fn compile(fixture: &Fixture<'_>, source: Source) -> CaseResult<Result<Module>> {
    needs(fixture.executor.description().capabilities.loads(&Format::PORTABLE), "portable source")?;
    // SAFETY: the source is our own.
    Ok(unsafe { fixture.executor.compile(source) })
}

pub(super) fn kernel_of(
    fixture: &Fixture<'_>,
    source: Source,
    name: &str,
    members: u32,
) -> CaseResult<Kernel> {
    let members = members.min(fixture.executor.description().limits.max_members);
    Ok(compile(fixture, source.with_members(members))??.kernel(name)?)
}

fn kernel(fixture: &Fixture<'_>, name: &str, members: u32) -> CaseResult<Kernel> {
    kernel_in(1, fixture, name, members)
}

fn kernel_in(version: u32, fixture: &Fixture<'_>, name: &str, members: u32) -> CaseResult<Kernel> {
    let source = Source::portable(include_str!("version_1.c"));
    kernel_of(fixture, source.with_define("STREAMEXEC_DIALECT", version), name, members)
}

pub fn reductions_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    for members in MEMBERS {
        let kernel = kernel(fixture, "reduce", members)?;
        for width in [0, 1, 5, 200] {
            // The first row is all negative, which a maximum that starts from zero would miss.
            let value = |(at, byte)| i32::from(byte) - if at < width { 300 } else { 100 };
            let data: Vec<i32> = bytes(1, 3 * width).into_iter().enumerate().map(value).collect();
            let (x, whole, real) =
                (stream.upload(&data)?, stream.zeros::<i64>(9)?, stream.zeros::<f32>(6)?);
            // SAFETY: each of three groups reads one row, and writes its own results.
            unsafe {
                stream.launch(
                    &kernel,
                    Grid::groups(3),
                    (x.read(), width, whole.write(), real.write()),
                )?
            };
            let (whole, real) = (stream.download(&whole)?, stream.download(&real)?);
            for row in 0..3 {
                let values = || data[row * width..][..width].iter().copied();
                let expected = [
                    values().map(|value| i64::from(value) * 0x1_0000_0001).sum(),
                    values().fold(i32::MIN, i32::max).into(),
                    values().map(|value| value as u32).fold(0, u32::max).into(),
                ];
                let what = format!("row {row} of {width} with {members} members");
                same(&whole[row * 3..][..3], &expected, &what)?;
                let top =
                    values().map(|value| value as f32 / 2.0).fold(f32::NEG_INFINITY, f32::max);
                let below = values().map(|value| top - value as f32 / 2.0).sum();
                same(&real[row * 2..][..2], &[top, below], &what)?;
            }
        }
    }
    Ok(())
}

pub fn shared_arrays_and_atomics_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let (stream, data) = (fixture.executor.stream()?, bytes(1, 5003));
    let count =
        |bin: u32| data.iter().filter(|byte| u32::from(**byte % 16) == 15 - bin).count() as u32;
    let values = || data.iter().copied().map(i32::from);
    let (low, high) = (values().fold(255, i32::min) - 300, values().fold(0, i32::max));
    let (bits, parity) =
        values().fold((0, 0), |(bits, parity), x| (bits | 1 << (x % 20), parity ^ x));
    MEMBERS.into_iter().try_for_each(|members| {
        let (kernel, x) = (kernel(fixture, "tally", members)?, stream.upload(&data)?);
        let (bins, results) =
            (stream.zeros::<u32>(16)?, stream.upload(&[0, 0, 0, -1, 0, 0, 0, 0])?);
        let halves = stream.zeros::<f32>(1)?;
        let args = (x.read(), x.len(), bins.write(), results.write(), halves.write());
        // SAFETY: the buffers are as long as the kernel takes them to be, and it shares by atomics.
        unsafe { stream.launch(&kernel, Grid::groups(9), args)? };
        let what = format!("with {members} members");
        same(
            &stream.download(&bins)?,
            &Vec::from_iter((0..16).map(|bin| count(bin) * (bin % 4 + 1))),
            &what,
        )?;
        same(&stream.download(&results)?, &[low, high, bits, !bits, parity, 9, 11, 4], &what)?;
        same(&stream.download(&halves)?, &[2501.5], &what)
    })
}

pub fn wide_atomics_agree_for_any_members(fixture: &Fixture<'_>) -> CaseResult {
    let stream = fixture.executor.stream()?;
    if_declared(fixture.executor.description().capabilities.atomics_64, "atomics_64", || {
        MEMBERS.into_iter().try_for_each(|members| {
            let kernel = kernel_of(
                fixture,
                Source::portable(include_str!("wide_atomics.c")),
                "count",
                members,
            )?;
            let total = stream.zeros::<u64>(1)?;
            // SAFETY: the kernel updates one element, by atomics.
            unsafe { stream.launch(&kernel, Grid::groups(9), (total.write(), 1001u64))? };
            same(&stream.download(&total)?, &[(1001 * 5) << 31], &format!("with {members} members"))
        })
    })
}

/// The value of a positive half float with this many bits of fraction, taking infinity for the
/// next power of two.
fn half_value(bits: u16, fraction_bits: i32) -> f64 {
    let (exponent, fraction) =
        (i32::from(bits >> fraction_bits), bits & ((1 << fraction_bits) - 1));
    let significand = f64::from(fraction) / 2f64.powi(fraction_bits) + f64::from(exponent.min(1));
    significand * 2f64.powi(exponent.max(1) - ((1 << (14 - fraction_bits)) - 1))
}

/// Floats at and around a sample of half floats, each with the bits that it has to round to.
fn roundings(fraction_bits: i32) -> (Vec<f32>, Vec<u16>) {
    let infinity = bits_of_infinity(fraction_bits);
    let samples = (0..1000).map(|at| (at * u32::from(infinity - 1) / 999) as u16);
    let around = samples.flat_map(|bits| {
        let [low, high] = [bits, bits + 1].map(|bits| half_value(bits, fraction_bits));
        let tie = low.midpoint(high) as f32;
        let even = bits + bits % 2;
        [
            (-low as f32, bits | 0x8000),
            (tie.next_down(), bits),
            (tie, even),
            (tie.next_up(), bits + 1),
        ]
    });
    around.chain([(f32::INFINITY, infinity), (f32::MIN, infinity | 0x8000), (f32::NAN, 0)]).unzip()
}

pub fn half_floats_convert_exactly(fixture: &Fixture<'_>) -> CaseResult {
    check_half_floats(fixture, 1)
}

pub(super) fn check_half_floats(fixture: &Fixture<'_>, version: u32) -> CaseResult {
    let (narrow, stream) = (kernel_in(version, fixture, "narrow", 64)?, fixture.executor.stream()?);
    let (widen, formats) =
        (narrow.module().kernel("widen")?, [10, 7].map(|bits| (bits, roundings(bits))));
    let (x, y) = (stream.upload(&formats[0].1.0)?, stream.upload(&formats[1].1.0)?);
    let (n, a, b) = (x.len(), stream.alloc::<u16>(x.len())?, stream.alloc::<u16>(x.len())?);
    // SAFETY: all four buffers have `n` elements.
    unsafe {
        stream.launch(&narrow, Grid::cover(n), (x.read(), y.read(), a.write(), b.write(), n))?;
        stream.launch(&widen, Grid::cover(n), (a.read(), b.read(), x.write(), y.write(), n))?;
    }
    for ((fraction_bits, (_, bits)), (narrowed, widened)) in formats.iter().zip([(a, x), (b, y)]) {
        let (narrowed, widened) = (stream.download(&narrowed)?, stream.download(&widened)?);
        same(&narrowed[..n - 1], &bits[..n - 1], "narrowed floats")?;
        let value = |bits: &u16| {
            let infinite = bits & 0x7fff == bits_of_infinity(*fraction_bits);
            let size = if infinite {
                f32::INFINITY
            } else {
                half_value(bits & 0x7fff, *fraction_bits) as f32
            };
            size.to_bits() | u32::from(bits & 0x8000) << 16
        };
        let found: Vec<u32> = widened[..n - 1].iter().map(|value| value.to_bits()).collect();
        same(&found, &Vec::from_iter(bits[..n - 1].iter().map(value)), "widened floats")?;
        ensure(widened[n - 1].is_nan(), "NaN stays NaN")?;
    }
    Ok(())
}

fn bits_of_infinity(fraction_bits: i32) -> u16 {
    0x7fff & !((1 << fraction_bits) - 1)
}

pub fn maths_functions_are_accurate(fixture: &Fixture<'_>) -> CaseResult {
    check_maths(fixture, 1)
}

/// A name, its bound in units in the last place, and its exact value. The bounds are those of
/// OpenCL's full profile.
pub(super) type Function = (&'static str, f64, fn(f64) -> f64);

pub(super) fn check_maths(fixture: &Fixture<'_>, version: u32) -> CaseResult {
    let functions: [Function; 13] = [
        ("expf", 3.0, f64::exp),
        ("tanhf", 5.0, f64::tanh),
        ("logf", 3.0, f64::ln),
        ("sqrtf", 3.0, f64::sqrt),
        ("rsqrtf", 2.0, |x| 1.0 / x.sqrt()),
        ("sinf", 4.0, f64::sin),
        ("cosf", 4.0, f64::cos),
        ("powf", 16.0, |x| x.abs().powf(1.5)),
        ("floorf", 0.0, f64::floor),
        ("ceilf", 0.0, f64::ceil),
        ("fmaf", 0.5, |x| x * 2.0 + 1.0),
        ("fminf", 0.0, |x| x.min(1.0)),
        ("fmaxf", 0.0, |x| x.max(1.0)),
    ];
    let last = check_accuracy(fixture, &kernel_in(version, fixture, "maths", 64)?, &functions)?;
    ensure((last - 0.520_499_9).abs() < 1e-6, "erff(0.5) is 0.5205")
}

/// The kernel writes a row of results for each function. This gives the element after those.
pub(super) fn check_accuracy(
    fixture: &Fixture<'_>,
    kernel: &Kernel,
    functions: &[Function],
) -> CaseResult<f32> {
    let steps = (-500..500).flat_map(|step| [step as f32 * 0.2113, step as f32 * 0.003_07]);
    let ties = (-6..7).map(|step| step as f32 / 2.0).chain([0.499_999_97, 8_388_609.0]);
    let inputs: Vec<f32> = steps
        .chain(ties)
        .chain([1e-20, 88.72, 1e5, f32::INFINITY, f32::NEG_INFINITY, f32::NAN])
        .collect();
    let (stream, n) = (fixture.executor.stream()?, inputs.len());
    let (x, y) = (stream.upload(&inputs)?, stream.zeros::<f32>(functions.len() * n + 1)?);
    // SAFETY: the kernel reads `n` elements, and writes no more than those rows and one more.
    unsafe { stream.launch(kernel, Grid::cover(n), (x.read(), y.write(), n))? };
    let results = stream.download(&y)?;
    for ((name, bound, exact), results) in functions.iter().zip(results.chunks(n)) {
        for (x, found) in inputs.iter().zip(results) {
            let exact = exact(f64::from(*x));
            let nearest = exact as f32;
            let unit = f64::from(nearest.abs().next_up() - nearest.abs());
            // A device may flush what is smaller than a normal float to zero.
            let flushed = *found == 0.0 && nearest.is_subnormal();
            let close = (f64::from(*found) - exact).abs() <= bound * unit;
            if !(close || flushed || *found == nearest || found.is_nan() && exact.is_nan()) {
                return Err(failed(format_args!("{name}({x}) is {found}, not {exact}")));
            }
        }
    }
    Ok(results[functions.len() * n])
}

pub fn names_and_defines_are_the_users_own(fixture: &Fixture<'_>) -> CaseResult {
    let text = "\u{feff}HELPER u32 getpid(u32 new) { return new + 1; }\r\n\
        KERNEL void sync(T *x) { ONCE x[0] = getpid(VALUE); }\r\n\
        KERNEL void min(T *x) { ONCE x[1] = 5; } // größe\r\n\
        #if 0\r\nKERNEL void absent(void) {}\r\n#endif";
    let stream = fixture.executor.stream()?;
    [20, 30].into_iter().try_for_each(|value| {
        let source = Source::portable(text).with_name("a \"b\"\\\n.c").with_define("T", "u32");
        let module = compile(fixture, source.with_define("VALUE", format!("{value} + 1")))??;
        same(module.kernel_names(), &["min".into(), "sync".into()], "the kernels' names")?;
        let x = stream.zeros::<u32>(2)?;
        for name in module.kernel_names() {
            // SAFETY: each writes one of two elements.
            unsafe { stream.launch(&module.kernel(name)?, Grid::groups(1), (x.write(),))? };
        }
        same(&stream.download(&x)?, &[value + 2, 5], "what the kernels wrote")
    })
}

pub fn a_compile_error_has_the_users_line(fixture: &Fixture<'_>) -> CaseResult {
    let text =
        "// one\nKERNEL void\nk(float *x,\n  u32 n)\n{\n  FOR_ALL(i, n)\n    x[i] = missing;\n}";
    let compiled =
        compile(fixture, Source::portable(text).with_name("mine.c").with_define("A", 1))?;
    let log = compiled.as_ref().err().and_then(|error| error.log()).unwrap_or_default().to_owned();
    refused(compiled, ErrorKind::Compile, "missing")?;
    let has_line = log.contains("mine.c:7:") || log.contains("mine.c(7)");
    ensure(has_line, &format!("the log names line 7 of mine.c: {log}"))
}

pub fn misplaced_constructs_do_not_compile(fixture: &Fixture<'_>) -> CaseResult {
    for (body, words) in [
        ("FOR(i, 0, 2) FOR(j, 0, 2) x[i] = j;", "FOR_cannot_be_inside"),
        ("ONCE { FOR_SUM(u32, sum, i, 0, 2) sum += i; }", "FOR_cannot_be_inside"),
        ("FOR(i, 0, 2) { BARRIER(); }", "BARRIER_cannot_be_inside"),
        ("FOR(i, 0, 2) ONCE x[i] = 1;", "ONCE_cannot_be_inside"),
        ("for (;;) ONCE break;", "jump out"),
        ("FOR(i, 0, 2) if (x[i]) return;", "jump out"),
        ("SHARED u32 *p, own[4];", "separate declarations"),
        ("ATOMIC_ADD(x, 1);", "an_atomic_must_be_inside"),
    ] {
        let source = Source::portable(format!("KERNEL void k(u32 *x) {{ {body} }}"));
        refused(compile(fixture, source)?, ErrorKind::Compile, words)?;
    }
    Ok(())
}
