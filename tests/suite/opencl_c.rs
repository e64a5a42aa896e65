//! Kernels in OpenCL C as people write them, and their arguments.

use std::{env, fs};

use streamexec::ErrorKind::{Compile, InvalidArgument, Unsupported};
use streamexec::opencl::OPENCL_C;
use streamexec::{Arg, Buffer, Grid, Manager, Module, Result, Source};

use crate::support::{assert_error, outcome};

const TYPES: &str = "
    typedef float amount;
    typedef uint count;
    typedef amount (alias);
    typedef float4 colour;
    typedef struct { int rows; long cells; } shape;
    typedef global const amount *amounts;
    typedef sampler_t filter;
    typedef enum { OFF, ON } mode;
    struct hidden;
    kernel void gain(alias by, global float *y) { y[0] = 4 * by; }
    kernel void counted(count n, global float *y) { y[0] = n; }
    kernel void switched(mode m, global float *y) { y[0] = m; }
    kernel void tinted(colour c, global float *y) { y[0] = c.w; }
    kernel void paired(float2 p, global float *y) { y[0] = p.y; }
    kernel void shaped(shape s, global float *y) { y[0] = s.cells; }
    kernel void shapes(global const shape *s, global float *y) { y[0] = s->cells; }
    kernel void first(global const amount *x, global float *y) { y[0] = x[0]; }
    kernel void named(amounts x, global float *y) { y[0] = x[0]; }
    kernel void quads(constant colour *x, global float *y) { y[0] = x->w; }
    kernel void triples(global const float3 *x, global float *y) { y[0] = x->z; }
    kernel void pixels(global const uchar4 *x, global float *y) { y[0] = x->x; }
    kernel void opaque(global const struct hidden *x, global float *y) { y[0] = x != 0; }
    kernel void plain(global float *x, global float *y) { y[0] = x[0]; }
    kernel void picture(read_only image2d_t from, global float *y) { y[0] = get_image_width(from); }
    kernel void sampled(sampler_t how, global float *y) {}
    kernel void filtered(filter how, global float *y) {}
    kernel void moved(global const uint4 *x, global float *y) { y[0] = as_float(x->y); }
    #define amount int
    #define double float";

fn compile(source: Source) -> Result<Module> {
    // SAFETY: the sources are our own.
    unsafe { streamexec::open("opencl")?.compile(source) }
}

fn run(module: &Module, kernel: &str, first: Arg<'_>) -> Result<f32> {
    let (kernel, stream) = (module.kernel(kernel)?, module.executor().stream()?);
    let (y, grid) = (stream.zeros::<f32>(1)?, Grid::groups(1).with_members([1; 3]));
    // SAFETY: each kernel reads one element, and a device's buffer has room for that.
    unsafe { stream.launch(&kernel, grid, [first, y.write()])? };
    Ok(stream.download(&y)?[0])
}

fn check_types(module: &Module) -> Result<()> {
    let stream = module.executor().stream()?;
    let floats = stream.upload(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let (doubles, words) = (stream.upload(&[1f64; 4])?, stream.upload(&[7u32; 6])?);
    let (bytes, twelves): (Buffer<u8>, Buffer<[u32; 3]>) = (floats.cast()?, words.cast()?);
    let (shapes, few) = (stream.upload(&[[3u64, 12]])?, floats.view(..3)?);
    for (kernel, first, result) in [
        ("gain", 2.5f32.into(), 10.0),
        ("gain", Arg::value(&2.5f32), 10.0),
        ("counted", 9usize.into(), 9.0),
        ("counted", 9u32.into(), 9.0),
        ("counted", 9.into(), 9.0),
        ("switched", 1.into(), 1.0),
        ("tinted", Arg::value(&[1f32, 2.0, 3.0, 4.0]), 4.0),
        ("shaped", Arg::value(&[3u64, 12]), 12.0),
        ("shapes", shapes.read(), 12.0),
        ("first", floats.read(), 1.0),
        ("first", bytes.read(), 1.0),
        ("named", floats.read(), 1.0),
        ("quads", floats.read(), 4.0),
        ("quads", bytes.read(), 4.0),
        ("moved", floats.read(), 2.0),
        ("triples", few.read(), 3.0),
        ("pixels", words.read(), 7.0),
        ("opaque", words.read(), 1.0),
    ] {
        assert_eq!(run(module, kernel, first)?, result, "{kernel} with {first:?}");
    }
    for (kernel, first, words) in [
        ("gain", 2.5.into(), ["`by`", "(f32), but was given f64"]),
        ("gain", 3.into(), ["`by`", "(f32), but was given i32"]),
        (
            "counted",
            ((1usize << 32) + 5).into(),
            ["`n`", "(u32), but was given the usize 4294967301"],
        ),
        ("counted", (-1).into(), ["`n`", "given i32"]),
        ("counted", 9f32.into(), ["`n`", "given f32"]),
        ("tinted", Arg::value(&[1f32; 3]), ["16 bytes", "12 bytes"]),
        ("paired", 1.0.into(), ["`float2`", "given f64"]),
        ("shaped", Arg::value(&[3u32, 12, 0]), ["16 bytes", "12 bytes"]),
        ("shapes", twelves.read(), ["16 bytes", "12 bytes"]),
        ("shapes", few.read(), ["16 bytes", "12 bytes"]),
        ("first", doubles.read(), ["(f32)", "f64"]),
        ("named", words.read(), ["(f32)", "u32"]),
        ("quads", doubles.read(), ["`colour`", "f64"]),
        ("triples", floats.cast::<[f32; 3]>()?.read(), ["16 bytes", "12 bytes"]),
    ] {
        assert_error(run(module, kernel, first), InvalidArgument, &[kernel, words[0], words[1]]);
    }
    for (kernel, parameter) in [("picture", "`from`"), ("sampled", "`how`"), ("filtered", "`how`")]
    {
        assert_error(run(module, kernel, floats.read()), Unsupported, &[kernel, parameter]);
    }
    Ok(())
}

/// Runs another test of this program, with the drivers that these `.icd` files name. Returns the
/// number of entries that it stored in its module cache, which starts empty.
fn run_with_drivers(test: &str, files: &[&str]) -> usize {
    let [folder, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for (number, text) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("{number}.icd")), text).unwrap();
    }
    let mut command = std::process::Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--include-ignored"]).env("OCL_ICD_VENDORS", folder.path());
    command.env("STREAMEXEC_CACHE_DIR", cache.path()).env_remove("POCL_EXTRA_BUILD_FLAGS");
    let (succeeded, out, err) = outcome(&mut command);
    assert!(succeeded && out.contains(" 1 passed"), "{out}{err}");
    fs::read_dir(cache.path().join("modules")).map_or(0, Iterator::count)
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn typedefs_vectors_and_structs_are_checked() -> Result<()> {
    // The second module comes from the cache, where that is in use, as in the next two tests.
    (0..2).try_for_each(|_| check_types(&compile(Source::text(OPENCL_C, TYPES))?))
}

#[test]
#[ignore = "needs PoCL"]
fn a_cached_module_checks_the_same_types() {
    let pocl = fs::read_to_string("/etc/OpenCL/vendors/pocl.icd").unwrap();
    // One entry is the module's, and the other has the driver's answers about its types.
    assert_eq!(run_with_drivers("opencl_c::typedefs_vectors_and_structs_are_checked", &[&pocl]), 2);
}

#[test]
#[ignore = "needs Oclgrind"]
fn oclgrind_checks_the_same_types_and_takes_the_same_options() {
    let oclgrind = &["/usr/lib/oclgrind/liboclgrind-rt-icd.so"];
    assert_eq!(run_with_drivers("opencl_c::typedefs_vectors_and_structs_are_checked", oclgrind), 2);
    run_with_drivers("opencl_c::options_reach_the_compiler_whole", oclgrind);
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn a_frozen_buffer_suits_a_pointer_without_const() -> Result<()> {
    let module = compile(Source::text(OPENCL_C, TYPES))?;
    let x = module.executor().stream()?.upload(&[5f32])?;
    assert_error(run(&module, "plain", x.read()), InvalidArgument, &["`x`", "to write"]);
    x.freeze()?;
    assert_eq!(run(&module, "plain", x.read())?, 5.0);
    assert_error(run(&module, "plain", x.write()), InvalidArgument, &["plain", "`x`", "frozen"]);
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn options_reach_the_compiler_whole() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let headers = folder.path().join("work - copy");
    fs::create_dir(&headers)
        .and_then(|()| fs::write(headers.join("gain.h"), "#define GAIN 5\n"))
        .unwrap();
    let text =
        "#include \"gain.h\"\nkernel void k(int a, global float *y) { y[0] = GAIN * (SUM); }";
    for flag in ["-I", "-I "] {
        let source = Source::text(OPENCL_C, text)
            .with_compiler_option(format!("{flag}{}", headers.display()));
        assert_eq!(
            run(&compile(source.with_compiler_option("-DSUM=a + 1"))?, "k", 2.into())?,
            15.0
        );
    }
    let careless = Source::text(
        OPENCL_C,
        "int f(int a) { if (a) return 1; } kernel void k(global int *y) { y[0] = f(y[1]); }",
    );
    compile(careless.clone())?;
    assert_error(compile(careless.with_compiler_option("-Werror")), Compile, &["return"]);
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn no_device_is_listed_twice() -> Result<()> {
    let devices = Manager::with_linked().platform("opencl")?.devices()?;
    for (at, device) in devices.iter().enumerate() {
        let is_same = |other: &streamexec::DeviceDescription| {
            (&other.identity, &other.driver) == (&device.identity, &device.driver)
        };
        assert!(!devices[..at].iter().any(is_same), "{devices:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn a_driver_that_two_files_name_is_listed_once() {
    let pocl = fs::read_to_string("/etc/OpenCL/vendors/pocl.icd").unwrap();
    run_with_drivers("opencl_c::no_device_is_listed_twice", &[&pocl, &pocl]);
}
