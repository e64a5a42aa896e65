//! The `streamexec` program, as scripts and people use it.

mod leases;
mod outside;
mod parts;
mod summary;

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_streamexec");

fn streamexec(words: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(words.split(' ')).env_remove("STREAMEXEC_DEVICE");
    command
}

/// The exit status, and the standard output and error.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap_or_else(|| panic!("{}: {err}", output.status)), out, err)
}

#[track_caller]
fn document(command: &mut Command, status: i32) -> Value {
    let (found, out, err) = run(command.arg("--json"));
    assert_eq!(found, status, "{out}{err}");
    serde_json::from_str(&out).unwrap()
}

fn fake_loader(defines: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "tests/program/fake_loader.c", "-o"])
        .arg(folder.path().join("libOpenCL.so.1"));
    assert!(cc.args(defines.split(' ')).status().unwrap().success());
    folder
}

/// A folder in which the stand-in is the CUDA driver.
fn stand_in() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libcuda_stand_in.so");
    std::os::unix::fs::symlink(library, folder.path().join("libcuda.so.1")).unwrap();
    folder
}

#[test]
fn devices_has_the_fields_that_scripts_rely_on() {
    let listed = document(&mut streamexec("devices --platform CPU --option cc=cc"), 0);
    let [platform] = &listed["platforms"].as_array().unwrap()[..] else { panic!("{listed}") };
    let summary = ["name", "available", "reason"].map(|key| platform[key].clone());
    assert_eq!(summary, [json!("host"), json!(true), Value::Null]);
    let device = &platform["devices"][0];
    assert_eq!([&device["ordinal"], &device["kind"]], [&json!(0), &json!("cpu")]);
    assert!(
        platform["id"].is_string() && device["name"].is_string() && device["identity"].is_string()
    );
    assert!(
        device["compute_units"].is_u64()
            && device["memory_bytes"].is_u64()
            && device["cpus"][0].is_u64()
    );
    assert!(device.get("numa_node").is_some());
    assert_eq!([&device["f64"], &device["atomics_64"]], [&json!(true); 2]);
}

#[test]
fn an_empty_or_broken_driver_does_not_hide_the_others() {
    let loader = fake_loader("-DDRIVERS=3");
    let mut command = streamexec("devices --platform opencl");
    let devices =
        &document(command.env("LD_LIBRARY_PATH", loader.path()), 0)["platforms"][0]["devices"];
    assert_eq!(devices.as_array().unwrap().len(), 1);
    let found =
        ["name", "kind", "driver", "identity", "numa_node"].map(|key| devices[0][key].clone());
    assert_eq!(
        json!(found),
        json!(["A \"card\" \u{fffd}", "gpu", "Good", "pci:abcd:3b:00.1", null])
    );
}

#[test]
fn an_unavailable_platform_is_listed_with_why_and_fails_only_if_named() {
    for (defines, why, fix) in [
        ("-DDRIVERS=0", "the loader is installed, but no driver is", "pocl-opencl-icd"),
        (
            "-DDRIVERS=2",
            "Empty: no devices; Broken: clGetDeviceIDs gave CL_OUT_OF_RESOURCES",
            "vendor",
        ),
        ("-DDRIVERS=3 -DOLD", "the loader has no clEnqueueMarkerWithWaitList", "OpenCL 1.2"),
    ] {
        let loader = fake_loader(defines);
        let (status, table, err) = run(streamexec("devices").env("LD_LIBRARY_PATH", loader.path()));
        let (rows, note) = table.split_once("opencl is unavailable: ").unwrap();
        assert!(status == 0 && err.is_empty() && rows.contains("host:0"), "{table}{err}");
        assert!(note.contains(why) && note.split_once("fix: ").unwrap().1.contains(fix), "{note}");
        let mut named = streamexec("devices --platform opencl");
        let platform = &document(named.env("LD_LIBRARY_PATH", loader.path()), 1)["platforms"][0];
        assert!(
            platform["available"] == false && platform["reason"].as_str().unwrap().contains(why)
        );
    }
}

#[test]
fn devices_says_how_to_get_a_compiler() {
    let (status, table, _) =
        run(streamexec("devices --platform host").env("PATH", "").env("CC", ""));
    assert!(status == 0 && table.contains("fix: install gcc or clang"), "{table}");
}

#[test]
fn wrong_usage_is_status_two_and_failure_is_one() {
    for (words, status, cause) in [
        ("devise", 2, "devices"),
        ("devices --option wait", 2, "KEY=VALUE"),
        ("devices --option colour=red", 2, "cc, cpus, devices"),
        ("check --option memory_limit=lots", 2, "2GiB"),
        ("devices --platform hots", 1, "did you mean \"host\""),
        ("devices --option cc=no-such-cc", 1, "no-such-cc"),
        ("check --device host:9", 1, "only device 0"),
    ] {
        let (found, out, err) = run(&mut streamexec(words));
        assert!(found == status && (out + &err).contains(cause), "{words}: {found} {err}");
    }
    let report = document(&mut streamexec("check --device host:9"), 1);
    assert_eq!([&report["failed"], &report["cases"][0]["outcome"]], [&json!(1), &json!("failed")]);
}

#[track_caller]
fn assert_passes(command: &mut Command, skipped: u64) {
    let report = document(command, 0);
    let cases = streamexec_conformance::Suite::names().count() as u64;
    assert_eq!(report["cases"].as_array().unwrap().len() as u64, cases);
    assert_eq!(
        json!([report["passed"], report["failed"], report["skipped"]]),
        json!([cases - skipped, 0, skipped])
    );
}

#[test]
fn check_passes_on_the_host_however_it_waits() {
    assert_passes(&mut streamexec("check --device host"), 0);
    assert_passes(
        &mut streamexec("check --device cpu --option wait=yield --option memory_limit=64MiB"),
        0,
    );
}

#[test]
fn check_fails_where_a_case_does() {
    let report = document(&mut streamexec("check --device host --option cc=false"), 1);
    assert!(report["failed"].as_u64() > Some(0) && report["passed"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs PoCL"]
fn check_passes_on_pocl_with_one_device_and_with_two() {
    assert_passes(streamexec("check --device opencl").env("POCL_DEVICES", "pthread"), 2);
    assert_passes(streamexec("check --device opencl:1").env("POCL_DEVICES", "pthread pthread"), 2);
}

#[test]
#[ignore = "needs PoCL"]
fn junk_beside_a_real_driver_does_not_hide_it() {
    let vendors = tempfile::tempdir().unwrap();
    std::fs::copy("/etc/OpenCL/vendors/pocl.icd", vendors.path().join("pocl.icd")).unwrap();
    for (name, library) in [("a.icd", ""), ("b.icd", "libabsent.so"), ("c.icd", "libm.so.6")] {
        std::fs::write(vendors.path().join(name), library).unwrap();
    }
    let listed =
        document(streamexec("devices --platform opencl").env("OCL_ICD_VENDORS", vendors.path()), 0);
    assert_eq!(listed["platforms"][0]["devices"][0]["driver"], "Portable Computing Language");
}

/// It is OpenCL 1.2, has memory of its own, and runs nothing that is not flushed.
#[test]
#[ignore = "needs Oclgrind"]
fn oclgrind_passes_and_finds_no_race_or_stray_access() {
    let vendors = tempfile::tempdir().unwrap();
    std::fs::write(vendors.path().join("a.icd"), "/usr/lib/oclgrind/liboclgrind-rt-icd.so")
        .unwrap();
    let mut command = streamexec("check --device opencl");
    let (status, out, err) =
        run(command.env("OCL_ICD_VENDORS", vendors.path()).env("OCLGRIND_DATA_RACES", "1"));
    let rest = Vec::from_iter(out.lines().filter(|line| !line.starts_with("passed"))).join("\n");
    assert!(status == 0 && out.contains("Oclgrind") && !err.contains("Entity:"), "{rest}\n{err}");
}

#[test]
fn devices_lists_each_ones_providers_with_the_default_first() {
    let listed = document(&mut streamexec("devices --platform host"), 0);
    let providers = listed["platforms"][0]["devices"][0]["providers"].as_array().unwrap();
    let facts =
        |it: &Value| ["kind", "name", "available", "default"].map(|key| it[key].to_string());
    // Whether that one is there depends on a feature of another crate.
    let providers = providers.iter().filter(|it| it["name"] != "mpi");
    let found = Vec::from_iter(providers.map(|it| facts(it).join(" ").replace('"', "")));
    let expected = [
        "blas host true true",
        "blas portable true false",
        "collectives local true true",
        "dnn portable true true",
        "fft host true true",
        "fft portable true false",
        "rng portable true true",
        "rng host true false",
    ];
    assert_eq!(found, expected);
}
