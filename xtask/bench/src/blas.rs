//! Products beside OpenBLAS, CLBlast and our own of one row, on as many threads and with the same inputs.

use std::ffi::{CStr, c_char, c_int};
use std::time::Instant;

use anyhow::{Result, ensure};
use libloading::Library;
use streamexec::plugins::blas::{Blas, Gemm, GemmInto};
use streamexec::plugins::rng::Philox;
use streamexec::{Buffer, PluginConfig, Selector, Stream};

use crate::dialect::agree;
use crate::launches::pocl;
use crate::row::{Measured, Skipped, compare, compare_timed, installed, open};

const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;

type Input = *const f32;
type Sgemm = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    f32,
    Input,
    c_int,
    Input,
    c_int,
    f32,
    *mut f32,
    c_int,
);
type Sgemv = unsafe extern "C" fn(
    c_int,
    c_int,
    c_int,
    c_int,
    f32,
    Input,
    c_int,
    Input,
    c_int,
    f32,
    *mut f32,
    c_int,
);

/// The shape of distilgpt2's widest layer.
const LAYER: [usize; 2] = [3072, 768];

/// Random matrices on a stream that has one provider.
pub struct Operands {
    stream: Stream,
    a: Buffer<f32>,
    b: Buffer<f32>,
    c: Buffer<f32>,
}

impl Operands {
    pub fn new(device: Selector, provider: &str, [m, n, k]: [usize; 3]) -> Result<Self> {
        let stream =
            open(device.with_plugins(PluginConfig::new().with("blas", provider)))?.stream()?;
        stream.plugin::<dyn Blas>().map_err(|error| Skipped(error.to_string()))?;
        let (a, b, c) = (stream.alloc(m * k)?, stream.alloc(k * n)?, stream.zeros(m * n)?);
        Philox::new(1).normal(&stream, &a).and(Philox::new(2).normal(&stream, &b))?;
        Ok(Self { stream, a, b, c })
    }

    /// So many products, and one wait.
    pub fn queue(&self, gemm: Gemm, repeats: usize) -> Result<()> {
        (0..repeats).try_for_each(|_| gemm.run(&self.stream, &self.a, &self.b, &self.c))?;
        Ok(self.stream.synchronize()?)
    }

    pub fn agree_with(&self, other: &Self) -> Result<()> {
        agree(&self.stream.download(&self.c)?, &other.stream.download(&other.c)?)
    }
}

pub fn square(provider: &str) -> Result<Measured> {
    beside_openblas(provider, [1024; 3], false, 1)
}

pub fn rows(m: usize, is_b_transposed: bool) -> Result<Measured> {
    beside_openblas("host", [m, LAYER[0], LAYER[1]], is_b_transposed, 50usize.div_ceil(m))
}

pub fn beside_clblast() -> Result<Measured> {
    let [ours, peer] =
        ["portable", "clblast"].map(|provider| Operands::new(pocl(), provider, [1024; 3]));
    let (ours, peer, gemm) = (ours?, peer?, Gemm::new(1024, 1024, 1024));
    // CLBlast takes a good part of a second.
    let time = |side: &Operands| {
        let start = Instant::now();
        side.queue(gemm, 1).map(|()| start.elapsed().as_secs_f64())
    };
    let measured = compare_timed("CLBlast", 15, || time(&ours), || time(&peer))?;
    ours.agree_with(&peer).map(|()| measured)
}

/// The weights are `[n, k]`, as in most checkpoints.
pub fn beside_single_rows<W: GemmInto<f32>>(m: usize, convert: fn(f32) -> W) -> Result<Measured> {
    let ([n, k], repeats) = (LAYER, 50usize.div_ceil(m));
    let Operands { stream, a, b, c } = Operands::new(Selector::new("host"), "host", [m, n, k])?;
    let (b, apart) = (
        stream.upload(&Vec::from_iter(b.map()?.iter().copied().map(convert)))?,
        stream.zeros(m * n)?,
    );
    let run = |rows: usize, c: &Buffer<f32>| {
        for row in (0..repeats).flat_map(|_| (0..m).step_by(rows)) {
            Gemm::new(rows, n, k).transpose_b().run_mixed(
                &stream,
                &a.view(row * k..)?,
                &b,
                &c.view(row * n..)?,
            )?;
        }
        Ok(stream.synchronize()?)
    };
    let measured =
        compare(&format!("{m} calls of one row"), repeats, || run(m, &c), || run(1, &apart))?;
    agree(&c.map()?, &apart.map()?).map(|()| measured)
}

fn beside_openblas(
    provider: &str,
    sizes @ [m, n, k]: [usize; 3],
    is_b_transposed: bool,
    repeats: usize,
) -> Result<Measured> {
    let operands = Operands::new(Selector::new("host"), provider, sizes)?;
    let Operands { stream, a, b, c } = &operands;
    let executor = stream.executor();
    // SAFETY: these are its functions' types, and it stays loaded.
    let (sgemm, sgemv, kernel) = unsafe {
        let library = Box::leak(Box::new(Library::new(
            installed("PEERS")?.join("scipy_openblas32/lib/libscipy_openblas.so"),
        )?));
        library.get::<extern "C" fn(c_int)>("scipy_openblas_set_num_threads")?(
            executor.description().compute_units as c_int,
        );
        let kernel = CStr::from_ptr(library
            .get::<extern "C" fn() -> *const c_char>("scipy_openblas_get_corename")?(
        ));
        (
            *library.get::<Sgemm>("scipy_cblas_sgemm")?,
            *library.get::<Sgemv>("scipy_cblas_sgemv")?,
            kernel,
        )
    };
    let (theirs, gemm) = (stream.alloc::<f32>(m * n)?, Gemm::new(m, n, k));
    let gemm = if is_b_transposed { gemm.transpose_b() } else { gemm };
    let ours = || (0..repeats).try_for_each(|_| operands.queue(gemm, 1));
    let peer = || {
        let (a, b, mut c, [m, n, k]) =
            (a.map()?, b.map()?, theirs.map_mut()?, sizes.map(|size| size as c_int));
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        // SAFETY: the buffers have these sizes.
        (0..repeats).for_each(|_| unsafe {
            match m {
                _ if is_b_transposed => {
                    sgemm(ROW_MAJOR, PLAIN, TRANSPOSED, m, n, k, 1.0, a, k, b, k, 0.0, c, n)
                }
                1 => sgemv(ROW_MAJOR, TRANSPOSED, k, n, 1.0, b, n, a, 1, 0.0, c, 1),
                _ => sgemm(ROW_MAJOR, PLAIN, PLAIN, m, n, k, 1.0, a, k, b, n, 0.0, c, n),
            }
        });
        Ok(())
    };
    let peer_name = if m == 1 { "OpenBLAS's sgemv" } else { "OpenBLAS's sgemm" };
    let measured =
        compare(&format!("{peer_name} for {}", kernel.to_string_lossy()), repeats, ours, peer)?;
    ensure!(
        c.map()?.iter().zip(&*theirs.map()?).all(|(ours, theirs)| (ours - theirs).abs() < 1e-3),
        "the results differ"
    );
    Ok(measured)
}
