//! The timeline that `STREAMEXEC_TRACE` asks for. The file is valid JSON after every write.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use crate::sync::Mutex;

use super::command::CommandTrace;
use super::events::Events;
use super::listeners::ListenerRegistry;
use super::subscription::Sink;
use super::tracer::Tracer;
use crate::error::{Error, ErrorKind, Result};

const START: &str =
    r#"{"displayTimeUnit":"ns","traceEvents":[{"ph":"M","pid":0,"name":"streamexec","args":{}}"#;
const END: &str = "\n]}\n";

static FILE_LISTENER: LazyLock<Result<Option<(ListenerRegistry, Sink)>>> = LazyLock::new(open);

/// Adds a device's commands to the trace file, if one was asked for.
pub(crate) fn add_device(tracer: &Arc<Tracer>) -> Result<()> {
    if let Some((listeners, _)) = FILE_LISTENER.as_ref().map_err(Clone::clone)? {
        listeners.add_device(tracer);
        // For each device, so that this runs before whatever its driver has registered.
        #[cfg(unix)]
        {
            extern "C" fn at_exit() {
                FILE_LISTENER.iter().flatten().for_each(|(listeners, sink)| listeners.flush(sink));
            }
            // SAFETY: the handler catches its listener's panics.
            unsafe { libc::atexit(at_exit) };
        }
    }
    Ok(())
}

fn open() -> Result<Option<(ListenerRegistry, Sink)>> {
    let Some(path) = crate::text::env_var("STREAMEXEC_TRACE") else {
        return Ok(None);
    };
    let own = |path: &str| path.replace("{pid}", &std::process::id().to_string()).into();
    let path = path.to_str().map_or(PathBuf::from(&path), own);
    let file =
        File::create(&path).and_then(|mut file| append(&mut file, START.into(), "").map(|()| file));
    let file = file.map_err(|error| {
        let cause = format!("the timeline {} cannot be written: {error}", path.display());
        Error::new(ErrorKind::InvalidArgument, cause).with_fix("change or unset STREAMEXEC_TRACE")
    })?;
    let (writer, listeners) =
        (Mutex::<_>::new((Some(file), Events::new())), ListenerRegistry::default());
    let write = move |commands: &[CommandTrace]| {
        let ((file, events), mut text) = (&mut *writer.lock(), String::new());
        commands.iter().for_each(|command| events.write(command, &mut text));
        if let Some(Err(error)) = file.as_mut().map(|file| append(file, text, &events.ends())) {
            tracing::warn!(%error, "the timeline ends here");
            *file = None;
        }
    };
    let sink: Sink = Arc::new(write);
    listeners.add_sink(&sink);
    Ok(Some((listeners, sink)))
}

/// Overwrites the file's trailer with `text` and a new trailer: `ends`, the events that close the
/// open ranges, and then the last brackets. Each end event of the previous trailer is in `text` or
/// in `ends` again, so the file never shrinks. A full disk leaves the file as it was, except that
/// it loses those end events.
fn append(file: &mut File, text: String, ends: &str) -> io::Result<()> {
    let start = file.stream_position()?;
    if let Err(error) = file.write_all((text + ends + END).as_bytes()) {
        file.set_len(start).and_then(|()| file.seek(SeekFrom::Start(start)))?;
        return file.write_all(END.as_bytes()).and(Err(error));
    }
    file.seek_relative(-((ends.len() + END.len()) as i64))
}
