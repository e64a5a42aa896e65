//! What NVRTC makes of the kernels whose speed matters, for sm_90.

use streamexec::backend::PortableBinary;
use streamexec::{ErrorKind, Executor, Result, Source};

use crate::process::{Machine, alone};
use crate::rig::compile;
use crate::support::assert_error;

const MAT_VECS: &str = include_str!("../../../xtask/bench/src/dialect/matvec.c");

fn gemm(kernel: &str, rows: u32, columns: u32) -> Source {
    let common = include_str!("../../../crates/streamexec-plugins/src/blas/portable/common.h");
    let defines = "A_TYPE=f32 B_TYPE=f32 C_TYPE=f32 SUM=f32 FITS=1 DOT=TILE_DOT A_ROW=a_row A_COLUMN=1 B_ROW=b_row B_COLUMN=1";
    let source = Source::portable(format!("{common}{kernel}"))
        .with_define("ROWS", rows)
        .with_define("COLUMNS", columns);
    defines
        .split(' ')
        .filter_map(|it| it.split_once('='))
        .fold(source, |all, (name, value)| all.with_define(name, value))
}

fn tiles(side: u32) -> Source {
    gemm(include_str!("../../../crates/streamexec-plugins/src/blas/portable/tiles.c"), side, side)
}

fn dots() -> Source {
    gemm(include_str!("../../../crates/streamexec-plugins/src/blas/portable/dots.c"), 1, 32)
}

#[test]
#[ignore = "needs NVRTC"]
fn nothing_spills() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda:0")?;
        let strictly = |source: Source| {
            let flags = ["warn-on-spills", "warn-on-local-memory-usage", "warning-as-error"];
            let options = flags.map(|flag| format!("--ptxas-options=--{flag}"));
            compile(&executor, options.into_iter().fold(source, Source::with_compiler_option))
        };
        let attention = include_str!("../../../xtask/bench/src/dialect/attention.c");
        for source in [
            Source::portable(MAT_VECS),
            Source::portable(attention).with_define("TOKENS", 512),
            tiles(128),
            tiles(64),
            dots(),
        ] {
            strictly(source)?;
        }
        // With 256 sums for each thread.
        assert_error(strictly(tiles(128).with_members(64)), ErrorKind::Compile, &["ocal memory"]);
        Ok(())
    });
}

fn kernels_as_ptx(executor: &Executor, source: Source) -> Result<Vec<String>> {
    let binary = compile(executor, source.with_compiler_option("-arch=compute_90"))?.binary()?;
    let text = String::from_utf8(PortableBinary::read(&binary, "cuda")?.code).unwrap();
    Ok(text.split(".entry").skip(1).map(String::from).collect())
}

#[test]
#[ignore = "needs NVRTC"]
fn no_warp_waits_for_another_within_its_rows() {
    alone([Machine::stand_in], || {
        let executor = streamexec::open("cuda:0")?;
        let all = [
            kernels_as_ptx(&executor, Source::portable(MAT_VECS))?,
            kernels_as_ptx(&executor, dots())?,
        ]
        .concat();
        assert_eq!(all.len(), 4);
        for kernel in &all {
            // The one barrier ends FOR_TEAMS.
            assert!(
                kernel.matches("bar.sync").count() == 1
                    && kernel.contains("shfl.sync")
                    && kernel.contains("ld.global.nc"),
                "{kernel}"
            );
        }
        assert_eq!(
            ["dp4a", "cvt.f32.f16"].map(|word| all.iter().filter(|it| it.contains(word)).count()),
            [2, 3]
        );
        let in_one_team = kernels_as_ptx(&executor, dots().with_members(48))?;
        assert!(in_one_team[0].matches("bar.sync").count() > 1);
        Ok(())
    });
}
