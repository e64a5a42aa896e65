//! A backend from another workspace registers itself however it is linked.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::output;

/// Returns the folder of the results.
fn build(profile: &str) -> PathBuf {
    let folder = Path::new("../target/outside");
    let selections: &[&str] = match profile {
        // The workspace's own tests then find everything built.
        "dev" => &["--all-targets"],
        _ => &["-p user --bins", "-p user --lib"],
    };
    for targets in selections {
        let words = format!("build --locked --manifest-path outside/Cargo.toml {targets}");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(words.split(' ')).args(["--profile", profile, "--target-dir"]).arg(folder);
        let built = cargo.output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }
    folder.join(profile.replace("dev", "debug")).canonicalize().unwrap()
}

#[test]
fn it_is_found_in_debug_release_and_lto_programs_and_libraries() {
    // Each profile builds core anew, and `lto` is `release` with more chances to drop a constructor.
    let release = streamexec_tests::is_thorough().then_some("release");
    for profile in ["dev", "lto"].into_iter().chain(release) {
        let folder = build(profile);
        assert_eq!(output(&mut Command::new(folder.join("program"))), "abacus:0\n");

        let [shared, archive] =
            ["libuser.so", "libuser.a"].map(|name| folder.join(name).display().to_string());
        for link in [
            &[&*shared][..],
            &["-Wl,--whole-archive", &archive, "-Wl,--no-whole-archive"],
            &["-DREGISTER", &archive],
        ] {
            let (mut cc, caller) = (Command::new("cc"), folder.join("caller"));
            output(cc.arg("outside/user/caller.c").args(link).args(["-lm", "-o"]).arg(&caller));
            output(&mut Command::new(caller));
        }
    }
}

#[test]
fn it_has_at_most_250_lines_of_code() {
    let files = std::fs::read_dir("outside/abacus/src").unwrap();
    let text: String =
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let code =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    assert!(code.clone().count() <= 250, "{}", code.count());
}

#[test]
fn the_guide_for_backends_has_every_case() {
    let guide = include_str!("../../docs/backends.md");
    for name in streamexec_conformance::Suite::names() {
        assert!(guide.contains(&format!("`{}`", name.split_once("::").unwrap().1)), "{name}");
    }
}
