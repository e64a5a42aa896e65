//! Things that have to be tried in a process of their own. The first argument names one, and the
//! second the device.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use streamexec::host::Closures;
use streamexec::machine::{Leases, Machine, MachineConfig, RankDevice};
use streamexec::{
    DeviceOptions, ErrorKind, Executor, Grid, Kernel, Manager, Result, Selector, Source, WaitMode,
    backend,
};
use streamexec_tests::plain;

const SPIN: &str = "
    KERNEL void spin(u32 *x, u32 turns) {
        ONCE for (u32 turn = 0; turn < turns; turn++) x[0] = (x[0] * 1664525u + 1u) ^ (x[0] >> 9);
    }";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let spec = arguments[1].as_str();
    match arguments[0].as_str() {
        "choose" => {
            // Not even a panic that the library would catch is allowed.
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic);
                std::process::abort();
            }));
            let selection = Selector::new(spec).select(Manager::global())?;
            let stream = selection.executor.stream()?;
            assert_eq!(stream.download(&stream.upload(&[7u8])?)?, [7]);
            println!("{}", selection.executor);
            for other in selection.passed_over {
                println!("{} {:?}", other.spec, other.error.map(|error| error.kind()));
            }
        }
        "cached" => cached()?,
        "exit-busy" => exit_busy(spec)?,
        "compile" => println!("{}", spin(&streamexec::open(spec)?)?.name()),
        "constructor" => compile_in_a_constructor(spec, &arguments[2])?,
        "gain" => println!("{}", gain(spec, &arguments[2])?),
        "relay" => relay(spec, &arguments[2])?,
        "rank" => rank(spec)?,
        "rank-holds" => rank_holds(spec)?,
        "racy-kernel" => racy_kernel(spec)?,
        "race" => race(spec),
        "fork" => fork(spec)?,
        "exit" => exit_with_queued_work(spec, false)?,
        "exit-held" => exit_with_queued_work(spec, true)?,
        "exit-idle" => exit_with_an_idle_executor()?,
        "long-row" => long_row()?,
        "workers" => workers()?,
        "blocking" => println!("{}", cost_of_waiting(spec, WaitMode::Block)?),
        "spinning" => println!("{}", cost_of_waiting(spec, WaitMode::Spin)?),
        other => panic!("no scenario {other}"),
    }
    Ok(())
}

fn spin(executor: &Executor) -> Result<Kernel> {
    // SAFETY: the source is our own.
    unsafe { executor.compile(Source::portable(SPIN)) }?.kernel("spin")
}

/// The constructor of `library` raises `SIGUSR1`, so the handler runs with the loader's lock held.
fn compile_in_a_constructor(spec: &str, library: &str) -> Result<()> {
    static EXECUTOR: OnceLock<Executor> = OnceLock::new();
    extern "C" fn compile(_: libc::c_int) {
        println!("{}", spin(EXECUTOR.get().unwrap()).unwrap().name());
    }
    _ = EXECUTOR.set(streamexec::open(spec)?);
    let library = std::ffi::CString::new(library).unwrap();
    // SAFETY: the library is our own. It raises the signal itself, so nothing is interrupted.
    unsafe {
        libc::signal(libc::SIGUSR1, compile as *const () as libc::sighandler_t);
        assert!(!libc::dlopen(library.as_ptr(), libc::RTLD_NOW).is_null());
    }
    Ok(())
}

/// The value of the macro `GAIN`, in a kernel that starts with `before`.
fn gain(spec: &str, before: &str) -> Result<i32> {
    let stream = streamexec::open(spec)?.stream()?;
    let (text, y) =
        (format!("{before}\nKERNEL void k(i32 *y) {{ ONCE y[0] = GAIN; }}"), stream.zeros(1)?);
    // SAFETY: the source is our own, and writes one element.
    unsafe {
        let kernel = stream.executor().compile(Source::portable(text))?.kernel("k")?;
        stream.launch(&kernel, Grid::groups(1), (y.write(),))?;
    }
    Ok(stream.download(&y)?[0])
}

/// One stream, which has this name, makes another wait.
fn relay(spec: &str, name: &str) -> Result<()> {
    let executor = streamexec::open(spec)?;
    let (kernel, one, other) = (spin(&executor)?, executor.stream()?, executor.stream()?);
    let (x, (gate, opened)) = (executor.alloc(1 << 18)?, std::sync::mpsc::channel::<()>());
    one.set_name(name);
    one.callback(move || Ok(_ = opened.recv()))?;
    one.fill(&x, 1u32)?;
    // SAFETY: the kernel touches one element.
    unsafe { other.launch(&kernel, Grid::groups(1), (x.write(), 1000u32))? };
    drop(gate);
    other.synchronize()
}

fn rank(spec: &str) -> Result<()> {
    let kinds = |_: &_| Ok(vec![streamexec::DeviceKind::Simulated; 3]);
    Manager::global().register(plain::platform("trio", kinds, |_| Ok(())))?;
    let own = RankDevice::open(spec)?;
    let device = own.executor().description();
    let holders = Leases::new().holders(&device.identity)?.len();
    let cpus = device.cpus.as_ref().map(|cpus| format!(", on CPUs {cpus}")).unwrap_or_default();
    println!("rank {} has {}, held by {holders}{cpus}", own.local_rank(), own.executor());
    Ok(())
}

/// Prints its device, or why it has none after a moment, and holds it until its input ends.
fn rank_holds(spec: &str) -> Result<()> {
    let kinds = |_: &_| Ok(vec![streamexec::DeviceKind::Simulated; 3]);
    Manager::global().register(plain::platform("trio", kinds, |_| Ok(())))?;
    let own = RankDevice::select(
        &Selector::new(spec),
        Manager::global(),
        &Leases::new(),
        Duration::from_millis(300),
    );
    println!(
        "{}",
        own.as_ref()
            .map_or_else(|error| format!("{:?}", error.kind()), |own| own.executor().to_string())
    );
    _ = std::io::read_to_string(std::io::stdin());
    Ok(())
}

/// For a checker to find.
fn racy_kernel(spec: &str) -> Result<()> {
    let stream = streamexec::open(spec)?.stream()?;
    let source = Source::portable("KERNEL void racy(u32 *x) { FOR(i, 0, 64) x[i / 64] += i; }");
    // SAFETY: the source is our own. Its race is on a simulated device, and nothing reads the result.
    unsafe {
        let kernel = stream.executor().compile(source)?.kernel("racy")?;
        stream.launch(&kernel, Grid::groups(1), (stream.zeros::<u32>(1)?.write(),))?;
    }
    stream.synchronize()
}

fn race(platform: &str) {
    let start = Barrier::new(32);
    let list = |private: bool| {
        let own = Manager::with_linked();
        start.wait();
        if private { &own } else { Manager::global() }
            .platform(platform)
            .unwrap()
            .devices()
            .unwrap()
    };
    let lists: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..32).map(|at| scope.spawn(move || list(at % 2 == 0))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(lists.iter().all(|list| *list == lists[0]));
}

fn fork(spec: &str) -> Result<()> {
    let executor = streamexec::open(spec)?;
    let (kernel, stream) = (spin(&executor)?, executor.stream()?);
    let (buffer, (gate, opened)) = (stream.upload(&[5u32])?, std::sync::mpsc::channel::<()>());
    stream.callback(move || Ok(opened.recv()?))?;
    let event = stream.record()?;
    let machine = Machine::new(&MachineConfig::new().with_platform(spec))?;
    machine.default_stream(0)?;
    // SAFETY: the child only makes calls that take no lock, and then ends.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let errors = [
            streamexec::open(spec).err(),
            executor.alloc::<u8>(1).err(),
            executor.stream().err(),
            executor.trim().err(),
            stream.synchronize().err(),
            stream.download(&buffer).err(),
            stream.fill(&buffer, 1).err(),
            buffer.map().err(),
            event.wait().err(),
            machine.default_stream(0).err(),
            machine.raise_barrier().err(),
            kernel.module().kernel("spin").err(),
        ];
        drop((executor, kernel, stream, buffer, event));
        let wrong =
            errors.iter().position(|e| e.as_ref().is_none_or(|e| e.kind() != ErrorKind::Forked));
        std::process::exit(wrong.map_or(0, |at| 100 + at as i32));
    }
    let mut status = -1;
    // SAFETY: the status is written to a live integer.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    gate.send(()).unwrap();
    assert_eq!(stream.download(&buffer)?, [5]);
    Ok(())
}

/// If the work is `held`, it reaches the device only during the exit.
fn exit_with_queued_work(spec: &str, held: bool) -> Result<()> {
    extern "C" fn dawdle() {
        thread::sleep(Duration::from_millis(500));
    }
    // This runs after the drivers' destructors, and gives their threads time to trip over those.
    // SAFETY: the handler only sleeps.
    unsafe { libc::atexit(dawdle) };
    let executor = streamexec::open(spec)?;
    let (kernel, stream, stalled) = (spin(&executor)?, executor.stream()?, executor.stream()?);
    let x = stream.zeros::<u32>(1)?;
    stalled.callback(|| {
        loop {
            thread::park()
        }
    })?;
    if held {
        stream.callback(|| {
            thread::sleep(Duration::from_millis(20));
            Ok(())
        })?;
    }
    // Few enough for a GPU's queue, which would block this thread once it is full.
    for _ in 0..100 {
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&kernel, Grid::groups(1), (x.write(), u32::MAX))? };
    }
    stream.record().map(drop)
}

/// Leaves an executor in the cache, which prints if it is ever dropped.
fn exit_with_an_idle_executor() -> Result<()> {
    struct Loud;
    // SAFETY: the memory is `Plain`'s.
    unsafe impl backend::Executor for Loud {
        fn allocate(&self, request: &backend::AllocateRequest) -> Result<Box<dyn backend::Memory>> {
            plain::Plain.allocate(request)
        }

        fn stream(&self, request: &backend::StreamRequest) -> Result<Box<dyn backend::Stream>> {
            plain::Plain.stream(request)
        }
    }
    impl Drop for Loud {
        fn drop(&mut self) {
            println!("the device was closed");
        }
    }
    let describe = |_: &_| Ok(vec![plain::device("loud", 0, streamexec::DeviceKind::Simulated)]);
    // SAFETY: the description declares nothing optional.
    let platform = unsafe { plain::scripted("loud", describe, |_| Ok(Box::new(Loud))) };
    Manager::global().register(platform)?;
    streamexec::open("loud").map(drop)
}

/// The status files of this process's threads that have this name.
fn threads(name: &str) -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let all = tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    all.filter(|status| status.starts_with(&format!("Name:\t{name}"))).collect()
}

fn field(status: &str, name: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

/// Uses 10,000 streams of two managers, and prints the device, the threads and the workers' masks.
fn workers() -> Result<()> {
    let executors = [streamexec::open("host")?, Manager::with_linked().open("host")?];
    let streams = (0..10_000).map(|at| executors[at % 2].stream()).collect::<Result<Vec<_>>>()?;
    let buffers = streams.iter().map(|stream| stream.upload(&[1u8])).collect::<Result<Vec<_>>>()?;
    assert!(buffers.iter().all(|buffer| *buffer.map().unwrap() == [1]));
    let device = executors[0].description();
    let switches = || {
        let workers = threads("sx-worker");
        let asleep = workers.iter().all(|status| field(status, "State:").starts_with('S'));
        let counts = workers.iter().map(|status| field(status, "voluntary_ctxt_switches:"));
        (asleep && workers.len() >= device.compute_units as usize).then(|| Vec::from_iter(counts))
    };
    // This ends only once the workers sleep, and stay asleep.
    let mut before = None;
    while before.is_none() || before != switches() {
        before = switches();
        thread::sleep(Duration::from_millis(300));
    }
    println!("{} {} {}", device.identity, device.compute_units, threads("").len());
    threads("sx-worker")
        .iter()
        .for_each(|status| println!("cpus:{}", field(status, "Cpus_allowed_list:")));
    Ok(())
}

fn cpu_time(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the time is written to a live struct.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The share of a core that waiting for a long kernel takes. On the host the kernel's
/// first group sleeps, and all threads count. Elsewhere it computes, and the waiting thread counts.
fn cost_of_waiting(spec: &str, mode: WaitMode) -> Result<f64> {
    let executor = Selector::new(spec).with_options(DeviceOptions::new().with_wait(mode)).open()?;
    let (stream, (started, has_started)) = (executor.stream()?, std::sync::mpsc::channel());
    let clock = if spec == "host" {
        let closures = Closures::new().kernel("nap()", move |group| {
            if group.index()[0] == 0 {
                started.send(()).unwrap();
                thread::sleep(Duration::from_millis(400));
            }
            Ok(())
        });
        // SAFETY: the closure touches no buffer.
        unsafe { stream.launch(&executor.compile(closures)?.kernel("nap")?, Grid::groups(2), ())? };
        has_started.recv().unwrap();
        libc::CLOCK_PROCESS_CPUTIME_ID
    } else {
        let x = stream.zeros::<u32>(1)?;
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&spin(&executor)?, Grid::groups(1), (x.write(), 600_000_000u32))? };
        libc::CLOCK_THREAD_CPUTIME_ID
    };
    let (start, used) = (Instant::now(), cpu_time(clock));
    stream.synchronize()?;
    Ok((cpu_time(clock) - used) / start.elapsed().as_secs_f64())
}

/// Uses the module cache as a backend does.
fn cached() -> Result<()> {
    let source = streamexec::Source::portable("").with_compiler_option("-O1");
    let load = |code: &[u8]| Ok(format!("loaded {}", String::from_utf8_lossy(code)));
    let build = || Ok(("built".to_owned(), Some(b"the code".into())));
    let outcome = backend::load_or_build(&source, &["the text", "the compiler"], load, build)?;
    println!("{outcome}");
    Ok(())
}

/// Exits while other threads compile, and call the driver.
fn exit_busy(spec: &str) -> Result<()> {
    extern "C" fn dawdle() {
        thread::sleep(Duration::from_millis(300));
    }
    // SAFETY: the handler only sleeps.
    unsafe { libc::atexit(dawdle) };
    let (executor, (started, start)) = (streamexec::open(spec)?, std::sync::mpsc::channel());
    let stream = executor.stream()?;
    thread::spawn(
        move || while stream.zeros::<u8>(1).and_then(|_| stream.synchronize()).is_ok() {},
    );
    thread::spawn(move || {
        for turn in 0u64.. {
            let text = format!("KERNEL void k(u64 *x) {{ ONCE x[0] = {turn}; }}");
            // SAFETY: the source is our own.
            _ = started
                .send(unsafe { executor.compile(streamexec::Source::portable(text)) }.map(drop));
        }
    });
    start.recv().unwrap().map(|()| thread::sleep(Duration::from_millis(5)))
}

/// A product of one long row, with room in the address space for no copy of that.
fn long_row() -> Result<()> {
    const K: usize = 50_000_000;
    let stream = streamexec::open("host")?.stream()?;
    let (row, result) = (stream.zeros::<f32>(K)?, stream.zeros::<f32>(1)?);
    stream.fill(&row.view(K - 3..)?, 2.0)?;
    let gemm = |k| streamexec::plugins::blas::Gemm::new(1, 1, k).run(&stream, &row, &row, &result);
    gemm(1).and_then(|()| stream.synchronize())?;
    let pages: u64 =
        fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    // SAFETY: the limit is read from a live struct.
    unsafe {
        let most = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (100 << 20);
        assert_eq!(
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: most, rlim_max: most }),
            0
        );
    }
    gemm(K)?;
    println!("{:?}", stream.download(&result)?);
    Ok(())
}
