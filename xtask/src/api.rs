//! `cargo xtask api`: the public API against its snapshot in `tests/api`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::command::{PUBLISHED, pinned_cargo, root, run, unstable_rustdoc, workspace};
use crate::needs::MPI;

/// Of the traits that the compiler implements by itself, only `Send`, `Sync` and `Unpin` are promised.
const UNPROMISED: [&str; 3] = ["Freeze for ", "UnsafeUnpin for ", "UnwindSafe for "];

/// Every line that only the feature `mpi` adds has this.
const NEEDS_MPI: &str = "collectives::Mpi";

/// This also fails on any warning about the docs.
pub fn compare(update: bool) -> Result<()> {
    let has_mpi = (MPI.is_present)();
    let mut doc =
        pinned_cargo(&format!("doc --no-deps --target-dir target {}", workspace(has_mpi)));
    doc.env("RUSTDOC", unstable_rustdoc());
    run(doc.env("RUSTDOCFLAGS", "-D warnings -Z unstable-options --output-format json"))?;
    if !has_mpi {
        eprintln!("The items of the feature `mpi` are not checked, for lack of {}", MPI.name);
    }
    let mut snapshots = Vec::new();
    for name in PUBLISHED.iter().filter(|name| **name != "streamexec-cli") {
        let (path, mut now) = (root().join(format!("tests/api/{name}.txt")), listing(name)?);
        let kept = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        now.extend(kept.split_inclusive('\n').filter(|line| !has_mpi && line.contains(NEEDS_MPI)));
        snapshots.push((path, kept, now));
    }
    judge(snapshots.iter().map(|(_, kept, now)| (&**kept, &**now)), update)?;
    let changed = snapshots.iter().filter(|(_, kept, now)| update && lines(kept) != lines(now));
    Ok(changed.into_iter().try_for_each(|(path, _, now)| fs::write(path, now))?)
}

fn lines(text: &str) -> BTreeSet<&str> {
    text.lines().collect()
}

/// Takes each crate's snapshot, and its listing of today.
fn judge<'a>(crates: impl IntoIterator<Item = (&'a str, &'a str)>, may_add: bool) -> Result<()> {
    let (mut removed, mut added) = (String::new(), String::new());
    for (kept, now) in crates.into_iter().map(|(kept, now)| (lines(kept), lines(now))) {
        // A type that lacked `Send` may gain it.
        let gone = kept.difference(&now).filter(|line| !line.contains(" !core::marker::"));
        removed.extend(gone.map(|line| format!("- {line}\n")));
        added.extend(now.difference(&kept).map(|line| format!("+ {line}\n")));
    }
    ensure!(
        removed.is_empty(),
        "items of the public API are gone or have changed:\n{removed}{added}\
         That breaks programs, so --update does not accept it. Keep the old item, and deprecate it. \
         If it was never released, or only its spelling here has changed, delete its line from tests/api."
    );
    ensure!(
        may_add || added.is_empty(),
        "the public API has grown:\n{added}If that is meant, run `cargo xtask api --update`."
    );
    Ok(())
}

fn listing(name: &str) -> Result<String> {
    let json = root().join(format!("target/doc/{}.json", name.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.context("this Rust's rustdoc needs another version of the crate public-api")?;
    let lines = api.items().map(|item| format!("{item}\n"));
    Ok(lines.filter(|line| !UNPROMISED.iter().any(|name| line.contains(name))).collect())
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn an_update_accepts_additions_and_refuses_removals_and_changes() {
        let kept = "pub fn a(u32)\nimpl !core::marker::Send for A\n";
        let accepts =
            |now| [false, true].map(|update| judge([("", ""), (kept, now)], update).is_ok());
        assert_eq!(accepts(kept), [true, true]);
        assert_eq!(accepts("pub fn a(u32)\nimpl core::marker::Send for A\n"), [false, true]);
        assert_eq!(accepts("impl !core::marker::Send for A\n"), [false, false]);
        assert_eq!(accepts("pub fn a(u64)\nimpl !core::marker::Send for A\n"), [false, false]);
    }
}
