//! Launches of the suite's kernels, in portable source or in the backend's own form.

use streamexec_core::{
    Arg, Buffer, ErrorKind, Executor, Format, Grid, Kernel, Result, Source, Stream, Variable,
};

use crate::busy_work::BusyWork;
use crate::fixture::{
    CAUSE, CaseResult, Fixture, Gate, Stop, if_declared, on_threads, pattern, refused, same,
};

/// The kernels that the cases launch, as portable source. A backend that does not compile that can
/// [give its own](crate::Suite::with_kernels), which have to take and do the same.
///
/// ```c
#[doc = include_str!("kernels.c")]
/// ```
pub const KERNELS: &str = include_str!("kernels.c");

/// Kernels that a backend's own form of [`KERNELS`] need not have. The case of one that it lacks is
/// skipped, unless the device compiles portable source.
///
/// ```c
#[doc = include_str!("more_kernels.c")]
/// ```
pub const MORE_KERNELS: &str = include_str!("more_kernels.c");

fn optional_kernel(fixture: &Fixture<'_>, name: &str) -> CaseResult<Kernel> {
    if fixture.kernels.is_some() {
        let own = kernel(fixture, "axpy")?.module().clone();
        match own.kernel(name) {
            Err(_) if !own.kernel_names().iter().any(|known| known == name) => {}
            found => return Ok(found?),
        }
    }
    if !fixture.executor.description().capabilities.loads(&Format::PORTABLE) {
        let why = "the device does not declare portable source, and the suite was given no kernel";
        return Err(Stop::Skipped(format!("{why} `{name}`")));
    }
    let source = Source::portable(MORE_KERNELS);
    let source = if name == "add_f64" { source } else { source.with_define("WITHOUT_F64", 1) };
    // SAFETY: the source is our own.
    Ok(unsafe { fixture.executor.compile(source) }?.kernel(name)?)
}

/// `None` means that the device has no form of it.
pub(super) fn kernel_on(
    fixture: &Fixture<'_>,
    executor: &Executor,
    name: &str,
) -> Option<Result<Kernel>> {
    let compiles = executor.description().capabilities.loads(&Format::PORTABLE);
    let source =
        fixture.kernels.cloned().or_else(|| compiles.then(|| Source::portable(KERNELS)))?;
    // SAFETY: the source is our own, or the caller of `with_kernels` has vouched for it.
    Some(unsafe { executor.compile(source) }.and_then(|module| module.kernel(name)))
}

fn kernel(fixture: &Fixture<'_>, name: &str) -> CaseResult<Kernel> {
    let why = "the device does not declare portable source, and the suite was given no kernels";
    Ok(kernel_on(fixture, &fixture.executor, name).ok_or_else(|| Stop::Skipped(why.into()))??)
}

/// `x` and `y` must be as long as each other, and the same or disjoint.
fn axpy(stream: &Stream, kernel: &Kernel, a: u32, x: &Buffer<u32>, y: &Buffer<u32>) -> Result<()> {
    let n = x.len().min(y.len());
    // SAFETY: each element is touched by one thread, and none past `n`.
    unsafe { stream.launch(kernel, Grid::cover(n), (a, x.read(), y.write(), n)) }
}

pub fn buffers_may_be_views_and_may_alias(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream, mut model) =
        (kernel(fixture, "axpy")?, fixture.executor.stream()?, pattern(1, 20_020));
    let all = stream.upload(&model)?;
    let (x, y) = (all.view(1..10_002)?, all.view(10_003..20_004)?);
    axpy(&stream, &kernel, 3, &x, &y)?;
    axpy(&stream, &kernel, 1, &x, &x)?;
    for at in 1..10_002 {
        model[at + 10_002] = model[at + 10_002].wrapping_add(model[at].wrapping_mul(3));
        model[at] = model[at].wrapping_mul(2);
    }
    same(&stream.download(&all)?, &model, "the buffer around both views")
}

pub fn every_group_of_a_grid_runs_once(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (kernel(fixture, "visit")?, fixture.executor.stream()?);
    [[1, 1, 1], [97, 1, 1], [1, 5, 1], [7, 11, 13]].into_iter().try_for_each(|[x, y, z]| {
        let cells = stream.zeros::<u32>(x * y * z)?;
        // SAFETY: there is a cell for each group.
        unsafe { stream.launch(&kernel, Grid::groups_3d(x, y, z), (cells.write(),))? };
        let cell =
            |at| (at % x + 100 * (at / x % y) + 10_000 * (at / x / y) + 1_000_000 * z) as u32;
        same(&stream.download(&cells)?, &Vec::from_iter((0..x * y * z).map(cell)), "the groups")
    })
}

pub fn scalars_of_every_type_arrive(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (kernel(fixture, "widen")?, fixture.executor.stream()?);
    let out = stream.zeros::<i64>(9)?;
    let (small, large) =
        ((200u8, -100i8, 60_000u16, -30_000i16), (u32::MAX, i32::MIN, 1u64 << 62, i64::MIN));
    let args = (
        small.0,
        small.1,
        small.2,
        small.3,
        large.0,
        large.1,
        large.2,
        large.3,
        -2.25f32,
        out.write(),
    );
    // SAFETY: the kernel writes nine elements.
    unsafe { stream.launch(&kernel, Grid::groups(1), args)? };
    let expected =
        [200, -100, 60_000, -30_000, u32::MAX.into(), i32::MIN.into(), 1 << 62, i64::MIN, -9];
    same(&stream.download(&out)?, &expected, "the scalars")
}

pub fn a_double_arrives(fixture: &Fixture<'_>) -> CaseResult {
    if_declared(fixture.executor.description().capabilities.f64, "f64", || {
        let (kernel, stream) = (optional_kernel(fixture, "add_f64")?, fixture.executor.stream()?);
        // No float has this value. The `u32` before it calls for padding.
        let (fraction, sum) = (0.5f64.powi(40), stream.upload(&[2.0])?);
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&kernel, Grid::groups(1), (3u32, 1.0 + fraction, sum.write()))? };
        same(&stream.download(&sum)?, &[6.0 + fraction], "the sum of doubles")
    })
}

pub fn narrow_views_keep_their_offsets(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (optional_kernel(fixture, "step_narrow")?, fixture.executor.stream()?);
    let (a, b) =
        (stream.upload(&Vec::from_iter(0..9u8))?, stream.upload(&Vec::from_iter(0..9u16))?);
    let (c, d) = (stream.zeros::<u8>(9)?, stream.zeros::<u16>(9)?);
    for at in 0..9 {
        let (a, b, c, d) = (a.view(at..)?, b.view(at..)?, c.view(8 - at..)?, d.view(8 - at..)?);
        // SAFETY: the kernel touches the first element of each view.
        unsafe {
            stream.launch(&kernel, Grid::groups(1), (a.read(), b.read(), c.write(), d.write()))?
        };
    }
    same(&stream.download(&c)?, &Vec::from_iter((1..10).rev()), "views of u8")?;
    same(&stream.download(&d)?, &Vec::from_iter((1..10).rev()), "views of u16")
}

pub fn an_empty_buffer_is_null(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (optional_kernel(fixture, "find_null")?, fixture.executor.stream()?);
    let (some, is_null) = (stream.zeros::<u32>(4)?, stream.zeros::<u32>(2)?);
    let (none, end) = (stream.alloc::<u32>(0)?, some.view(4..)?);
    // A backend that keeps an argument from the launch before would show here.
    for (x, y, expected) in [(&some, &some, [0, 0]), (&none, &some, [1, 0]), (&some, &end, [0, 1])]
    {
        // SAFETY: the kernel touches only two elements of the last buffer.
        unsafe { stream.launch(&kernel, Grid::groups(1), (x.read(), y.write(), is_null.write()))? };
        same(&stream.download(&is_null)?, &expected, "whether each pointer is null")?;
    }
    Ok(())
}

pub fn a_kernel_takes_many_buffers(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (kernel(fixture, "many")?, fixture.executor.stream()?);
    // Far enough in that an offset needs more than a few bits.
    let all = stream.zeros::<u32>(3_000_021)?.view(3_000_000..)?;
    let views = (0..21).map(|at| all.view(20 - at..)).collect::<Result<Vec<_>>>()?;
    let args: Vec<Arg<'_>> =
        (0u32..).zip(&views).flat_map(|(a, x)| [x.write(), a.into()]).collect();
    for gated in [false, true] {
        let _gate = gated.then(|| Gate::new(&stream)).transpose()?;
        // SAFETY: one thread touches the first element of each view.
        unsafe { stream.launch(&kernel, Grid::groups(1), &args)? };
    }
    same(&stream.download(&all)?, &Vec::from_iter((0..21).rev().map(|a| 2 * a)), "the sums")
}

pub fn empty_launches_succeed(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (kernel(fixture, "axpy")?, fixture.executor.stream()?);
    let (none, some) = (stream.alloc::<u32>(0)?, stream.upload(&[1u32])?);
    axpy(&stream, &kernel, 1, &none, &none)?;
    // SAFETY: no element is touched, since `n` is 0 or no group runs.
    unsafe {
        stream.launch(&kernel, Grid::groups(2), (1u32, none.read(), none.write(), 0u64))?;
        stream.launch(&kernel, Grid::groups_2d(3, 0), (1u32, some.read(), some.write(), 1u64))?;
        stream.launch(&kernel.module().kernel("nothing")?, Grid::groups(1), ())?;
    }
    same(&stream.download(&some)?, &[1], "a buffer of a launch with no groups")
}

pub fn wrong_launches_are_refused(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream, wrong) =
        (kernel(fixture, "axpy")?, fixture.executor.stream()?, ErrorKind::InvalidArgument);
    let (x, far) = (stream.upload(&[1u32])?, fixture.other_context()?.stream()?);
    let (floats, foreign) = (x.cast::<f32>()?, far.alloc::<u32>(1)?);
    let right: [Arg<'_>; 4] = [1u32.into(), x.read(), x.write(), 0u64.into()];
    // SAFETY: `n` is 0, so even a launch that was wrongly let through would touch nothing.
    let launch =
        |stream: &Stream, grid, args: &[Arg<'_>]| unsafe { stream.launch(&kernel, grid, args) };
    for (at, arg, words) in [
        (0, 1f32.into(), "(`a`) takes u32, but was given f32"),
        (0, (1usize << 40).into(), "the usize"),
        (0, x.read(), "takes u32"),
        (1, 1u64.into(), "takes a buffer"),
        (1, floats.read(), "cast the buffer"),
        (1, foreign.read(), "another context"),
        (2, x.read(), "to write"),
    ] {
        let mut args = right;
        args[at] = arg;
        refused(launch(&stream, Grid::groups(1), &args), wrong, words)?;
    }
    refused(launch(&stream, Grid::groups(1), &right[..3]), wrong, "takes 4 arguments")?;
    refused(launch(&stream, Grid::groups(usize::MAX), &right), wrong, "limit")?;
    refused(launch(&far, Grid::groups(1), &right), wrong, "another context")?;
    refused(kernel.module().kernel("axpi"), wrong, "did you mean \"axpy\"")?;
    axpy(&stream, &kernel, 1, &x, &x)?;
    same(&stream.download(&x)?, &[2], "a launch after refused ones")
}

pub fn launches_are_ordered_across_streams(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, [slow, quick, third]) = (kernel(fixture, "axpy")?, fixture.streams()?);
    let (x, y, hidden) = (quick.zeros(500)?, quick.zeros(500)?, quick.zeros::<u32>(1)?);
    BusyWork::new(fixture)?.enqueue(&slow)?;
    slow.fill(&x, 1)?;
    axpy(&slow, &kernel, 5, &x, &y)?;
    axpy(&quick, &kernel, 2, &y, &x)?;
    same(&third.download(&x)?, &[11; 500], "the second kernel's result")?;

    // The failure comes after the launch is queued, so only a launch that has waited can see it.
    let gate = Gate::failing(&slow)?;
    slow.fill(&hidden, 1)?;
    let args = (1u32, x.read(), hidden.read().indirect(), y.write(), 0u64);
    // SAFETY: `n` is 0.
    unsafe { quick.launch(&kernel, Grid::groups(1), args)? };
    drop(gate);
    refused(slow.synchronize(), ErrorKind::Failed, CAUSE)?;
    refused(quick.synchronize(), ErrorKind::Failed, CAUSE)
}

pub fn threads_share_a_kernel(fixture: &Fixture<'_>) -> CaseResult {
    let kernel = kernel(fixture, "axpy")?;
    on_threads(4, |thread| {
        let (stream, a, len) = (fixture.executor.stream()?, thread as u32 + 1, 10 + thread);
        let (x, y) = (stream.upload(&vec![a; len])?, stream.zeros(len)?);
        (0..300).try_for_each(|_| axpy(&stream, &kernel, a, &x, &y))?;
        same(&stream.download(&y)?, &vec![300 * a * a; len], "one thread's sum")
    })
}

pub fn a_dropped_module_outlives_its_launches(fixture: &Fixture<'_>) -> CaseResult {
    let (kernel, stream) = (kernel(fixture, "axpy")?, fixture.executor.stream()?);
    let x = stream.upload(&[1; 8])?;
    BusyWork::new(fixture)?.enqueue(&stream)?;
    axpy(&stream, &kernel, 1, &x, &x)?;
    let gate = Gate::new(&stream)?;
    axpy(&stream, &kernel, 2, &x, &x)?;
    drop((kernel, gate));
    same(&stream.download(&x)?, &[6; 8], "the result of a dropped module")
}

pub fn bindings_change_later_replays_only(fixture: &Fixture<'_>) -> CaseResult {
    let (axpy, [stream], mut models) =
        (kernel(fixture, "axpy")?, fixture.streams()?, [pattern(1, 77), pattern(2, 77)]);
    let (pair, factor) =
        ([stream.upload(&models[0])?, stream.upload(&models[1])?], Variable::new(2u32));
    let [x, y] = &pair;
    // SAFETY: each element is touched by one thread, and none past the length.
    let graph = fixture.executor.graph(|graph| unsafe {
        graph.launch(&axpy, Grid::cover(77), (factor, x.read(), y.write(), x.len()))
    })?;
    let gate = Gate::new(&stream)?;
    for (from, to, a) in [(0, 1, 2), (1, 0, 5), (0, 1, 3)] {
        graph.bind(x, &pair[from]).and(graph.bind(y, &pair[to]))?;
        // SAFETY: any factor is sound.
        unsafe { graph.set(factor, a)? };
        // After 16 of them, the backend's own graph serves again.
        for _ in 0..18 {
            stream.replay(&graph)?;
            (0..77).for_each(|at| {
                models[to][at] = models[to][at].wrapping_add(models[from][at].wrapping_mul(a))
            });
        }
    }
    drop(gate);
    refused(
        graph.bind(x, &stream.alloc(78)?),
        ErrorKind::InvalidArgument,
        "77 elements, the other 78",
    )?;
    graph.bind(y, x)?;
    refused(stream.replay(&graph), ErrorKind::InvalidArgument, "overlaps")?;
    same(&stream.download(x)?, &models[0], "x")?;
    same(&stream.download(y)?, &models[1], "y")
}
