//! `streamexec summary`, on a timeline that the library has written.

use serde_json::{Value, json};
use streamexec::plugins::blas::Gemm;

use super::*;

const TRACE: &str = "STREAMEXEC_TRACE";

fn work() -> streamexec::Result<()> {
    let executor = streamexec::open("host")?;
    let (stream, x, y) = (executor.stream()?, executor.alloc::<f32>(6)?, executor.alloc::<f32>(6)?);
    let graph = executor.graph(|graph| Gemm::new(1, 3, 2).transpose_b().run(graph, &x, &x, &y))?;
    let (earlier, _whole) = (stream.range("earlier"), stream.range("a \"step\"\n"));
    stream.fill(&x, 1.0)?;
    // The two ranges cross.
    drop(earlier);
    (0..3).try_for_each(|_| stream.replay(&graph))?;
    stream.synchronize()
}

#[test]
fn commands_and_ranges_are_added_up_by_name() {
    if std::env::var_os(TRACE).is_some() {
        return work().unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut again = Command::new(std::env::current_exe().unwrap());
    assert_eq!(
        run(again
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(TRACE, file.path()))
        .0,
        0
    );
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.contains(r#""groups":[1, 1, 1]"#), "{text}");

    let summary = document(streamexec("summary").arg(file.path()), 0);
    let row = |list: &str, name: &str| {
        summary[list].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
    };
    let [launches, products, whole] = [
        row("commands", "gemm_f32_f32_f32"),
        row("ranges", "gemm m=1 n=3 k=2 NT f32*f32"),
        row("ranges", "a \"step\"\n"),
    ];
    assert_eq!(
        json!([launches["count"], products["count"], whole["count"], whole["device"]]),
        json!([3, 3, 1, "host:0"])
    );
    let total = |row: &Value| row["total_us"].as_f64().unwrap();
    assert!(
        (total(launches) - total(products)).abs() < 0.01 && total(whole) > total(launches),
        "{summary}"
    );
    assert!((launches["mean_us"].as_f64().unwrap() * 3.0 - total(launches)).abs() < 0.01);
    assert!(run(streamexec("summary").arg(file.path())).1.contains("host:0  a \"step\"\u{fffd}"));
}

#[test]
fn a_file_that_is_no_timeline_is_named() {
    for (file, words) in
        [("Cargo.toml", "Cargo.toml is not a timeline"), ("absent.json", "cannot open absent.json")]
    {
        let (status, _, err) = run(streamexec("summary").arg(file));
        assert!(status == 1 && err.contains(words), "{err}");
    }
}
