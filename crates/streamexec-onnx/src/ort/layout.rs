//! Has a C compiler compare our declarations with the runtime's header.

use std::process::Command;

use super::sys::{self, Api, EpApi, FirstApi};

/// A Rust type as C writes it. The header's enums and structs have the same names in both.
fn in_c(ty: &str) -> String {
    let ty = ty.trim();
    if let Some(function) = ty.strip_prefix("fn") {
        let (arguments, result) = function.trim()[1..].split_once(')').unwrap();
        let arguments = Vec::from_iter(arguments.split(',').map(in_c)).join(", ");
        return format!("{} (*)({arguments})", in_c(result.trim().trim_start_matches("->")));
    }
    match ty.strip_prefix('*').and_then(|pointer| pointer.trim().split_once(char::is_whitespace)) {
        Some(("const", to)) => return format!("{} const *", in_c(to)),
        Some((_, to)) => return format!("{} *", in_c(to)),
        None => {}
    }
    String::from(match ty {
        "" | "c_void" => "void",
        "c_char" => "char",
        "c_int" => "int",
        "i32" => "int32_t",
        "i64" => "int64_t",
        "u32" => "uint32_t",
        "usize" => "size_t",
        "Status" => "OrtStatus *",
        same => same,
    })
}

#[test]
#[ignore = "needs ONNX Runtime's headers, in the folder that STREAMEXEC_TEST_ORT_HEADERS names"]
fn the_declarations_agree_with_onnxruntimes_header() {
    let mut facts = vec![format!("ORT_API_VERSION == {}", sys::ORT_API_VERSION)];
    facts.extend(
        sys::CONSTANTS
            .iter()
            .map(|(name, value)| format!("{name} == {value} && sizeof({name}) == 4")),
    );
    facts.extend(sys::SIZES.iter().map(|(name, size)| format!("sizeof({name}) == {size}")));
    for (table, field, offset, ty) in
        [sys::FIELDS, FirstApi::FIELDS, Api::FIELDS, EpApi::FIELDS].concat()
    {
        facts.push(format!("offsetof({table}, {field}) == {offset}"));
        if !ty.is_empty() {
            facts.push(format!("_Generic((({table} *)0)->{field}, {}: 1, default: 0)", in_c(ty)));
        }
    }
    let asserts = String::from_iter(
        facts.iter().map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")),
    );
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("layout.c");
    std::fs::write(
        &file,
        format!("#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{asserts}"),
    )
    .unwrap();

    let headers = std::env::var_os("STREAMEXEC_TEST_ORT_HEADERS").expect("the headers' folder");
    let compiled =
        Command::new("cc").args(["-fsyntax-only", "-I"]).arg(headers).arg(file).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
