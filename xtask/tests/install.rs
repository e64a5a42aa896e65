//! What a command does about a missing C compiler, on systems that are made of scripts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Runs `soak`, which fails for lack of `cc`, with only these programs on the path. Each prints its call.
fn said(programs: &[&str], flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for name in programs {
        let file = folder.path().join(name);
        fs::write(&file, format!("#!/bin/sh\necho ran {name} \"$@\" >&2\n")).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    let ended = xtask.arg("soak").args(flags).env("PATH", folder.path()).output().unwrap();
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(!ended.status.success() && said.contains("this needs a C compiler"), "{said}");
    said
}

/// One test, since a script cannot be run while another thread's child still has it open for writing.
#[test]
fn sudo_is_announced_can_be_forbidden_and_is_not_tried_without_apt() {
    let text = said(&["apt-get", "sudo"], &[]);
    let (before, after) = text.split_once("ran sudo").expect(&text);
    assert!(before.contains("with sudo apt-get") && before.contains("libc6-dev"), "{text}");
    assert!(after.contains("apt-get -qq install"), "{text}");

    for (programs, flags, reason) in [
        (&["apt-get", "sudo"][..], &["--no-sudo"][..], "since --no-sudo was given"),
        (&["apt-get", "sudo"], &["--no-install"], "this needs"),
        (&["sudo"], &[], "has no apt-get"),
        (&["apt-get"], &[], "has no sudo"),
    ] {
        let text = said(programs, flags);
        assert!(text.contains(reason) && !text.contains("ran "), "{text}");
    }
}
