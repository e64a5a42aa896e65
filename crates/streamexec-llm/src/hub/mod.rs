//! Finds a model by its name on the Hugging Face Hub, in the cache that the Hub's own clients share.
//!
//! A repository there has `blobs/HASH`, links to those in `snapshots/COMMIT/`, and the commit in `refs/main`.
//! An empty file in `.no_exist/COMMIT/` says that the Hub has no such file.

mod client;
mod download;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;

use self::client::Client;
use self::download::Download;
use crate::checkpoint::{CONFIG, Checkpoint, INDEX, WEIGHTS, read_config, shard_names};
use crate::config::Family;
use crate::text::{OPTIONAL, SETTINGS, TOKENIZER, Tokenizer};

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The Hub's clients expand `~`, which a shell leaves alone in quotes.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    Some(
        path.strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map_or(path.clone(), |(rest, home)| home.join(rest)),
    )
}

/// Finds a model's folder. `model` is a folder, or else a name on the Hub, which is downloaded
/// unless the cache has all of its files.
///
/// # Errors
/// It is neither a folder nor a name, a download fails or is forbidden, or the model that it
/// downloads is not supported.
///
/// ```
/// let local = tempfile::tempdir()?;
/// assert_eq!(streamexec_llm::hub::folder(local.path())?, local.path());
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn folder(model: &Path) -> Result<PathBuf> {
    if model.is_dir() {
        return Ok(model.into());
    }
    let is_plain = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let name = model
        .to_str()
        .map(|name| name.trim().trim_end_matches('/'))
        .filter(|name| name.splitn(2, '/').all(is_plain));
    let name = name.with_context(|| {
        format!("{model:?} is neither a folder nor a name such as distilbert/distilgpt2")
    })?;

    let own = match path("STREAMEXEC_CACHE_DIR") {
        Some(root) => root,
        None => etcetera::choose_base_strategy()?.cache_dir().join("streamexec"),
    };
    let default_home =
        || path("XDG_CACHE_HOME").or(std::env::home_dir().map(|it| it.join(".cache")));
    let home =
        path("HF_HOME").or(default_home().map(|it| it.join("huggingface"))).unwrap_or(own.clone());
    let chosen = path("HF_HUB_CACHE")
        .or(path("HUGGINGFACE_HUB_CACHE"))
        .or(path("HF_HOME").map(|it| it.join("hub")));
    let (own, shared) = (own.join("models"), chosen.clone().unwrap_or(home.join("hub")));
    let repository = format!("models--{}", name.replace('/', "--"));
    // The last is where version 0.1.0 put a download.
    let snapshots = [&shared, &own].map(|cache| snapshot(&cache.join(&repository)));
    let offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|switch| {
        variable(switch).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()))
    });
    let mut all = snapshots.into_iter().flatten().chain([own.join(name.replace('/', "--"))]);
    if let Some(found) = all.find(|it| can_run(it) && (offline.is_some() || !may_lack_template(it)))
    {
        return Ok(found);
    }
    if let Some(switch) = offline {
        bail!(
            "{name} is no folder here and is not in {}, and {switch} forbids a download",
            shared.display()
        );
    }
    let saved = || {
        Some(
            fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token")))
                .ok()?
                .trim()
                .to_owned(),
        )
    };
    let token = variable("HF_TOKEN")
        .or(variable("HUGGING_FACE_HUB_TOKEN"))
        .or_else(saved)
        .filter(|it| !it.is_empty());
    let client =
        Client::new(&variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()), token);
    let cache =
        if chosen.is_none() && variable("STREAMEXEC_CACHE_DIR").is_some() { own } else { shared };
    fetch(Download::new(client, name, &cache, &repository))
        .with_context(|| format!("{name} is no folder here, and cannot be downloaded"))
}

fn snapshot(repository: &Path) -> Option<PathBuf> {
    Some(
        repository
            .join("snapshots")
            .join(fs::read_to_string(repository.join("refs/main")).ok()?.trim()),
    )
}

fn can_run(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).is_file();
    has(CONFIG)
        && has(TOKENIZER)
        && shard_names(folder).is_ok_and(|all| all.iter().all(|name| has(name)))
}

/// Another client may have fetched only some files. No GPT-2 has a chat template.
fn may_lack_template(snapshot: &Path) -> bool {
    let absent = snapshot.join("../../.no_exist").join(snapshot.file_name().unwrap_or_default());
    read_config(snapshot).is_ok_and(|config| config.family != Family::Gpt2)
        && !snapshot.join(SETTINGS).exists()
        && !absent.join(SETTINGS).exists()
}

/// The weights come last, so that a model which we cannot run is refused before them.
fn fetch(mut download: Download) -> Result<PathBuf> {
    download.require(CONFIG)?;
    let folder = download.folder();
    read_config(&folder)?;
    download.require(TOKENIZER)?;
    OPTIONAL.iter().try_for_each(|file| download.if_present(file).map(drop))?;
    Tokenizer::open(&folder)?;
    if !download.if_present(WEIGHTS)? {
        ensure!(download.if_present(INDEX)?, "it has neither {WEIGHTS} nor {INDEX}");
        shard_names(&folder)?.iter().try_for_each(|shard| download.require(shard))?;
    }
    // SAFETY: nothing writes a blob once it has its name.
    unsafe { Checkpoint::open(&folder)? };
    download.finish().map(|()| folder)
}
