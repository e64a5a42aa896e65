//! Queues the matmuls of activations and weights.

use half::{bf16, f16};
use streamexec::plugins::blas::Gemm;
use streamexec::plugins::dnn;
use streamexec::{Arg, Buffer, DeviceKind, Grid, Result, Stream};

use crate::format::Format;
use crate::kernels::{Kernels, PAGE, TEAMS};
use crate::weights::{Linear, Matrix, Norm};

/// The shared memory that a decode step's inputs may take. Every backend has that much, and a
/// little more.
const STAGED_BYTES: usize = 30 << 10;
/// The rows of a tile, which divide the usual widths.
const TILE_ROWS: usize = 96;
/// Larger groups would leave a CPU's cores waiting for the last.
const MAX_ROWS: usize = 512;

/// What is done with a matmul's sums, as in `matrix.h`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Epilogue {
    Store,
    Add,
    Gelu,
    /// SwiGLU: SiLU of the first matrix's, times the second's.
    Gate,
    Multiply,
}

impl Linear {
    /// The outputs of each of three matrices.
    fn parts(&self, epilogue: Epilogue) -> [usize; 3] {
        let counted = if epilogue == Epilogue::Gate { &self.matrices[..1] } else { &self.matrices };
        [0, 1, 2].map(|at| counted.get(at).map_or(0, |matrix| matrix.rows))
    }

    pub fn outputs(&self, epilogue: Epilogue) -> usize {
        self.parts(epilogue).iter().sum()
    }

    fn groups(&self, epilogue: Epilogue, rows_per_group: usize) -> usize {
        self.parts(epilogue).iter().map(|rows| rows.div_ceil(rows_per_group)).sum()
    }

    /// The kernels' arguments from `w0` to `how`.
    fn arguments(&self, epilogue: Epilogue) -> impl Iterator<Item = Arg<'_>> {
        let matrices =
            [0, 1, 2].map(|at| self.matrices.get(at).unwrap_or(&self.matrices[0]).bytes.read());
        let rows = self.parts(epilogue).map(|rows| Arg::from(rows as i64));
        matrices.into_iter().chain(rows).chain([self.bias.read(), (epilogue as i32).into()])
    }
}

impl Kernels {
    /// The matmul of a decode step. `x` is `[token][input]`, and `y` is `[token][output]`.
    pub fn dots(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        norm: Option<&Norm>,
        linear: &Linear,
        epilogue: Epilogue,
        y: &Buffer<f32>,
    ) -> Result<()> {
        let (format, tokens, outputs) =
            (linear.matrices[0].format, x.len() / linear.inputs, linear.outputs(epilogue));
        let is_cpu = self.executor.description().kind == DeviceKind::Cpu;
        if is_cpu && tokens > 4 && !format.is_quantised() {
            return self.gemm_for_decode(stream, x, norm, linear, epilogue, y);
        }
        let staged = match format.is_quantised() {
            true => 2 * Format::Q8_0.row_bytes(linear.inputs),
            false => norm.map_or(1, |_| 4 * linear.inputs),
        };
        let tokens_per_group =
            tokens.next_power_of_two().min(1 << (STAGED_BYTES / staged).clamp(1, 8).ilog2());
        // A team gets several rows only where that leaves a group for each compute unit.
        let rows = 1
            << (outputs / (TEAMS * self.units()))
                .clamp(1, 4)
                .min(8 / tokens_per_group.min(4))
                .ilog2();
        let rows_per_group =
            outputs.div_ceil(2 * self.units()).min(MAX_ROWS).next_multiple_of(TEAMS * rows);
        let kind = norm.map_or(0, |norm| 1 + usize::from(!norm.shift.is_empty()));
        let sizes =
            [("K", linear.inputs), ("TOKENS", tokens_per_group), ("ROWS", rows), ("NORM", kind)];
        let kernel = self.matrix_kernel("dots", format, &sizes)?;
        let passes = if epilogue == Epilogue::Gate { 2 } else { 1 };
        let sums =
            stream.alloc::<f32>(tokens.next_multiple_of(tokens_per_group) * passes * outputs)?;
        let [gain, shift] = norm.map_or([x, x], |norm| [&norm.gain, &norm.shift]);
        let mut args = vec![x.read(), gain.read(), shift.read()];
        args.extend(linear.arguments(epilogue));
        args.extend([
            (rows_per_group as i64).into(),
            (tokens as i64).into(),
            sums.write(),
            y.write(),
        ]);
        let grid = Grid::groups_2d(
            linear.groups(epilogue, rows_per_group),
            tokens.div_ceil(tokens_per_group),
        );
        // SAFETY: the weights were checked against their shapes, and the other buffers have `tokens` rows.
        unsafe { stream.launch(&kernel, grid, &args[..]) }
    }

    /// A decode step's matmul through BLAS. With several tokens a CPU is compute-bound, and its
    /// BLAS may have wider vectors than the dialect's eight lanes.
    fn gemm_for_decode(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        norm: Option<&Norm>,
        linear: &Linear,
        epilogue: Epilogue,
        y: &Buffer<f32>,
    ) -> Result<()> {
        let (k, tokens, mut x) = (linear.inputs, x.len() / linear.inputs, x.clone());
        if let Some(norm) = norm {
            let normalised = stream.alloc::<f32>(x.len())?;
            let shift = Some(&norm.shift).filter(|shift| !shift.is_empty());
            let kind = if shift.is_some() { dnn::Norm::layer } else { dnn::Norm::rms };
            let kind = kind(tokens, k).with_epsilon(self.config.epsilon);
            kind.run(stream, &x, Some(&norm.gain), shift, &normalised)?;
            x = normalised;
        }
        let is_direct =
            linear.bias.is_empty() && matches!(epilogue, Epilogue::Store | Epilogue::Add);
        let (pitch, mut first) = (linear.matrices.iter().map(|matrix| matrix.rows).sum(), 0);
        let sums = if is_direct { y.clone() } else { stream.alloc(tokens * pitch)? };
        for Matrix { bytes, format, rows } in &linear.matrices {
            let gemm = Gemm::new(tokens, *rows, k).transpose_b().with_leading(k, k, pitch);
            let (gemm, own) = (
                gemm.with_beta(f64::from(is_direct && epilogue == Epilogue::Add)),
                sums.view(first..)?,
            );
            match format {
                Format::F16 => gemm.run_mixed(stream, &x, &bytes.cast::<f16>()?, &own)?,
                Format::Bf16 => gemm.run_mixed(stream, &x, &bytes.cast::<bf16>()?, &own)?,
                _ => gemm.run(stream, &x, &bytes.cast()?, &own)?,
            }
            first += rows;
        }
        if is_direct {
            return Ok(());
        }
        let args = (
            sums.read(),
            linear.bias.read(),
            epilogue as i32,
            linear.outputs(epilogue) as i64,
            y.write(),
        );
        // SAFETY: both have a row for each token, and only a single matrix has a bias.
        unsafe {
            stream.launch(
                &self.matrix_kernel("finish_step", Format::F32, &[])?,
                Grid::groups(tokens),
                args,
            )
        }
    }

    /// The matmul of prefill. `x` is `[block][input][token]`, and `y` is `[block][output][token]`.
    pub fn tiles(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        linear: &Linear,
        epilogue: Epilogue,
        y: &Buffer<f32>,
    ) -> Result<()> {
        let kernel =
            self.matrix_kernel("tiles", linear.matrices[0].format, &[("SHARE", TILE_ROWS)])?;
        let mut args = vec![x.read()];
        args.extend(linear.arguments(epilogue).chain([(linear.inputs as i64).into(), y.write()]));
        let grid =
            Grid::groups_2d(linear.groups(epilogue, TILE_ROWS), x.len() / (linear.inputs * PAGE));
        // SAFETY: as above, with blocks for rows.
        unsafe { stream.launch(&kernel, grid, &args[..]) }
    }

    /// The same through the BLAS plugin, for weights of `f32`.
    pub fn gemm(
        &self,
        stream: &Stream,
        x: &Buffer<f32>,
        linear: &Linear,
        mut epilogue: Epilogue,
        y: &Buffer<f32>,
    ) -> Result<()> {
        let (k, outputs, kernel) = (
            linear.inputs,
            linear.outputs(epilogue),
            self.matrix_kernel("finish", Format::F32, &[])?,
        );
        let (blocks, mut first) = (x.len() / (k * PAGE), 0);
        for matrix in &linear.matrices {
            let sums = stream.alloc::<f32>(blocks * matrix.rows * PAGE)?;
            let gemm = Gemm::new(matrix.rows, PAGE, k).with_batches(blocks);
            gemm.with_strides(0, k * PAGE, matrix.rows * PAGE).run(
                stream,
                &matrix.bytes.cast()?,
                x,
                &sums,
            )?;
            let own = y.view(first * PAGE..)?;
            let args =
                (sums.read(), linear.bias.read(), epilogue as i32, outputs as i64, own.write());
            // SAFETY: `y` has these outputs of each block, and only a single matrix has a bias.
            unsafe { stream.launch(&kernel, Grid::groups_2d(matrix.rows, blocks), args)? };
            if epilogue == Epilogue::Gate {
                epilogue = Epilogue::Multiply
            } else {
                first += matrix.rows
            }
        }
        Ok(())
    }
}
