//! A portable kernel means the same to every compiler.

use streamexec::backend::Program;
use streamexec::{Executor, Grid, Manager, Options, Result, Source};
use streamexec_conformance::{Outcome, Suite};
use streamexec_tests::checks::{dialect, host_maths, random_kernels};
use streamexec_tests::is_thorough;

fn host_with(compiler: &str) -> Result<Executor> {
    let platform = Manager::with_linked().platform("host")?;
    platform.initialize(&Options::new().with("cc", compiler))?;
    platform.executor(0)
}

fn fixed_cases(executor: &Executor, members: u32) -> Result<()> {
    dialect::right_source_gives_right_results(executor, members)?;
    dialect::errors_name_their_rule_and_place(executor, |line, column| {
        format!(":{line}:{column}: ")
    });
    dialect::a_hazard_is_right_or_refused(executor, members)
}

#[test]
fn known_kernels_are_right_with_gcc() -> Result<()> {
    fixed_cases(&host_with("gcc")?, 1)
}

#[test]
fn known_kernels_are_right_with_clang() -> Result<()> {
    fixed_cases(&host_with("clang")?, 1)
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn known_kernels_are_right_on_opencl() -> Result<()> {
    [1, 64].into_iter().try_for_each(|members| fixed_cases(&streamexec::open("opencl")?, members))
}

#[test]
fn the_hosts_maths_is_right_for_hard_arguments() -> Result<()> {
    ["gcc", "clang"].into_iter().try_for_each(|compiler| host_maths::check(&host_with(compiler)?))
}

#[test]
fn random_kernels_are_right_with_gcc() -> Result<()> {
    random_kernels::agree_with_unoptimised_c(&host_with("gcc")?, 1, 3)
}

#[test]
fn random_kernels_are_right_with_clang() -> Result<()> {
    random_kernels::agree_with_unoptimised_c(&host_with("clang")?, 1, 3)
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn random_kernels_are_right_on_opencl() -> Result<()> {
    let executor = streamexec::open("opencl")?;
    // PoCL takes long to compile for many threads. The conformance suite has all four sizes.
    let sizes: &[u32] = if is_thorough() { &[1, 7, 64, 256] } else { &[1, 64] };
    sizes.iter().try_for_each(|size| random_kernels::agree_with_unoptimised_c(&executor, *size, 1))
}

/// As a backend would that knows only version 1, and whose number of members is no constant.
#[test]
#[ignore = "needs an OpenCL driver"]
fn random_kernels_are_right_by_the_defaults_with_many_members() -> Result<()> {
    let prelude = [
        "#define SX_MEMBERS 64",
        include_str!("../../crates/streamexec-opencl/src/prelude.h"),
        "#undef SX_MEMBERS\n#define SX_MEMBERS ((long)get_local_size(0))",
        Program::DIALECT,
    ];
    let translate =
        |source: Source| {
            let text = Program::parse(&source)?.assemble(&prelude.join("\n"), |kernel, parameters| {
            let (name, list) = (&kernel.name, parameters.join(", "));
            format!("__kernel void {name}({list}) {{ __local ulong sx_scratch[64]; char sx_scope;")
        })?;
            Ok(Source::text(streamexec::opencl::OPENCL_C, text.replace("ULL", "UL"))
                .with_members(64))
        };
    let modules = if is_thorough() { 2 } else { 1 };
    random_kernels::agree_once_translated(&streamexec::open("opencl")?, 64, modules, translate)
}

#[test]
fn random_kernels_are_right_once_they_are_written_in_version_1() -> Result<()> {
    random_kernels::agree_once_translated(&host_with("gcc")?, 1, 1, |source| {
        let first = Program::parse(&source)?.to_version_1()?;
        assert_eq!(Program::parse(&first)?.version(), 1);
        Ok(first)
    })
}

#[test]
fn plain_c_gets_signed_dot_products_right_and_can_use_vnni() -> Result<()> {
    let dot = "KERNEL void k(const u8 *w, const i8 *a, i32 *y) {
        i32 s = 0; for (int j = 0; j < 32; j++) s += (i8)w[j] * a[j]; y[0] = s; }";
    let vnni = "#ifdef __AVX512VNNI__\n#include <immintrin.h>\n\
        __m512i own(__m512i a) { return _mm512_dpbusd_epi32(a, a, a); }\n#endif\n";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("own.h"), vnni).unwrap();
    let stream = host_with("gcc")?.stream()?;
    for before in ["", vnni, "#include <own.h>\n"] {
        let source = Source::text(streamexec::host::C, format!("{before}{dot}"));
        let source = source.with_compiler_option(format!("-I{}", folder.path().display()));
        let (w, a, y) =
            (stream.upload(&[0xffu8; 32])?, stream.upload(&[1i8; 32])?, stream.zeros::<i32>(1)?);
        // SAFETY: the source is our own, and the buffers are as long as it needs.
        unsafe {
            let kernel = stream.executor().compile(source)?.kernel("k")?;
            stream.launch(&kernel, Grid::groups(1), (w.read(), a.read(), y.write()))?;
        }
        assert_eq!(stream.download(&y)?, [-32], "{before}");
    }
    Ok(())
}

/// This needs no processor that has the instruction.
#[test]
#[cfg(target_arch = "x86_64")]
fn gcc_does_not_take_a_signed_byte_for_an_unsigned_one() -> Result<()> {
    let listing = tempfile::NamedTempFile::new().unwrap();
    let source = Source::portable(
        "KERNEL void k(const u8 *w, const i8 *a, i32 *y) {
            ONCE { i32 s = 0; for (int j = 0; j < 32; j++) s += (i8)w[j] * a[j]; y[0] = s; } }",
    );
    let options = ["-march=cascadelake".into(), format!("-Wa,-al={}", listing.path().display())];
    // SAFETY: the source is our own, and is not launched.
    unsafe {
        host_with("gcc")?.compile(options.into_iter().fold(source, Source::with_compiler_option))
    }?;
    let listing = std::io::read_to_string(listing).unwrap();
    assert!(listing.contains("sx_entry_k") && !listing.contains("vpdpbusd"));
    Ok(())
}

#[test]
fn the_prelude_gives_no_warning_with_clang() -> Result<()> {
    let source = Source::portable("KERNEL void k(float *x, u32 n) { FOR_ALL(i, n) x[i] += 1; }");
    let second = Source::portable(include_str!("../../xtask/bench/src/dialect/matvec.c"));
    // SAFETY: the sources are our own.
    let compile = |source: Source| unsafe {
        host_with("clang")?.compile(source.with_compiler_option("-Werror"))
    };
    compile(source).and(compile(second)).map(drop)
}

#[test]
fn the_suites_kernels_are_right_with_clang() {
    let suite = Suite::new(streamexec::host::registration())
        .with_platform_options(Options::new().with("cc", "clang"));
    let outcomes = Suite::names().filter(|it| it.starts_with("dialect::")).map(|it| suite.run(it));
    let mut outcomes = Vec::from_iter(outcomes);
    outcomes.dedup();
    assert_eq!(outcomes, [Outcome::Passed]);
}

/// Each compiler has its own vectors, and each processor its own instructions.
#[test]
#[cfg(target_arch = "x86_64")]
fn version_2_is_right_with_each_compiler_and_without_avx() -> Result<()> {
    for (compiler, processor) in
        [("gcc", "x86-64"), ("clang", "x86-64"), ("clang", "x86-64-v3"), ("gcc", "x86-64-v3")]
    {
        let (executor, option) = (host_with(compiler)?, format!("-march={processor}"));
        random_kernels::agree_once_translated(&executor, 1, 1, |source| {
            Ok(source.with_compiler_option(&option))
        })?;
    }
    streamexec_tests::checks::manual::check(&host_with("clang")?)
}

/// No driver or processor of the tests has these, so they are only compiled.
#[test]
fn the_forms_for_sub_groups_warps_vnni_and_neon_compile_to_their_instructions() -> Result<()> {
    let opencl = concat!(
        "#define SX_MEMBERS 64\n#define SX_GPU\n#define SX_REGISTER_TILES\n",
        include_str!("../../crates/streamexec-opencl/src/prelude.h"),
        include_str!("../../crates/streamexec-opencl/src/prelude_2.h"),
        include_str!("../../crates/streamexec-opencl/src/keywords.h"),
    );
    let host = concat!(
        include_str!("../../crates/streamexec-host/src/c/export.h"),
        include_str!("../../crates/streamexec-host/src/c/base.h"),
        include_str!("../../crates/streamexec-host/src/c/prelude.h"),
        include_str!("../../crates/streamexec-host/src/c/prelude_2.h"),
    );
    let source = Source::portable(include_str!("../../xtask/bench/src/dialect/matvec.c"));
    for (prelude, options, words) in [
        (
            opencl,
            "-xcl -DSX_SUB_GROUPS -cl-std=CL2.0 --target=spir64 -emit-llvm",
            ["sub_group_reduce_add", "sub_group_barrier"],
        ),
        (
            opencl,
            "-xcl -DSX_WARPS --target=nvptx64-nvidia-nvcl -march=sm_70 -cl-no-stdinc -include opencl-c.h",
            ["shfl.sync", "dp4a"],
        ),
        (host, "-xc --target=x86_64-linux-gnu -march=cascadelake", ["vpdpbusd", "vcvtph2ps"]),
        (host, "-xc --target=aarch64-linux-gnu -mcpu=neoverse-n1", ["sdot", "fcvtl"]),
    ] {
        let text = Program::parse(&source)?.assemble(
            &format!("{prelude}{}", Program::DIALECT),
            |kernel, parameters| {
                let (name, list) = (&kernel.name, parameters.join(", "));
                match prelude == opencl {
                    true => {
                        format!("SX_KERNEL void {name}({list}) {{ SX_KERNEL_START char sx_scope;")
                    }
                    false => format!("void {name}(sx_place sx_at, {list}) {{ char sx_scope;"),
                }
            },
        )?;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut clang = std::process::Command::new("clang");
        let code = crate::support::output(
            clang.args(options.split(' ')).args(["-w", "-O2", "-S", "-o-"]).arg(file.path()),
        );
        assert!(words.iter().all(|word| code.contains(word)), "{options}");
    }
    Ok(())
}
