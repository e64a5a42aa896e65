//! `cargo xtask api`: the public API against its snapshot in `tests/api`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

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

/// Each line, with the head of its `impl` block if it is in one, since the bounds there apply to it.
fn lines(text: &str) -> BTreeSet<(&str, &str)> {
    let mut block = "";
    let with_block = |line| {
        let starts = |words: &str| words.split(',').any(|it| str::starts_with(line, it));
        if starts("impl,unsafe impl") {
            block = line;
            return (line, "");
        }
        if !starts("pub fn,pub unsafe fn,pub const,pub type") || is_outside_blocks(line) {
            block = "";
        }
        (line, block)
    };
    text.lines().map(with_block).collect()
}

/// Whether it names an item of a module: no type stands before its own name.
fn is_outside_blocks(line: &str) -> bool {
    let path = line.split(['(', '=']).next().unwrap_or_default();
    let path = path.split(": ").next().unwrap_or_default();
    let modules = path.rsplit_once("::").map_or("", |(modules, _)| modules);
    !modules.contains(char::is_uppercase)
}

/// Takes each crate's snapshot, and its listing of today.
fn judge<'a>(crates: impl IntoIterator<Item = (&'a str, &'a str)>, may_add: bool) -> Result<()> {
    let (mut removed, mut added) = (String::new(), String::new());
    for (kept, now) in crates.into_iter().map(|(kept, now)| (lines(kept), lines(now))) {
        // A type that lacked `Send` may gain it.
        let gone = kept.difference(&now).filter(|(line, _)| !line.contains(" !core::marker::"));
        removed.extend(gone.map(|(line, _)| format!("- {line}\n")));
        added.extend(now.difference(&kept).map(|(line, _)| format!("+ {line}\n")));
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
    let api = public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build();
    let api = api.context("this Rust's rustdoc needs another version of the crate public-api")?;
    let lines = api.items().map(|item| format!("{item}\n"));
    let lines = lines.filter(|line| !UNPROMISED.iter().any(|name| line.contains(name)));
    Ok(lines.chain(closed_lists(&serde_json::from_slice(&fs::read(json)?)?)).collect())
}

/// A line for each list to which adding breaks programs too: what a trait requires, and the variants
/// or fields of an exhaustive type. Such an addition then changes a line.
fn closed_lists(docs: &Value) -> BTreeSet<String> {
    let index = &docs["index"];
    let line = |item: &Value| {
        let (inner, name) = (&item["inner"], item["name"].as_str()?);
        let fields = &inner["struct"]["kind"]["plain"];
        let is_exhaustive = !item["attrs"].to_string().contains("non_exhaustive");
        let (what, ids) =
            match (inner["trait"]["items"].as_array(), inner["enum"]["variants"].as_array()) {
                (Some(items), _) => ("trait", items),
                (_, Some(variants)) if is_exhaustive => ("enum", variants),
                _ if is_exhaustive && fields["has_stripped_fields"] == false => {
                    ("struct", fields["fields"].as_array()?)
                }
                _ => return None,
            };
        let has_default = |inner: &Value| {
            inner["function"]["has_body"] == true
                || !inner["assoc_const"]["value"].is_null()
                || !inner["assoc_type"]["type"].is_null()
        };
        let members =
            ids.iter().map(|id| &index[id.to_string()]).filter(|it| !has_default(&it["inner"]));
        let names = BTreeSet::from_iter(members.filter_map(|it| it["name"].as_str()));
        Some(format!("{what} {name} needs exactly {names:?}\n"))
    };
    let items = index.as_object().into_iter().flat_map(|index| index.values());
    items.filter(|item| item["crate_id"] == 0).filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{closed_lists, judge};

    #[test]
    fn a_tighter_bound_on_one_of_two_blocks_is_refused() {
        let listing = |bound| {
            format!(
                "impl<T> a::A<T>\npub fn a::A<T>::b()\nimpl<T{bound}> a::A<T>\npub fn a::A<T>::c()\n"
            )
        };
        assert!(judge([(&*listing(""), &*listing(": Copy"))], true).is_err());
    }

    #[test]
    fn a_method_that_loses_its_default_changes_its_traits_line() {
        let lines = |has_body| {
            closed_lists(&json!({ "index": {
                "1": { "crate_id": 0, "name": "T", "inner": { "trait": { "items": [2] } } },
                "2": { "crate_id": 0, "name": "m", "inner": { "function": { "has_body": has_body } } },
            }}))
        };
        assert_eq!(Vec::from_iter(lines(true)), ["trait T needs exactly {}\n"]);
        assert_eq!(Vec::from_iter(lines(false)), ["trait T needs exactly {\"m\"}\n"]);
    }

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
