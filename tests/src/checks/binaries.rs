//! Portable source that is compiled ahead of time.

use streamexec::{ErrorKind, Executor, Format, Grid, Module, Result, Source};

/// A source with teams, lanes, a define, and a kernel that is left out.
pub fn source() -> Source {
    let text = "#define STREAMEXEC_DIALECT 2
        KERNEL void sums(const T *restrict x, const void *unused, float *y, u16 width) {
            FOR_TEAMS(r, 0, 2) { FOR_LANES_SUM(s, i, 0, width / 8) s += load8_f32(x + r * width + i * 8); ONCE y[r] = s; }
        }
        #if 0
        KERNEL void absent(void) {}
        #endif";
    Source::portable(text).with_define("T", "float").with_members(32)
}

/// For the sources and binaries of these checks.
pub fn compile(executor: &Executor, source: Source) -> Result<Module> {
    // SAFETY: the source is our own, or is refused before any of it runs.
    unsafe { executor.compile(source) }
}

/// As a program would read it from a file.
pub fn of(bytes: &[u8]) -> Source {
    Source::binary(Format::PORTABLE_BINARY, bytes)
}

/// Runs a module of [`source`], on views, and with arguments that have to be refused.
pub fn run(module: &Module) -> Result<()> {
    assert_eq!(module.kernel_names(), ["sums"]);
    let (kernel, stream) = (module.kernel("sums")?, module.executor().stream()?);
    let x = stream.upload(&Vec::from_iter((0..33u8).map(f32::from)))?.view(1..)?;
    let (y, one) = (stream.zeros::<f32>(3)?, Grid::groups(1));
    // SAFETY: there are two rows of 16, and two results.
    unsafe {
        stream.launch(&kernel, one, (x.read(), x.read(), y.view(1..)?.write(), 16u16))?;
        let error = stream.launch(&kernel, one, (x.read(), x.read(), y.read(), 16u16)).unwrap_err();
        assert!(error.to_string().contains("`y`"), "{error}");
    }
    assert_eq!(stream.download(&y)?, [0.0, 136.0, 392.0]);
    Ok(())
}

/// Gives the binary's bytes.
pub fn check(executor: &Executor) -> Result<Vec<u8>> {
    let bytes = compile(executor, source())?.binary()?.as_binary()?.to_vec();
    let loaded = compile(executor, of(&bytes))?;
    run(&loaded).and_then(|()| run(&compile(executor, loaded.binary()?)?))?;
    let changed = |at: usize| [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat();
    for (source, kind, words) in [
        (of(&bytes[..bytes.len() - 1]), ErrorKind::Compile, "cut short"),
        (of(&changed(bytes.len() / 2)), ErrorKind::Compile, "damaged"),
        (of(&changed(8)), ErrorKind::Compile, "later release"),
        (of(b""), ErrorKind::Compile, "not from Module::binary"),
        (of(&bytes).with_define("T", "u32"), ErrorKind::InvalidArgument, "keeps the defines"),
    ] {
        let error = compile(executor, source).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    Ok(bytes)
}
