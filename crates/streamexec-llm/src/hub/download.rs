//! Brings the files of one commit into the cache. A file gets its final name only once it is
//! complete and has the right hash.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest;
use indicatif::{ProgressBar, ProgressStyle};
use ureq::http::StatusCode;

use super::client::{Client, Reply, Transient};
use crate::checkpoint::CONFIG;

/// The most consecutive attempts that bring no new byte.
const MAX_ATTEMPTS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) struct Download {
    client: Client,
    name: String,
    repository: PathBuf,
    locks: PathBuf,
    /// The commit of `config.json`, which comes first, so that all files belong together.
    revision: String,
}

impl Download {
    pub fn new(client: Client, name: &str, cache: &Path, repository: &str) -> Self {
        let (repository, locks) = (cache.join(repository), cache.join(".locks").join(repository));
        Self { client, name: name.into(), repository, locks, revision: "main".into() }
    }

    pub fn folder(&self) -> PathBuf {
        self.repository.join("snapshots").join(&self.revision)
    }

    /// From now on, the name means this commit.
    pub fn finish(self) -> Result<()> {
        fs::create_dir_all(self.repository.join("refs"))?;
        Ok(fs::write(self.repository.join("refs/main"), &self.revision)?)
    }

    pub fn require(&mut self, file: &str) -> Result<()> {
        let found = self.if_present(file)?;
        ensure!(found, "{} does not exist, or needs HF_TOKEN", self.address(file));
        Ok(())
    }

    pub fn if_present(&mut self, file: &str) -> Result<bool> {
        let (mut attempts, mut furthest) = (0, 0);
        loop {
            let before = furthest;
            let error = match self.attempt(file, &mut furthest) {
                Ok(found) => return Ok(found),
                Err(error) => error.context(self.address(file)),
            };
            attempts = if furthest > before { 1 } else { attempts + 1 };
            let wait = error
                .downcast_ref()
                .map(|Transient(asked)| asked.unwrap_or(FIRST_WAIT * (1 << (attempts - 1))));
            std::thread::sleep(
                wait.filter(|wait| attempts < MAX_ATTEMPTS && *wait <= LONGEST_WAIT)
                    .ok_or(error)?,
            );
        }
    }

    fn address(&self, file: &str) -> String {
        format!("{}/{}/resolve/{}/{file}", self.client.endpoint, self.name, self.revision)
    }

    /// `furthest` is the most bytes of the file that have been here.
    fn attempt(&mut self, file: &str, furthest: &mut u64) -> Result<bool> {
        let mut reply = self.client.get(&self.address(file), 0)?;
        match reply.response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND if file == CONFIG => return Ok(false),
            StatusCode::NOT_FOUND => {
                let absent = self.repository.join(".no_exist").join(&self.revision);
                fs::create_dir_all(&absent)?;
                return Ok(fs::write(absent.join(file), "").map(|()| false)?);
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                bail!(
                    "the server says {status}: there is no such model, or it needs a valid HF_TOKEN"
                )
            }
            other => bail!("the server says {other}"),
        }
        // The Hub's own clients ask with HEAD, so some mirrors send the commit only then.
        if reply.commit.is_none()
            && let Ok(head) = self.client.head(&self.address(file))
        {
            (reply.commit, reply.hash) = (head.commit, head.hash);
        }
        if let Some(commit) = reply.commit.take().filter(|_| file == CONFIG) {
            self.revision = commit;
        }
        let (blobs, hash) = (self.repository.join("blobs"), reply.hash.take());
        for folder in [&blobs, &self.locks, &self.folder()] {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let name = hash.as_deref().unwrap_or(file);
        let (blob, partial) = (blobs.join(name), blobs.join(format!("{name}.incomplete")));
        let lock_file = File::create(self.locks.join(format!("{name}.lock")))?;
        lock_file.lock()?;
        if hash.is_none() || !blob.exists() {
            // Without a hash, nothing would show that the two parts are of one file.
            let kept = hash.as_ref().and(fs::metadata(&partial).ok()).map_or(0, |it| it.len());
            if kept > 0 {
                reply = self.client.get(&self.address(file), kept)?;
            }
            let received = receive(reply, file, &partial, kept);
            *furthest = fs::metadata(&partial).map_or(0, |it| it.len()).max(*furthest);
            received?;
            if hash.is_some() && hash_like(name, &partial)? != name {
                fs::remove_file(&partial)?;
                let error = anyhow!("what came does not have the hash {name}");
                return Err(if kept > 0 { error.context(Transient(None)) } else { error });
            }
            fs::rename(&partial, &blob)?;
        }
        let link = self.folder().join(file);
        if hash.is_none() || !link.exists() {
            _ = fs::remove_file(&link);
            cfg_select! {
                unix => { std::os::unix::fs::symlink(Path::new("../../blobs").join(name), link)? }
                _ => { fs::rename(blob, link)? }
            }
        }
        Ok(true)
    }
}

/// Appends the reply to the bytes that are `kept`, or replaces them if it is the whole file.
fn receive(reply: Reply, label: &str, partial: &Path, kept: u64) -> Result<()> {
    let (mut file, kept) = match reply.response.status() {
        StatusCode::OK => (File::create(partial)?, 0),
        StatusCode::PARTIAL_CONTENT => (File::options().append(true).open(partial)?, kept),
        StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
        other => bail!("the server says {other}"),
    };
    let mut body = reply.response.into_body();
    let bar = body
        .content_length()
        .map_or_else(ProgressBar::no_length, |rest| ProgressBar::new(kept.saturating_add(rest)));
    let style =
        ProgressStyle::with_template("{msg:22} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar = bar.with_style(style).with_message(label.to_owned()).with_position(kept);
    let copied = io::copy(&mut bar.wrap_read(body.as_reader()), &mut file);
    bar.finish_and_clear();
    copied.map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            anyhow!("cannot write {}: {error}", partial.display())
        }
        _ => anyhow!(error).context(Transient(None)),
    })?;
    Ok(file.sync_all()?)
}

/// The file's hash of the same kind as `other`.
fn hash_like(other: &str, path: &Path) -> Result<String> {
    let (mut file, mut piece, is_of_git) = (File::open(path)?, vec![0; 1 << 16], other.len() == 40);
    let mut hash = digest::Context::new(if is_of_git {
        &digest::SHA1_FOR_LEGACY_USE_ONLY
    } else {
        &digest::SHA256
    });
    if is_of_git {
        hash.update(format!("blob {}\0", file.metadata()?.len()).as_bytes());
    }
    while let len @ 1.. = file.read(&mut piece)? {
        hash.update(&piece[..len]);
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
