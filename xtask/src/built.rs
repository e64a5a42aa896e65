//! Builds with Cargo, and finds what it has made.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::{announce, cargo, output};

/// What a build has made.
pub struct Built {
    /// Each target's program or shared library.
    pub files: BTreeMap<String, PathBuf>,
    pub tests: Vec<TestProgram>,
}

pub struct TestProgram {
    /// The folder of its package, in which Cargo would run it.
    pub folder: PathBuf,
    pub target: String,
    pub file: PathBuf,
}

impl Built {
    pub fn file(&self, target: &str) -> Result<&Path> {
        Ok(self.files.get(target).with_context(|| format!("{target} was not built"))?)
    }
}

/// Runs `cargo build` with these words.
pub fn build(words: &str) -> Result<Built> {
    announce(&format!("cargo build {words}"));
    built_by(&mut cargo(&format!("build {words}")))
}

pub fn built_by(cargo: &mut Command) -> Result<Built> {
    let messages = output(cargo.args(["--message-format", "json-render-diagnostics"]))?;
    let mut built = Built { files: BTreeMap::new(), tests: Vec::new() };
    // A procedural macro may print lines of its own.
    for line in messages.lines().filter(|line| line.starts_with(r#"{"reason":"#)) {
        let message: Value = serde_json::from_str(line)?;
        let mut files =
            message["filenames"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let library = files.find(|file| file.ends_with(".so") || file.ends_with(".dll"));
        let Some(file) = message["executable"].as_str().or(library) else { continue };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (target, is_test) =
            (text(&message["target"]["name"]), message["profile"]["test"] == true);
        let kind = &message["target"]["kind"][0];
        if is_test && kind != "bench" {
            let folder = PathBuf::from(text(&message["manifest_path"])).with_file_name("");
            built.tests.push(TestProgram { folder, target: target.clone(), file: file.into() });
        }
        // The unit tests of a library or a program have its name.
        if !is_test || kind == "test" || kind == "bench" {
            built.files.insert(target, file.into());
        }
    }
    built.tests.sort_by(|a, b| (&a.folder, &a.target).cmp(&(&b.folder, &b.target)));
    Ok(built)
}
