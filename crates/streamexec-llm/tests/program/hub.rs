//! Downloads, from a server of our own that behaves as the Hub does.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What the storage behind the Hub does with a request for weights.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// It drops the connection after 1,000 bytes.
    Drop,
    TooMany,
    Gone,
    Corrupt,
}

#[derive(Default)]
struct State {
    /// For the next requests, from the last.
    faults: Vec<Fault>,
    /// It tells neither commits nor hashes.
    is_plain: bool,
    /// It tells them only in answer to HEAD.
    needs_head: bool,
    /// In lower case, with their headers.
    requests: Vec<String>,
}

struct Hub {
    model: TempDir,
    home: TempDir,
    address: String,
    state: Arc<Mutex<State>>,
}

fn answer(
    mut client: TcpStream,
    folder: &Path,
    storage: &str,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    let lines =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (request, mut state) =
        (Vec::from_iter(lines).join("\n").to_lowercase(), state.lock().unwrap());
    state.requests.push(request.clone());
    let path = request.split(' ').nth(1).unwrap();
    let name = path.rsplit('/').next().unwrap();
    let mut head = |status: &str, headers: &str, len: usize| {
        write!(
            client,
            "HTTP/1.1 {status}\r\nConnection: close\r\n{headers}Content-Length: {len}\r\n\r\n"
        )
    };
    let Ok(mut bytes) = fs::read(folder.join(name)) else { return head("404 Not Found", "", 0) };
    let told = |key: &str, algorithm, bytes: &[u8]| {
        let hash = String::from_iter(
            digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")),
        );
        if state.is_plain || state.needs_head && !request.starts_with("head") {
            String::new()
        } else {
            format!("X-Repo-Commit: {COMMIT}\r\n{key}: \"{hash}\"\r\n")
        }
    };
    if !name.ends_with(".safetensors") {
        let object = [format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat();
        return head("200 OK", &told("ETag", &SHA1_FOR_LEGACY_USE_ONLY, &object), bytes.len())
            .and_then(|()| client.write_all(&bytes));
    } else if !path.starts_with("/storage") {
        return head(
            "302 Found",
            &(told("X-Linked-Etag", &SHA256, &bytes)
                + &format!("Location: {storage}/storage/{name}\r\n")),
            0,
        );
    }
    let from = request
        .split("range: bytes=")
        .nth(1)
        .map_or(0, |it| it.split('-').next().unwrap().parse().unwrap());
    let fault = state.faults.pop_if(|_| request.starts_with("get"));
    match fault {
        Some(Fault::TooMany) => return head("429 Too Many Requests", "Retry-After: 0\r\n", 0),
        Some(Fault::Gone) => return head("410 Gone", "", 0),
        Some(Fault::Corrupt) => *bytes.last_mut().unwrap() ^= 1,
        _ => {}
    }
    head(if from > 0 { "206 Partial Content" } else { "200 OK" }, "", bytes.len() - from)?;
    client
        .write_all(&bytes[from..if fault == Some(Fault::Drop) { from + 1000 } else { bytes.len() }])
}

impl Hub {
    fn new(state: State) -> Self {
        let (model, state) = (tiny(&seeded::tiny_gpt2()), Arc::new(Mutex::new(state)));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, storage] =
            listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
        for listener in listeners {
            let (folder, storage, state) =
                (model.path().to_owned(), storage.clone(), state.clone());
            std::thread::spawn(move || {
                listener
                    .incoming()
                    .for_each(|it| _ = answer(it.unwrap(), &folder, &storage, &state))
            });
        }
        Self { model, home: tempfile::tempdir().unwrap(), address, state }
    }

    fn command(&self) -> Command {
        let mut command = llm(&["--model", "our/tiny", "--tokens", "3", "α"]);
        for name in
            ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        {
            command.env_remove(name);
        }
        command
            .env("HF_ENDPOINT", &self.address)
            .env("HF_HOME", self.home.path())
            .env("HF_TOKEN", " secret\n")
            .env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Runs it, and gives the requests that it made.
    #[track_caller]
    fn assert_runs(&self, command: &mut Command) -> Vec<String> {
        self.state.lock().unwrap().requests.clear();
        assert_eq!(text(command), text(&mut on(&self.model, llm(&["--tokens", "3", "α"]))));
        self.state.lock().unwrap().requests.clone()
    }
}

#[test]
fn a_download_is_of_one_commit_and_goes_into_the_hubs_cache() {
    let hub = Hub::new(State::default());
    saves::save_in_shards(&hub.model, &saves::tensors(&hub.model));
    assert_refused(hub.command().env("HF_HUB_OFFLINE", "True"), "HF_HUB_OFFLINE forbids");
    assert!(hub.state.lock().unwrap().requests.is_empty());
    for request in &hub.assert_runs(&mut hub.command())[1..] {
        let is_of_hub = request.starts_with(&format!("get /our/tiny/resolve/{COMMIT}/"));
        assert!(
            is_of_hub != request.starts_with("get /storage")
                && is_of_hub == request.contains("bearer secret"),
            "{request}"
        );
    }
    let repository = hub.home.path().join("hub/models--our--tiny");
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    assert!(repository.join("snapshots").join(COMMIT).join("config.json").is_symlink());
    assert!(hub.assert_runs(&mut hub.command()).is_empty());
    assert!(hub.assert_runs(hub.command().env("HF_HUB_OFFLINE", "1")).is_empty());
    assert_refused(
        hub.command().env("HF_HUB_CACHE", hub.home.path()).env("HF_HUB_OFFLINE", "1"),
        "forbids",
    );
}

#[test]
fn a_broken_download_resumes_and_is_never_taken_for_whole() {
    use Fault::*;
    let hub = Hub::new(State { faults: vec![Corrupt], ..State::default() });
    assert_refused(&mut hub.command(), "does not have the hash");
    hub.state.lock().unwrap().faults = vec![Gone, Drop];
    assert_refused(&mut hub.command(), "410 Gone");
    hub.state.lock().unwrap().faults = vec![TooMany; 6];
    assert_refused(&mut hub.command(), "429 Too Many Requests");
    assert_refused(hub.command().env("HF_HUB_OFFLINE", "1"), "forbids");
    hub.state.lock().unwrap().faults = vec![Drop, Drop, TooMany];
    let requests = hub.assert_runs(&mut hub.command()).join("\n");
    assert!(
        requests.contains("range: bytes=1000-") && requests.contains("range: bytes=2000-"),
        "{requests}"
    );
}

#[test]
fn a_plain_file_server_will_do_as_a_mirror() {
    let hub = Hub::new(State { is_plain: true, faults: vec![Fault::Drop], ..State::default() });
    let file = hub.model.path().join("model.safetensors");
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 1]).unwrap();
    assert_refused(&mut hub.command(), "truncated");
    fs::write(&file, whole).unwrap();
    assert!(!hub.assert_runs(&mut hub.command()).join("\n").contains("range"));
    assert!(hub.assert_runs(&mut hub.command()).is_empty());
}

#[test]
fn a_mirror_may_tell_hashes_only_in_answer_to_head() {
    let hub =
        Hub::new(State { needs_head: true, faults: vec![Fault::Corrupt], ..State::default() });
    assert_refused(&mut hub.command(), "does not have the hash");
    hub.assert_runs(&mut hub.command());
    assert!(hub.home.path().join("hub/models--our--tiny/snapshots").join(COMMIT).is_dir());
}

#[test]
fn a_chat_model_that_another_client_fetched_in_part_gets_its_template() {
    let hub = Hub::new(State::default());
    seeded::save(&seeded::tiny_llama(), 3, hub.model.path()).unwrap();
    fs::copy(
        tiny(&seeded::tiny_llama()).path().join("tokenizer.json"),
        hub.model.path().join("tokenizer.json"),
    )
    .unwrap();
    hub.assert_runs(&mut hub.command());
    assert!(hub.assert_runs(&mut hub.command()).is_empty());
    fs::remove_dir_all(hub.home.path().join("hub/models--our--tiny/.no_exist")).unwrap();
    assert!(hub.assert_runs(hub.command().env("HF_HUB_OFFLINE", "1")).is_empty());
    set(&hub.model, "tokenizer_config.json", "chat_template", json!("β{{ messages[0].content }}"));
    hub.assert_runs(&mut hub.command());
}

#[test]
fn a_model_that_we_cannot_run_is_refused_before_its_weights() {
    let hub = Hub::new(State::default());
    set(&hub.model, "config.json", "model_type", json!("bert"));
    assert_refused(&mut hub.command(), "model_type is \"bert\"");
    assert_eq!(hub.state.lock().unwrap().requests.len(), 1);
}

#[test]
fn the_first_releases_download_is_still_found() {
    let hub = Hub::new(State::default());
    let old = hub.home.path().join("models/our--tiny");
    fs::create_dir_all(&old).unwrap();
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        fs::copy(hub.model.path().join(file), old.join(file)).unwrap();
    }
    assert!(hub.assert_runs(hub.command().env("STREAMEXEC_CACHE_DIR", hub.home.path())).is_empty());
}
