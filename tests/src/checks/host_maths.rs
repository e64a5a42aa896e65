//! The host's maths functions where a C library may be wrong. The right values are written out, since
//! Rust's own functions call the same library.

use streamexec::{Executor, Grid, Result, Source};

/// Each call, its arguments, its exact value, and its bound in units in the last place.
const CALLS: [(&str, [f32; 3], f64, f64); 17] = [
    ("sinf(a)", [4e11, 0.0, 0.0], -0.243_571_346_3, 4.0),
    ("sinf(a)", [1e20, 0.0, 0.0], 0.656_576_677_9, 4.0),
    ("sinf(a)", [-3.4e38, 0.0, 0.0], 0.244_084_874_4, 4.0),
    ("cosf(a)", [1e20, 0.0, 0.0], 0.754_259_283_1, 4.0),
    ("cosf(a)", [1e30, 0.0, 0.0], -0.611_604_785_4, 4.0),
    ("powf(a, b)", [1.0001, 500_000.0, 0.0], 5.214_844_919_7e21, 16.0),
    ("powf(a, b)", [-0.9999, 30_001.0, 0.0], -0.049_749_846_57, 16.0),
    ("logf(a)", [1.000_000_1, 0.0, 0.0], 1.192_092_824_5e-7, 3.0),
    ("erff(a)", [1e-20, 0.0, 0.0], 1.128_379_131_3e-20, 16.0),
    // The product is halfway between two floats, so the smallest addend decides.
    ("fmaf(a, b, c)", [4097.0, 4097.0, 1e-30], 16_785_410.0, 0.0),
    ("fmaf(a, b, c)", [4097.0, 4097.0, -1e-30], 16_785_408.0, 0.0),
    ("fmaf(a, b, c)", [-4097.0, 4097.0, -1e-30], -16_785_410.0, 0.0),
    ("fmaf(a, b, c)", [4097.0, 4099.0, -1e-30], 16_793_602.0, 0.0),
    ("fmaf(a, b, c)", [4097.0, 4099.0, 0.0], 16_793_604.0, 0.0),
    ("fmaf(a, b, c)", [4097.0, 4097.0, -16_785_408.0], 1.0, 0.0),
    ("fmaf(a, b, c)", [f32::MAX, 2.0, -f32::MAX], f32::MAX as f64, 0.0),
    ("fmaf(a, b, c)", [f32::INFINITY, 2.0, 1.0], f64::INFINITY, 0.0),
];

/// In each version of the dialect, and on x86-64 also without the instruction for `fmaf`.
pub fn check(host: &Executor) -> Result<()> {
    let lines = CALLS.iter().enumerate().map(|(at, (call, ..))| {
        format!("{{ float a = x[{at} * 3], b = x[{at} * 3 + 1], c = x[{at} * 3 + 2]; y[{at}] = {call}; }}\n")
    });
    let text = format!(
        "KERNEL void k(const float *x, float *y) {{ ONCE {{ {} }} }}",
        String::from_iter(lines)
    );
    let stream = host.stream()?;
    let x = stream.upload(CALLS.map(|(_, arguments, ..)| arguments).as_flattened())?;
    let oldest = if cfg!(target_arch = "x86_64") { "-march=x86-64" } else { "-O1" };
    for (version, option) in [(1, "-O3"), (1, oldest), (2, "-O3"), (2, oldest)] {
        let source = Source::portable(&text).with_define("STREAMEXEC_DIALECT", version);
        let y = stream.zeros::<f32>(CALLS.len())?;
        // SAFETY: the source is our own. It reads three numbers and writes one for each call.
        unsafe {
            let kernel = host.compile(source.with_compiler_option(option))?.kernel("k")?;
            stream.launch(&kernel, Grid::groups(1), (x.read(), y.write()))?;
        }
        for ((call, arguments, exact, bound), found) in CALLS.iter().zip(stream.download(&y)?) {
            let size = exact.abs() as f32;
            let allowed = bound * f64::from(size - size.next_down());
            assert!(
                f64::from(found) == *exact || (f64::from(found) - exact).abs() <= allowed,
                "version {version} with {option}: {call} of {arguments:?} is {found}, not {exact}"
            );
        }
    }
    Ok(())
}
