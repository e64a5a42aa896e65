//! The checks of a launch that are the same on every backend.

use half::{bf16, f16};
use streamexec::ErrorKind::{Busy, InvalidArgument};
use streamexec::host::Closures;
use streamexec::{Arg, Claims, Grid, Result};

use crate::support::assert_error;

#[test]
fn one_kind_of_float_does_not_pass_for_another() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let kernels = ["f16", "bf16", "f32", "u16"]
        .iter()
        .fold(Closures::new(), |all, of| all.kernel(&format!("{of}_(const {of} *x)"), |_| Ok(())));
    // SAFETY: the kernels do nothing.
    let module = unsafe { stream.executor().compile(kernels) }?;
    // SAFETY: as above.
    let launch =
        |name, x: Arg<'_>| unsafe { stream.launch(&module.kernel(name)?, Grid::groups(1), [x]) };
    let (halves, brains) = (stream.upload(&[f16::ONE; 4])?, stream.upload(&[bf16::ONE; 4])?);
    let (pairs, doubles) = (halves.cast::<[f16; 2]>()?, halves.cast::<[f64; 1]>()?);
    for (name, x) in [
        ("f16_", halves.read()),
        ("f16_", pairs.read()),
        ("bf16_", brains.read()),
        ("u16_", brains.read()),
    ] {
        launch(name, x)?;
    }
    for (name, x, given) in [
        ("bf16_", halves.read(), "::f16"),
        ("bf16_", pairs.read(), "::f16"),
        ("f16_", brains.read(), "::bf16"),
        ("f32_", halves.read(), "::f16"),
        ("f32_", doubles.read(), "f64"),
    ] {
        assert_error(launch(name, x), InvalidArgument, &[name, "`x`", given]);
    }
    let error = launch("f32_", stream.upload(&[1u32])?.read()).unwrap_err();
    assert_eq!(error.fix(), Some("cast the buffer"), "{error}");
    Ok(())
}

#[test]
fn a_frozen_or_mapped_argument_is_named() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (x, y) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    // SAFETY: the kernel does nothing.
    let module = unsafe {
        stream.executor().compile(Closures::new().kernel("idle(u32 *x, u32 *y)", |_| Ok(())))
    }?;
    // SAFETY: as above.
    let launch = || unsafe {
        stream.launch(&module.kernel("idle")?, Grid::groups(1), (x.write(), y.write()))
    };
    assert_error(x.map().and_then(|_guard| launch()), Busy, &["idle", "argument 0 (`x`)", "guard"]);
    y.freeze()?;
    assert_error(launch(), InvalidArgument, &["idle", "argument 1 (`y`)", "frozen"]);
    stream.synchronize()
}

#[test]
fn untyped_bytes_suit_any_pointer_and_claims_keep_their_unit() -> Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let idle = Closures::new().kernel("idle(f64 *x)", |_| Ok(()));
    // SAFETY: the kernel does nothing.
    let idle = unsafe { stream.executor().compile(idle) }?.kernel("idle")?;
    // SAFETY: as above.
    let launch = |x: Arg<'_>| unsafe { stream.launch(&idle, Grid::groups(1), [x]) };
    let bytes = stream.zeros::<u8>(32)?;
    assert_error(launch(bytes.write()), InvalidArgument, &["`x`", "u8"]);
    launch(bytes.write().untyped())?;
    assert_error(launch(bytes.view(4..)?.write().untyped()), InvalidArgument, &["aligned"]);
    assert_error(launch(bytes.cast::<f32>()?.write().untyped()), InvalidArgument, &["f32"]);

    let (x, claims) = (bytes.cast::<f64>()?, Claims::new().write(2..3));
    let claiming = || launch(x.write().claiming(&claims).untyped());
    x.view(..2)?.map().and_then(|_guard| claiming())?;
    assert_error(x.view(2..)?.map().and_then(|_guard| claiming()), Busy, &["guard"]);
    stream.synchronize()
}
