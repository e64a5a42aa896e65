//! Closures, plain C, the compiler, and the scheduling of streams.

use std::sync::{Barrier, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use streamexec::host::{C, Closures, Group};
use streamexec::{
    ErrorKind, Executor, Format, Grid, Kernel, Manager, Options, Priority, Result, Source,
};

/// Tests that occupy every worker would stall each other.
static ALL_WORKERS: Mutex<()> = Mutex::new(());

fn host() -> Executor {
    streamexec::open("host").unwrap()
}

fn compile(source: impl Into<Source>) -> Result<Kernel> {
    // SAFETY: the source is our own.
    unsafe { host().compile(source) }?.kernel("k")
}

fn closure(
    declaration: &str,
    body: impl Fn(&Group<'_>) -> Result<()> + Send + Sync + 'static,
) -> Kernel {
    compile(Closures::new().kernel(declaration, body)).unwrap()
}

#[test]
fn a_kernels_panic_fails_its_stream_and_nothing_else() -> Result<()> {
    let kernel = closure("k(u32 *x)", |group| {
        assert!(group.index()[0] != 37, "group 37 gives up");
        Ok(())
    });
    let [doomed, reader, healthy] = [(); 3].map(|()| host().stream().unwrap());
    let (x, copy) = (doomed.zeros::<u32>(1)?, doomed.zeros::<u32>(1)?);
    // SAFETY: the kernel touches nothing.
    unsafe { doomed.launch(&kernel, Grid::groups(100), (x.write(),))? };
    _ = reader.copy(&x, &copy);
    for failed in [doomed.synchronize(), reader.synchronize(), healthy.download(&copy).map(drop)] {
        let message = failed.unwrap_err().to_string();
        assert_eq!(message, "host:0: cannot run k: it panicked: group 37 gives up");
    }
    healthy.fill(&x, 5)?;
    // SAFETY: as above.
    unsafe { healthy.launch(&kernel, Grid::groups(37), (x.write(),))? };
    assert_eq!(healthy.download(&x)?, [5]);
    Ok(())
}

#[test]
fn a_closure_that_misreads_its_arguments_gets_an_error() {
    type Misread = fn(&Group<'_>) -> Result<()>;
    let misreads: [(Misread, &str); 6] = [
        (|group| group.scalar::<u64>(0).map(drop), "argument 0 is u32"),
        (|group| group.cells::<u32>(0).map(drop), "argument 0 is u32"),
        (|group| group.slice::<f32>(1).map(drop), "cannot give as f32"),
        (|group| group.slice::<u32>(1).map(drop), "shares bytes with a written buffer"),
        (|group| group.cells::<[u8; 3]>(2).map(drop), "not a whole number"),
        (|group| group.scalar::<u32>(3).map(drop), "does not exist"),
    ];
    for (misread, cause) in misreads {
        let (kernel, stream) =
            (closure("k(u32 n, const u32 *x, void *y)", misread), host().stream().unwrap());
        let x = stream.zeros::<u32>(2).unwrap();
        // SAFETY: the kernel touches nothing.
        unsafe { stream.launch(&kernel, Grid::groups(1), (1u32, x.read(), x.write())).unwrap() };
        let message = stream.synchronize().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn plain_c_has_the_systems_headers() -> Result<()> {
    let text = "#include <stdint.h>\n#include <string.h>\n#include <math.h>\n\
        size_t index_of(size_t x) { return x; }\n\
        KERNEL void k(const uint8_t *text, double *out) {\n\
            out[GROUP_X] = cbrt(index_of(strlen((const char *)text)) * 9.0) + GROUP_X; }";
    let (kernel, stream) =
        (compile(Source::text(C, text).with_compiler_option("-O1"))?, host().stream()?);
    let (text, out) = (stream.upload(b"abc\0")?, stream.zeros::<f64>(2)?);
    // SAFETY: the text ends in a NUL, and each group writes its own element.
    unsafe { stream.launch(&kernel, Grid::groups(2), (text.read(), out.write()))? };
    assert_eq!(Vec::from_iter(stream.download(&out)?.iter().map(|x| *x as f32)), [3.0, 4.0]);
    Ok(())
}

#[test]
fn source_that_would_harm_the_process_is_refused() {
    let portable =
        |body: &str| Source::portable(format!("KERNEL void k(u8 *x, u32 n) {{ {body} }}"));
    let stack = "FOR(i, 0, n) big[i] = i; FOR(i, 0, n) x[i] = big[x[i]];";
    for (source, kind, words) in [
        (
            portable("").with_compiler_option("-ffast-math"),
            ErrorKind::InvalidArgument,
            "outside the kernel",
        ),
        (
            portable("").with_compiler_option("-DA=1 -DB=2"),
            ErrorKind::InvalidArgument,
            "several options",
        ),
        (portable("").with_compiler_option("-no-such"), ErrorKind::Compile, "-no-such"),
        (portable("void absent(void); absent();"), ErrorKind::Compile, "absent"),
        (portable(&format!("SHARED u8 big[1 << 24]; {stack}")), ErrorKind::Compile, "frame"),
        (portable(&format!("SHARED u8 big[n]; {stack}")), ErrorKind::Compile, "variable length"),
        (portable("ONCE ATOMIC_ADD(x, 1);"), ErrorKind::Compile, "_Generic"),
        (Source::text(Format::new("ptx"), ""), ErrorKind::Unsupported, "rust-closures"),
    ] {
        let error = compile(source).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    }
}

#[test]
fn a_compiler_that_is_named_has_to_exist() {
    let platform = Manager::with_linked().platform("host").unwrap();
    let error = platform.initialize(&Options::new().with("cc", "no-such-cc -m64")).unwrap_err();
    assert!(error.to_string().contains("\"no-such-cc -m64\", which is no program"), "{error}");
}

#[test]
#[cfg(unix)]
fn a_compilers_path_may_have_spaces_and_options_after_it() -> Result<()> {
    let folder = tempfile::Builder::new().prefix("Program Files").tempdir().unwrap();
    let path = folder.path().join("my cc");
    std::os::unix::fs::symlink("/usr/bin/env", &path).unwrap();
    for quote in ["", "\"", "'"] {
        let command = format!(" {quote}{}{quote}  cc -DVALUE=7 ", path.display());
        let platform = Manager::with_linked().platform("host")?;
        platform.initialize(&Options::new().with("cc", &command))?;
        let executor = platform.executor(0)?;
        let source = Source::portable("KERNEL void k(u32 *x) { ONCE x[0] = VALUE; }");
        let stream = executor.stream()?;
        let x = stream.zeros::<u32>(1)?;
        // SAFETY: the source is our own, and writes one element.
        unsafe {
            stream.launch(&executor.compile(source)?.kernel("k")?, Grid::groups(1), (x.write(),))?
        };
        assert_eq!(stream.download(&x)?, [7]);
    }
    Ok(())
}

#[test]
fn large_copies_and_fills_are_whole() -> Result<()> {
    let (stream, len) = (host().stream()?, 5_000_003);
    let (source, target) = (stream.zeros::<u32>(len)?, stream.zeros::<u32>(len)?);
    stream.fill(&source.view(1..)?, 0x0102_0304)?;
    let rows =
        streamexec::Rows::new(49, 100_001).with_source_pitch(100_002).with_target_pitch(100_003);
    stream.copy_2d(&source, &target, rows)?;
    let copied = |at: usize| at > 0 && at / 100_003 < 49 && at % 100_003 < 100_001;
    assert!(
        target.map()?.iter().enumerate().all(|(at, x)| *x == u32::from(copied(at)) * 0x0102_0304)
    );
    Ok(())
}

#[test]
fn a_copy_that_each_thread_has_one_share_of_is_whole() -> Result<()> {
    let (stream, len) = (host().stream()?, 17_000_003);
    let (source, target) =
        (stream.upload(&Vec::from_iter(1..=len))?, stream.zeros(len as usize + 2)?);
    stream.copy(&source, &target.view(1..=source.len())?)?;
    assert!(target.map()?.iter().copied().eq((0..=len).chain([0u32])));
    Ok(())
}

#[test]
fn a_launch_runs_on_every_worker_at_once() -> Result<()> {
    let (_alone, units) = (ALL_WORKERS.lock(), host().description().compute_units as usize);
    let all = Barrier::new(units);
    let kernel = closure("k()", move |_| {
        all.wait();
        Ok(())
    });
    let stream = host().stream()?;
    for _ in 0..200 {
        // SAFETY: the kernel touches nothing.
        unsafe { stream.launch(&kernel, Grid::groups(units), ())? };
        assert!(stream.record()?.wait_timeout(Duration::from_secs(120))?);
    }
    Ok(())
}

#[test]
fn a_free_worker_takes_the_most_urgent_stream() -> Result<()> {
    let (_alone, (entered, has_entered)) = (ALL_WORKERS.lock(), mpsc::channel());
    let mut gates = Vec::new();
    for _ in 0..host().description().compute_units {
        let ((gate, opened), entered) = (mpsc::channel::<()>(), entered.clone());
        let opened = Mutex::new(opened);
        let kernel = closure("k()", move |_| {
            entered.send(()).unwrap();
            _ = opened.lock().recv();
            Ok(())
        });
        // SAFETY: the kernel touches nothing.
        unsafe { host().stream()?.launch(&kernel, Grid::groups(1), ())? };
        has_entered.recv().unwrap();
        gates.push(gate);
    }
    let (ran, has_run) = mpsc::channel();
    let kernel = closure("k(u8 name)", move |group| {
        group.scalar::<u8>(0).map(|name| ran.send(name).unwrap())
    });
    for (name, priority) in
        [(b'l', Priority::Low), (b'n', Priority::Normal), (b'h', Priority::High)]
    {
        // SAFETY: the kernel touches nothing.
        unsafe {
            host().stream_with_priority(priority)?.launch(&kernel, Grid::groups(1), (name,))?
        };
    }
    gates.pop();
    assert_eq!(Vec::from_iter(has_run.iter().take(3)), b"hnl");
    Ok(())
}

#[test]
fn the_description_has_real_memory_and_instruction_sets() {
    let (executor, baseline) = (host(), if cfg!(target_arch = "x86_64") { "sse2" } else { "neon" });
    assert!(executor.description().attributes["instruction_sets"].contains(baseline));
    let stats = executor.memory_stats().unwrap();
    assert!((1 << 20..stats.device_total_bytes).contains(&stats.device_free_bytes.unwrap()));
    assert!(stats.device_total_bytes < 1 << 50);
}

#[test]
fn the_dialects_own_headers_add_no_warning_to_a_log() {
    let source = Source::portable(
        "#define STREAMEXEC_DIALECT 2\nKERNEL void k(float *x) { ONCE *x = missing; }",
    );
    // SAFETY: it does not compile.
    let error = unsafe { streamexec::open("host").unwrap().compile(source) }.unwrap_err();
    assert!(
        error.log().is_some_and(|log| log.contains("missing") && !log.contains("warning")),
        "{error}"
    );
}
