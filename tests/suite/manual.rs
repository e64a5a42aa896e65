//! The manual's links, and its samples that are not Rust. The others are doc tests.

use std::fs;
use std::path::Path;

use streamexec::{Grid, Result, Source};

fn samples(spec: &str) -> Result<()> {
    let page = include_str!("../../docs/kernel-dialect.md");
    let sample = page.split("```").find_map(|block| block.strip_prefix("c\n")).unwrap();
    let stream = streamexec::open(spec)?.stream()?;
    let (x, y) = (stream.upload(&[7.0, 7.0, 0.0, 3f32.ln()])?, stream.alloc::<f32>(4)?);
    // SAFETY: the source is our own, and each of two groups touches its row of two.
    unsafe {
        let kernel = stream.executor().compile(Source::portable(sample))?.kernel("softmax")?;
        stream.launch(&kernel, Grid::groups(2), (x.read(), y.write(), 2u32))?;
    }
    let got = stream.download(&y)?;
    assert!(got.iter().zip([0.5, 0.5, 0.25, 0.75]).all(|(a, b)| (a - b).abs() < 1e-6), "{got:?}");
    streamexec_tests::checks::manual::check(stream.executor())
}

#[test]
fn the_dialects_samples_run_on_the_host() -> Result<()> {
    samples("host")
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn the_dialects_samples_run_on_opencl() -> Result<()> {
    samples("opencl")
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    let anchor =
        |text: &str| text.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect();
    headings.map(|(_, text)| anchor(text)).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = Path::new("../README.md");
    let pages = fs::read_dir("../docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|file| file.extension().is_some_and(|it| it == "md"));
    for page in pages.chain([readme.into()]) {
        let (text, name) = (fs::read_to_string(&page).unwrap(), page.display());
        let prose = String::from_iter(text.split("```").step_by(2));
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists(), "{name} links to {link}");
            let has_anchor =
                || anchors(&fs::read_to_string(&file).unwrap()).contains(&anchor.into());
            assert!(anchor.is_empty() || has_anchor(), "{name} links to {link}");
        }
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(page == readme || fs::read_to_string(readme).unwrap().contains(&link), "{link}");
    }
}
