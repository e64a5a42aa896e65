//! Kernels in OpenCL C, and program binaries.

use std::ptr::null_mut;

use cl3::memory::{
    CL_BUFFER_CREATE_TYPE_REGION, create_buffer, create_sub_buffer, release_mem_object,
};
use cl3::types::cl_buffer_region;
use streamexec::opencl::{BINARY, OPENCL_C};
use streamexec::{Arg, ErrorKind, Grid, Module, Result, Source, Stream};

const SOURCE: &str = "
    kernel void add(global const uint *x, global uint *y, uint n) {
        size_t i = get_global_id(0);
        if (i < n) y[i] += x[i] * FACTOR;
    }
    typedef struct { uint a; float b; } Pair;
    kernel void reverse(global uint *x, local uint *held, Pair pair) {
        size_t i = get_local_id(0);
        held[i] = x[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[i] = held[get_local_size(0) - 1 - i] + pair.a;
    }";

fn load(source: Source) -> Result<Module> {
    // SAFETY: the source is our own.
    unsafe { streamexec::open("opencl")?.compile(source) }
}

fn setup() -> Result<(Module, Stream)> {
    let module = load(Source::text(OPENCL_C, SOURCE).with_compiler_option("-DFACTOR=2"))?;
    module.executor().stream().map(|stream| (module, stream))
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn views_at_any_offset_reach_a_kernel_from_source_or_binary() -> Result<()> {
    let (module, stream) = setup()?;
    for module in [load(module.binary()?)?, module] {
        let (add, mut model) = (module.kernel("add")?, Vec::from_iter(0..1000u32));
        let all = stream.upload(&model)?;
        for (from, to) in [(0, 512), (256, 0), (3, 701), (128, 333), (77, 77), (256, 256)] {
            let (x, y) = (all.view(from..from + 100)?, all.view(to..to + 100)?);
            // SAFETY: both views have 100 elements, and are the same or disjoint.
            unsafe { stream.launch(&add, Grid::cover(100), (x.read(), y.write(), 100u32))? };
            (0..100).for_each(|at| model[to + at] += 2 * model[from + at]);
            assert_eq!(stream.download(&all)?, model, "from {from} to {to}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn views_of_an_adopted_sub_buffer_reach_a_kernel() -> Result<()> {
    let (module, stream) = setup()?;
    let (executor, region) = (module.executor(), cl_buffer_region { origin: 4096, size: 4096 });
    // SAFETY: the part is the second half of a new buffer, and is written before it is read.
    // Adopting retains it, and it retains its parent.
    let part = unsafe {
        let whole = create_buffer(executor.native_context(), 0, 8192, null_mut()).unwrap();
        let region = (&raw const region).cast();
        let part = create_sub_buffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, region).unwrap();
        let adopted = executor.adopt::<u32>(part, 0..1024, ());
        release_mem_object(part).and(release_mem_object(whole)).unwrap();
        adopted?
    };
    stream.upload_into(&Vec::from_iter(0..1024), &part)?;
    let (x, y) = (part.view(256..258)?, part.view(512..514)?);
    // SAFETY: both views have two elements.
    unsafe { stream.launch(&module.kernel("add")?, Grid::cover(2), (x.read(), y.write(), 2u32))? };
    assert_eq!(stream.download(&part)?[511..515], [511, 1024, 1027, 514]);
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn members_shared_memory_and_structs_are_passed() -> Result<()> {
    let (module, stream) = setup()?;
    let (x, grid) = (stream.upload(&[1u32, 2, 3, 4])?, Grid::groups(1).with_members([4, 1, 1]));
    // SAFETY: four members use four elements of each kind of memory.
    unsafe {
        stream.launch(
            &module.kernel("reverse")?,
            grid,
            (x.write(), Arg::shared(16), Arg::value(&[10u32, 0])),
        )?
    };
    assert_eq!(stream.download(&x)?, [14, 13, 12, 11]);
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn wrong_launches_name_their_cause_and_leave_the_stream_usable() -> Result<()> {
    let (module, stream) = setup()?;
    let (add, reverse, x) =
        (module.kernel("add")?, module.kernel("reverse")?, stream.zeros::<u32>(9)?);
    let (one, pair, views) = (
        Grid::groups(1).with_members([1; 3]),
        Arg::value(&[0u32; 2]),
        [x.view(1..)?, x.view(2..)?],
    );
    for (kernel, grid, args, cause) in [
        (&add, one, [x.read(), x.write(), 0u64.into()], "(`n`) takes u32"),
        (&add, one, [x.read(), x.read(), 0u32.into()], "(`y`) takes a buffer of u32 to write"),
        (&add, one, [views[0].read(), views[1].write(), 0u32.into()], "partly overlaps"),
        (&add, one.with_members([1 << 20, 1, 1]), [x.read(), x.write(), 0u32.into()], "members"),
        (&add, one.with_shared_bytes(4), [x.read(), x.write(), 0u32.into()], "Arg::shared"),
        (
            &reverse,
            one,
            [x.write(), Arg::shared(1 << 40), pair],
            "shared memory are past the limit",
        ),
    ] {
        // SAFETY: a launch that was wrongly let through would touch at most one element.
        let error = unsafe { stream.launch(kernel, grid, args) }.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(stream.download(&x)?, [0; 9]);
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn wrong_modules_name_their_cause() {
    let huge = "KERNEL void k(u8 *x) { SHARED u8 a[1 << 26]; FOR(i, 0, x[0]) a[i] = i; ONCE x[0] = a[x[1]]; }";
    for (source, words) in [
        (Source::text(OPENCL_C, SOURCE).with_name("mine.cl"), "mine.cl:4:"),
        (Source::text(OPENCL_C, SOURCE).with_compiler_option("-no-such"), "OPTIONS"),
        (Source::binary(BINARY, *b"this is not a program binary"), "only the driver and device"),
        (Source::binary(BINARY, []), "only the driver and device"),
        (Source::portable("").with_members(1 << 30), "at most"),
        (Source::portable(huge), "shared memory"),
    ] {
        let error = load(source).and_then(|module| module.kernel("k")).unwrap_err();
        assert!(error.to_string().contains(words) && error.kind() != ErrorKind::Lost, "{error}");
    }
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn a_fill_in_several_pieces_has_no_gap_and_keeps_to_its_view() -> streamexec::Result<()> {
    let (stream, len) = (streamexec::open("opencl")?.stream()?, (256 << 17) + 7);
    let buffer = stream.zeros::<u64>(len)?;
    stream.fill(&buffer.view(1..len - 1)?, 0x0102_0304_0506_0708)?;
    let all = buffer.map()?;
    assert!(all[1..len - 1].iter().all(|it| *it == 0x0102_0304_0506_0708));
    assert_eq!([all[0], all[len - 1]], [0, 0]);
    Ok(())
}
