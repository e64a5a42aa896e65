//! What every release has to keep, beside the Rust API. The files under `formats/` were worked out
//! from `docs/compatibility.md`, and never change.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use streamexec::backend::Program;
use streamexec::machine::{LeaseRequest, Leases};
use streamexec::{ErrorKind, Result};

use crate::support::{assert_error, output, scenario};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("formats").join(name)
}

fn files(folder: &Path) -> BTreeSet<(std::ffi::OsString, Vec<u8>)> {
    let all = fs::read_dir(folder).unwrap().map(|file| file.unwrap());
    all.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

fn copy(name: &str, to: &Path) {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(to).unwrap();
    for (name, bytes) in files(&fixture(name)) {
        let mut file = tempfile::NamedTempFile::new_in(to).unwrap();
        std::io::Write::write_all(&mut file, &bytes).unwrap();
        file.persist(to.join(name)).unwrap();
    }
}

#[test]
fn a_cache_of_version_1_is_read_and_written() {
    let run = |cache: &Path| output(scenario("cached", "").env("STREAMEXEC_CACHE_DIR", cache));
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    copy("cache-1", &old.path().join("modules"));
    assert_eq!((run(old.path()), run(new.path())), ("loaded the code\n".into(), "built\n".into()));
    assert_eq!(files(&new.path().join("modules")), files(&fixture("cache-1")));
}

/// The start and the length of each slot's lock.
fn locks() -> Vec<(i64, i64)> {
    let text = fs::read_to_string(fixture("leases-1/locks.txt")).unwrap();
    let pairs = text.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(start, len)| (start.parse().unwrap(), len.parse().unwrap())).collect()
}

fn control(folder: &File, command: i32, kind: i32, (start, len): (i64, i64)) -> (i64, i64) {
    let mut lock =
        libc::flock { l_type: kind as i16, l_whence: 0, l_start: start, l_len: len, l_pid: 0 };
    // SAFETY: both commands take a pointer to this struct.
    assert_eq!(unsafe { libc::fcntl(folder.as_raw_fd(), command, &raw mut lock) }, 0);
    (lock.l_start, lock.l_len)
}

#[test]
fn leases_of_version_1_are_listed_and_respected() -> Result<()> {
    let path = tempfile::tempdir().unwrap();
    copy("leases-1", path.path());
    let (folder, leases) = (File::open(&path).unwrap(), Leases::in_folder(&path));
    locks().into_iter().for_each(|at| _ = control(&folder, libc::F_OFD_SETLK, libc::F_RDLCK, at));
    assert_eq!(
        Vec::from_iter(leases.claims()?.iter().map(ToString::to_string)),
        [
            r#"process 41 ("training") holds an exclusive lease on cpus:0-3"#,
            r#"process 42 ("a \"job\"\né") holds a shared lease on driver:card/0@equally:2/1"#,
            r#"process 43 ("waiting") waits for an exclusive lease among 2 devices"#,
        ]
    );
    let take = |device: &str| leases.try_take(&LeaseRequest::one(&device.parse()?).exclusive());
    assert_error(take("cpus:1"), ErrorKind::Busy, &["process 41"]);
    assert_error(take("driver:card/0"), ErrorKind::Busy, &["process 42"]);
    take("cpus:4").and(take("driver:card/0@equally:2/0")).map(drop)
}

#[test]
fn a_lease_is_taken_as_version_1_expects() -> Result<()> {
    let path = tempfile::tempdir().unwrap();
    let request = LeaseRequest::one(&"cpus:0-3".parse()?).exclusive().with_label("training");
    let _lease = Leases::in_folder(&path).take(&request)?;
    let seen = control(&File::open(&path).unwrap(), libc::F_OFD_GETLK, libc::F_WRLCK, (0, 0));
    assert_eq!(seen, locks()[0]);
    let [written, kept] = [path.path(), &fixture("leases-1")].map(|folder| {
        let text = fs::read_to_string(folder.join("streamexec-1.lease")).unwrap();
        let mut words = Vec::from_iter(text.split(' ').map(String::from));
        // The process and the time.
        words.drain(2..4).for_each(|number| assert!(number.parse::<u64>().is_ok()));
        words
    });
    assert_eq!(written, kept);
    Ok(())
}

fn names_in(header: &str) -> BTreeSet<&str> {
    // Each piece but the first starts within a comment.
    let code =
        header.split("/*").map(|piece| piece.split_once("*/").map_or(piece, |(_, code)| code));
    let words = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let names = words.windows(3).filter_map(|words| match words {
        ["define", name, _] | ["typedef", _, name] => Some(*name),
        ["HELPER", _, name] => Some(*name),
        _ => None,
    });
    BTreeSet::from_iter(names.filter(|name| !name.to_lowercase().starts_with("sx_")))
}

/// A name that went would break a kernel, and a new one could clash with a kernel's own.
#[test]
fn the_dialect_has_the_names_of_version_1() {
    assert_eq!(names_in(Program::DIALECT), include_str!("../api/dialect.txt").lines().collect());
}

#[test]
fn version_2_of_the_dialect_has_its_names() -> Result<()> {
    let source = streamexec::Source::portable("#define STREAMEXEC_DIALECT 2");
    let text = Program::parse(&source)?.assemble("", |_, _| String::new())?;
    assert_eq!(names_in(&text), include_str!("../api/dialect-2.txt").lines().collect());
    Ok(())
}

#[test]
fn a_portable_binary_of_version_1_is_read_and_written() -> Result<()> {
    let kept = fs::read(fixture("binary-1/scale.bin")).unwrap();
    let source = streamexec::Source::binary(streamexec::Format::PORTABLE_BINARY, kept.clone());
    let binary = streamexec::backend::PortableBinary::read(&source, "abacus")?;
    assert_eq!(
        (&*binary.target, binary.members, &*binary.code),
        ("any beads", 7, &b"the\ncode"[..])
    );
    let declared =
        streamexec::backend::Declaration::parse("scale(float a, const f16 *x, void *y)")?;
    assert_eq!(binary.declarations, [declared]);
    assert_eq!(binary.to_source().as_binary()?, kept);
    Ok(())
}

/// Handles and errors go to any thread.
const _: fn() = || {
    use streamexec::plugins::collectives::Communicator;
    use streamexec::{Buffer, Error, Event, Executor, Graph, HostBuffer, Kernel, Module, Stream};

    fn travels<T: Clone + std::fmt::Debug + Send + Sync + 'static>() {}
    travels::<(Buffer<u8>, HostBuffer<u8>, Error, Event, Executor, Graph, Kernel, Module)>();
    travels::<(Stream, streamexec::Platform, Communicator)>();
};
