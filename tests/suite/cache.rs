//! The disk cache of modules, seen from several processes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::support::{outcome, output, scenario};

/// A cache, and a compiler that notes each time that it compiles.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::Builder::new().prefix("a b'$x").tempdir().unwrap());
        site.set_compiler_version("one");
        site
    }

    fn set_compiler_version(&self, version: &str) {
        let script = format!(
            "[ \"$1\" = --version ] && exec echo {version}\n\
             echo >> \"$(dirname \"$0\")/runs\"\nexec cc \"$@\"\n"
        );
        fs::write(self.0.path().join("compiler"), script).unwrap();
    }

    /// Compiles in a new process, and returns how often the compiler has run in all.
    fn compile(&self, spec: &str) -> usize {
        let mut command = scenario("compile", spec);
        command.current_dir(self.0.path()).env("CC", "sh compiler");
        command.env_remove("POCL_EXTRA_BUILD_FLAGS");
        assert_eq!(
            output(command.env("STREAMEXEC_CACHE_DIR", self.0.path().join("cache"))),
            "spin\n"
        );
        fs::read(self.0.path().join("runs")).unwrap_or_default().len()
    }

    fn entries(&self) -> Vec<PathBuf> {
        fs::read_dir(self.0.path().join("cache/modules"))
            .unwrap()
            .map(|e| e.unwrap().path())
            .collect()
    }
}

fn damage(entry: &Path) -> impl Iterator<Item = ()> {
    let good = fs::read(entry).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() - 100] ^= 1;
    [Vec::new(), good[..good.len() / 2].to_vec(), flipped]
        .into_iter()
        .map(move |bad| fs::write(entry, bad).unwrap())
}

#[test]
fn a_module_is_compiled_once_for_each_compiler() {
    let site = Site::new();
    assert_eq!([site.compile("host"), site.compile("host")], [1, 1]);
    site.set_compiler_version("two");
    assert_eq!((site.compile("host"), site.entries().len()), (2, 2));
}

/// Runs the scenario twice, with 5 and then 8 in the working folder's `gain.h`.
fn assert_follows_the_header(spec: &str, before: &str, (variable, value): (&str, &str)) {
    let folder = tempfile::tempdir().unwrap();
    for gain in ["5\n", "8\n"] {
        fs::write(folder.path().join("gain.h"), format!("#define GAIN {gain}")).unwrap();
        let mut command = scenario("gain", spec);
        command.arg(before).current_dir(&folder).env(variable, value.replace("NOW", gain.trim()));
        let cache = folder.path().join("cache");
        assert_eq!(output(command.env("STREAMEXEC_CACHE_DIR", cache)), gain, "{variable}");
    }
}

#[test]
fn a_header_that_has_changed_is_read_again() {
    assert_follows_the_header("host", "#include <gain.h>", ("CPATH", "."));
    assert_follows_the_header("host", "", ("CC", "cc -include gain.h"));
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn opencl_follows_a_header_and_the_options_in_its_environment() {
    assert_follows_the_header("opencl", "#include <gain.h>", ("POCL_EXTRA_BUILD_FLAGS", "-I."));
    assert_follows_the_header("opencl", "", ("POCL_EXTRA_BUILD_FLAGS", "-DGAIN=NOW"));
}

#[test]
#[ignore = "needs PoCL"]
fn pocl_generates_no_code_for_an_entry_that_would_not_be_stored() {
    fn has_library(path: &Path) -> bool {
        let mut inside = fs::read_dir(path).into_iter().flatten().flatten();
        path.extension().is_some_and(|it| it == "so") || inside.any(|it| has_library(&it.path()))
    }
    // The scenario launches nothing, so only a request for the binary makes PoCL generate code.
    let generates = |flags, cache: &str| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = scenario("compile", "opencl");
        command.env("POCL_CACHE_DIR", folder.path()).env("POCL_EXTRA_BUILD_FLAGS", flags);
        let cache = folder.path().join(cache);
        assert_eq!(output(command.env("STREAMEXEC_CACHE_DIR", cache)), "spin\n");
        has_library(folder.path())
    };
    assert!(generates("-w", "usable"));
    assert!(!generates("-I.", "usable"));
    // An absolute path replaces the folder's, and no cache can be made under this one.
    assert!(!generates("-w", "/dev/null"));
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let site = Site::new();
    site.compile("host");
    for (runs, ()) in (2..).zip(damage(&site.entries()[0])) {
        assert_eq!([site.compile("host"), site.compile("host")], [runs, runs]);
    }
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn an_opencl_entry_is_kept_when_whole_and_rebuilt_when_damaged() {
    use std::os::unix::fs::MetadataExt;
    let site = Site::new();
    site.compile("opencl");
    let entry = &site.entries()[0];
    let is_replaced = || {
        let before = fs::File::open(entry).unwrap();
        site.compile("opencl");
        before.metadata().unwrap().ino() != fs::metadata(entry).unwrap().ino()
    };
    assert!(!is_replaced());
    assert!(damage(entry).all(|()| is_replaced()));
}

#[test]
fn eight_racing_processes_leave_one_whole_entry() {
    let site = Site::new();
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| site.compile("host"))));
    assert_eq!(site.entries().len(), 1);
    let runs = fs::read(site.0.path().join("runs")).unwrap().len();
    assert_eq!(site.compile("host"), runs);
}

#[test]
fn a_cache_that_others_can_write_or_that_cannot_exist_is_not_used() {
    let site = Site::new();
    site.compile("host");
    fs::set_permissions(site.0.path().join("cache/modules"), fs::Permissions::from_mode(0o777))
        .unwrap();
    assert_eq!(site.compile("host"), 2);
    fs::remove_dir_all(site.0.path().join("cache")).unwrap();
    fs::write(site.0.path().join("cache"), "a file").unwrap();
    assert_eq!(site.compile("host"), 3);
}

#[test]
fn an_entry_that_another_user_owns_or_can_write_is_not_loaded() {
    let site = Site::new();
    site.compile("host");
    fs::set_permissions(&site.entries()[0], fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!([site.compile("host"), site.compile("host")], [2, 2]);
    // Only root can give a file away.
    if std::os::unix::fs::chown(&site.entries()[0], Some(65534), None).is_ok() {
        assert_eq!(site.compile("host"), 3);
    }
}

#[test]
fn a_link_to_the_cache_is_followed_only_if_it_is_the_users_own() {
    let site = Site::new();
    site.compile("host");
    let [link, folder] = ["cache/modules", "elsewhere"].map(|name| site.0.path().join(name));
    fs::rename(&link, &folder).and_then(|()| std::os::unix::fs::symlink(&folder, &link)).unwrap();
    assert_eq!(site.compile("host"), 1);
    // Only root can give a link away.
    if std::os::unix::fs::lchown(&link, Some(65534), None).is_ok() {
        assert_eq!(site.compile("host"), 2);
    }
}

#[test]
fn the_entries_that_were_used_longest_ago_make_room() {
    let site = Site::new();
    site.compile("host");
    let used = site.entries().remove(0);
    let plant = |path: &Path, len: u64, age: u64| {
        let file = fs::File::options().append(true).create(true).open(path).unwrap();
        file.set_len(len.max(file.metadata().unwrap().len())).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
    };
    let [old, new] = ["0", "1"].map(|digit| used.with_file_name(digit.repeat(32)));
    let users = used.with_file_name("the user's");
    plant(&users, 2 << 30, 5000);
    [(&used, 0, 300), (&old, 600 << 20, 200), (&new, 600 << 20, 100)]
        .into_iter()
        .for_each(|(path, len, age)| plant(path, len, age));
    assert_eq!(site.compile("host"), 1);
    site.set_compiler_version("two");
    site.compile("host");
    assert_eq!([used.exists(), old.exists(), new.exists()], [true, false, true]);

    (0..5000).for_each(|at| plant(&used.with_file_name(format!("{at:032}")), 0, 1000));
    site.set_compiler_version("three");
    site.compile("host");
    assert!(site.entries().len() == 4097 && used.exists() && users.exists());
}

#[test]
fn a_home_that_is_missing_or_read_only_and_spaces_in_every_path_do_no_harm() {
    let site = Site::new();
    // Not even root can make a folder in /proc.
    for home in
        [Path::new("/proc/nobody"), Path::new("/proc"), Path::new("/dev/null"), site.0.path()]
    {
        let mut command = scenario("compile", "host");
        command.env_remove("STREAMEXEC_CACHE_DIR").env_remove("XDG_CACHE_HOME");
        assert_eq!(output(command.env("HOME", home).env("TMPDIR", site.0.path())), "spin\n");
    }
    assert_eq!(fs::read_dir(site.0.path().join(".cache/streamexec/modules")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs PoCL"]
fn a_cache_folder_that_pocl_cannot_use_is_named() {
    // PoCL has no devices if it cannot make the folder, and fails to build if it cannot write to it.
    for (folder, symptom) in [("/proc/nobody", "no devices"), ("/proc", "failed to build")] {
        let mut command = scenario("compile", "opencl");
        command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors/pocl.icd");
        command.env("POCL_CACHE_DIR", folder).env("STREAMEXEC_CACHE_DIR", folder);
        let (succeeded, _, error) = outcome(&mut command);
        assert!(
            !succeeded && error.contains(symptom) && error.contains("POCL_CACHE_DIR"),
            "{error}"
        );
    }
}

/// Every write to a file below `FULL` fails as on a full disk.
const FULL_DISK: &str = r#"
    #define _GNU_SOURCE
    #include <errno.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    ssize_t write(int file, const void *bytes, size_t len) {
        char link[64], path[4096] = "";
        sprintf(link, "/proc/self/fd/%d", file);
        if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("FULL"))) return errno = ENOSPC, -1;
        return syscall(SYS_write, file, bytes, len);
    }"#;

#[test]
fn a_full_disk_costs_only_the_cache_or_is_named() {
    let site = Site::new();
    let [source, library, cache, temporary] =
        ["full.c", "full.so", "cache", "temporary"].map(|name| site.0.path().join(name));
    fs::write(&source, FULL_DISK).and_then(|()| fs::create_dir(&temporary)).unwrap();
    output(
        std::process::Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([library, source]),
    );
    let with_full = |full: &Path| {
        let mut command = scenario("compile", "host");
        command.current_dir(site.0.path()).env("LD_PRELOAD", "./full.so").env("FULL", full);
        outcome(command.env("STREAMEXEC_CACHE_DIR", &cache).env("TMPDIR", &temporary))
    };
    assert_eq!(with_full(&cache), (true, "spin\n".into(), String::new()));
    assert_eq!(site.entries().len(), 0);
    let (succeeded, _, error) = with_full(&temporary);
    assert!(!succeeded && error.contains("No space left") && error.contains("TMPDIR"), "{error}");
}

#[test]
fn a_program_that_seeds_fastrand_gets_each_modules_own_code() -> streamexec::Result<()> {
    let stream = streamexec::open("host")?.stream()?;
    let (x, mut kernels) = (stream.zeros::<u32>(1)?, Vec::new());
    for value in [1, 2, 1, 2] {
        // Temporary files then get the same names each time.
        fastrand::seed(0);
        let source = format!("KERNEL void set(u32 *x) {{ ONCE x[0] = {value}; }}");
        // SAFETY: the source is our own, and writes one element.
        unsafe {
            let module = stream.executor().compile(streamexec::Source::portable(source))?;
            let kernel = kernels.push_mut(module.kernel("set")?);
            stream.launch(kernel, streamexec::Grid::groups(1), (x.write(),))?;
        }
        assert_eq!(stream.download(&x)?, [value]);
    }
    Ok(())
}
