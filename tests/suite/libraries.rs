//! Backends in shared libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use streamexec::ErrorKind::{self, *};
use streamexec::backend::Registration;
use streamexec::{
    DeviceOptions, ExecutorConfig, Grid, Manager, Options, Partition, PlatformId, Result, Source,
};
use streamexec_conformance::{Outcome, Suite};

use crate::support::{assert_error, eventually, manager, outcome, output, scenario};

const CURRENT: &str = "../crates/streamexec-abi/include";

/// Each name has a file of its own, and so its own state.
fn build(name: &str, source: &str, header: &str, change: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c libraries");
    fs::create_dir_all(&folder).unwrap();
    let (mut cc, library) = (Command::new("cc"), folder.join(format!("{name}.so")));
    cc.args("-std=c99 -pedantic -Wall -Wextra -Werror -O1 -shared -fPIC -pthread".split(' '));
    cc.args(["-fvisibility=hidden", "-I../crates/streamexec-abi/examples", "-I", header]);
    cc.args((name == "few groups").then_some("-DFEW_GROUPS"));
    output(cc.arg(format!("-DCHANGE={change}")).arg(source).arg("-ldl").arg("-o").arg(&library));
    library
}

fn conveyor(name: &str, header: &str) -> PathBuf {
    build(name, "libraries/conveyor.c", header, "")
}

fn altered(name: &str, change: &str) -> PathBuf {
    build(name, "libraries/altered.c", CURRENT, change)
}

fn built_by_cargo(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(format!("lib{name}.so"))
}

fn load(path: impl AsRef<Path>) -> Result<Registration> {
    // SAFETY: the libraries are our own.
    unsafe { streamexec::abi::load(path) }
}

/// Returns how many cases were skipped.
#[track_caller]
fn skips(library: &Path) -> usize {
    let suite = Suite::new(load(library).unwrap());
    let is_skipped = |name: &&str| match suite.run(name) {
        Outcome::Failed(why) => panic!("{name}: {why}"),
        other => other != Outcome::Passed,
    };
    Suite::names().filter(is_skipped).count()
}

mod written_in_c {
    use super::*;

    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| conveyor("conveyor", CURRENT));

    streamexec_conformance::conformance!(Suite::new(load(&*LIBRARY).unwrap()));
}

#[test]
fn the_exported_host_skips_no_case() {
    assert_eq!(skips(&built_by_cargo("exported_host")), 0);
}

#[test]
fn the_exported_host_gives_and_loads_binaries() -> Result<()> {
    let manager = manager([load(built_by_cargo("exported_host"))?]);
    streamexec_tests::checks::binaries::check(&manager.open("auto")?).map(drop)
}

#[test]
fn a_library_built_against_the_first_header_runs_random_kernels() -> Result<()> {
    let executor =
        manager([load(conveyor("first at random", "libraries/first-header"))?]).open("conveyor")?;
    streamexec_tests::checks::random_kernels::agree_with_unoptimised_c(&executor, 1, 2)
}

#[test]
fn a_library_built_against_the_first_header_skips_no_case() {
    assert_eq!(skips(&conveyor("first", "libraries/first-header")), 0);
}

#[test]
fn the_required_entries_suffice_in_a_shorter_table_and_in_a_longer_one() {
    let minimal = build("minimal", "../crates/streamexec-abi/examples/minimal.c", CURRENT, "");
    let optional = ["optional::", "kernels::", "dialect::"];
    let optional = Suite::names().filter(|name| optional.iter().any(|g| name.starts_with(g)));
    let libraries = [minimal, altered("older", "older()"), altered("newer", "newer()")];
    assert_eq!(libraries.map(|library| skips(&library)), [optional.count(); 3]);
}

#[test]
fn a_device_with_few_groups_covers_any_number_of_elements() -> Result<()> {
    let executor = manager([load(conveyor("few groups", CURRENT))?]).open("conveyor")?;
    let (source, stream) =
        ("KERNEL void k(u8 *x, i64 n) { FOR_ALL(i, n) x[i] += 1; }", executor.stream()?);
    let x = stream.zeros::<u8>(3_000_001)?;
    // SAFETY: the source is our own, and stays within `n` elements.
    unsafe {
        let kernel = executor.compile(Source::portable(source))?.kernel("k")?;
        stream.launch(&kernel, Grid::cover(x.len()), (x.write(), x.len()))?;
    }
    assert!(stream.download(&x)?.iter().all(|x| *x == 1));
    streamexec_tests::checks::rng::check(&executor)?;
    streamexec_tests::checks::dnn::check(&executor, 0..16)?;
    streamexec_tests::checks::blas::check(&executor)
}

#[test]
fn the_exported_host_is_described_as_the_linked_one_is() -> Result<()> {
    let both = manager([load(built_by_cargo("exported_host"))?, streamexec::host::registration()]);
    let (exported, linked) = (both.platform("exported")?, both.platform("host")?);
    let [parts, mut expected] = [&exported, &linked]
        .map(|platform| platform.partition(0, &Partition::Equally(1)).unwrap().devices().unwrap());
    expected.iter_mut().for_each(|d| {
        d.capabilities.formats.retain(|f| !f.is_of_objects());
        d.capabilities.dlpack_type = None;
    });
    assert_eq!((parts, exported.option_keys()?), (expected, linked.option_keys()?));
    assert_ne!(exported.executor(0)?, linked.executor(0)?);
    // SAFETY: there is nothing to run.
    let compiled = unsafe { exported.executor(0)?.compile(streamexec::host::Closures::new()) };
    assert_error(compiled, Unsupported, &["does not load rust-closures"]);
    Ok(())
}

#[test]
fn options_peers_failures_and_resets_cross_the_table_and_no_handle_is_left() -> Result<()> {
    let registration = load(conveyor("watched", CURRENT))?;
    let state = || {
        let probe = manager([registration.clone()]).platform("conveyor").unwrap();
        probe.devices().unwrap()[0].attributes["state"].clone()
    };
    let manager = manager([registration.clone()]);
    let platform = manager.platform("Belt")?;
    assert_eq!(platform, manager.platform_by_id(PlatformId::from_bits(0xbe17))?);
    let colour = |colour| platform.initialize(&Options::new().with("colour", colour));
    assert_error(colour("plaid"), InvalidArgument, &["watched.so", "plaid is no colour"]);
    colour("red")?;
    {
        let options = Options::parse(["pace=slow", "memory_limit=25%", "wait=yield"])?;
        let config = ExecutorConfig::new(1).with_options(DeviceOptions::parse(&options)?);
        let (far, near) = (platform.executor(0)?.stream()?, platform.executor(config)?.stream()?);
        assert!(state().ends_with("device 1 red slow limit 268435456 wait 2"), "{}", state());
        assert_eq!(near.executor().description().numa_node, Some(1));

        assert!(platform.can_access_peer(1, 0)?);
        near.executor().enable_peer_access(far.executor())?;
        let (x, y) = (near.zeros::<u8>(1 << 20)?, far.alloc(1 << 20)?);
        near.fill(&x, 3).and_then(|()| near.copy(&x, &y))?;
        assert_eq!(y.map()?[1 << 19], 3);
        assert_eq!(near.executor().memory_stats()?.device_free_bytes, Some((1 << 30) - (1 << 20)));

        // SAFETY: the source is our own, and the kernel touches nothing.
        unsafe {
            let idle = near.executor().compile(Source::portable("KERNEL void k(u8 *x) {}"))?;
            assert_error(
                near.executor().compile(Source::portable("oops")),
                Compile,
                &["<source>:1:"],
            );
            near.launch(&idle.kernel("k")?, Grid::groups(1).with_shared_bytes(1), (x.write(),))?;
        }
        assert_error(near.synchronize(), Failed, &["conveyor:1", "the belt jammed"]);
        // The device may not have skipped this yet.
        assert!(near.fill(&x, 0).is_err());
        assert_error(near.check(), Failed, &["the belt jammed"]);
        near.executor().stream()?.check()?;
    }
    eventually(|| platform.reset().is_ok());
    // The platform's own, and the probe's.
    eventually(|| state().starts_with("2 handles, 1 resets"));
    Ok(())
}

#[test]
fn no_panic_leaves_a_library() -> Result<()> {
    let work = |place| {
        let platform = manager([load(built_by_cargo("panicky"))?]).platform("panicky")?;
        platform.initialize(&Options::new().with("in", place))?;
        let stream = platform.executor(0)?.stream()?;
        stream.upload(&[1u8]).and_then(|_| stream.synchronize())?;
        stream.executor().trim()
    };
    for (places, kind) in [
        (&["devices", "open", "stream", "allocate"][..], Failed),
        (&["copy", "record", "query"], Lost),
    ] {
        for place in places {
            assert_error(work(place), kind, &[&format!("it panicked: oops in {place}")]);
        }
    }
    assert_eq!(work("drop")?, 64);
    Ok(())
}

#[test]
fn a_bad_library_names_its_file_and_cause_and_harms_no_other_platform() -> Result<()> {
    let (folder, good) =
        (tempfile::tempdir().unwrap(), fs::read(altered("good", "(void)0")).unwrap());
    let file = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let bad: [(PathBuf, ErrorKind, &str); 21] = [
        (folder.path().join("absent.so"), LibraryMissing, "No such file"),
        ("libc.so.6".into(), LibraryMissing, "No such file"),
        (folder.path().into(), LibraryMissing, "not a file"),
        (file("text.so", b"hello"), LibraryMissing, "not a shared library"),
        (file("half.so", &good[..good.len() / 3]), LibraryMissing, "cut short"),
        (altered("unbound", "void gone(void); gone()"), LibraryMissing, "undefined symbol: gone"),
        (built_by_cargo("cuda_stand_in"), InitFailed, "no symbol streamexec_backend"),
        (altered("future", "t->version = 2"), InitFailed, "major version 2, not 1"),
        (altered("sizeless", "t->size = 0"), InitFailed, "table's size is not set"),
        (altered("shapeless", "d->size = 0"), InitFailed, "device's size is not set"),
        (altered("askew", "d->alignment = 48"), InitFailed, "no power of two"),
        (altered("empty", "*backend = NULL"), InitFailed, "gave no table"),
        (altered("stub", "t->size = offsetof(sx_backend, copy)"), InitFailed, "entry copy is null"),
        (altered("holed", "t->allocate = NULL"), InitFailed, "entry allocate is null"),
        (altered("taken", "t->name = \"CPU\""), Conflict, "clashes with \"host\""),
        (altered("spaced", "t->name = \"a b\""), InvalidArgument, "cannot name a platform"),
        (altered("refusing", "error = &no_licence"), InitFailed, "no licence (code 77); buy one"),
        (altered("unmade", "t->create_platform = create_nothing"), InitFailed, "no licence"),
        (altered("failing", "t->describe = describe_nothing"), InitFailed, "no licence"),
        (altered("boasting", "d->flags = SX_MAPPING"), InitFailed, "entry map is null"),
        (altered("lost", "d->pci_address = \"x\""), InvalidArgument, "not a PCI address"),
    ];
    for (path, kind, cause) in bad {
        let manager = manager([streamexec::host::registration()]);
        let opened =
            load(&path).and_then(|r| manager.register(r)).and_then(|()| manager.open("minimal"));
        assert_error(opened, kind, &[path.to_str().unwrap(), cause]);
        assert_eq!(manager.open("auto")?.to_string(), "host:0");
    }
    Ok(())
}

#[test]
fn loading_a_library_again_by_any_path_is_silent() -> Result<()> {
    let (library, folder) = (altered("twice", "(void)0"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(&library, folder.path().join("link")).unwrap();
    let manager = Manager::new();
    manager.register(load(library)?).and(manager.register(load(folder.path().join("link"))?))?;
    assert_eq!(manager.platforms()?.len(), 1);
    Ok(())
}

#[test]
fn any_program_loads_what_the_variable_lists_and_never_the_working_directory() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(altered("listed", "(void)0"), folder.path().join("libnpu.so")).unwrap();
    fs::write(folder.path().join("broken.so"), "").unwrap();
    let choose = |spec, list: &str| {
        let mut command = scenario("choose", spec);
        let (_, out, err) =
            outcome(command.current_dir(&folder).env("STREAMEXEC_PLUGIN_PATH", list));
        out + &err
    };
    let path = folder.path().to_str().unwrap();
    for list in [path, &format!("/nowhere::{path}/libnpu.so:{path}/"), "libnpu.so"] {
        assert!(choose("auto", list).starts_with("minimal:0"), "{}", choose("auto", list));
    }
    for list in ["", ":"] {
        assert!(choose("minimal", list).contains("unknown platform"));
    }
    assert!(choose("other", path).contains("broken.so: it is not a shared library"));
}
