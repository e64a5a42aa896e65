//! Products, against sums in `f64`.

use streamexec::bytemuck::Pod;
use streamexec::plugins::blas::{Gemm, GemmInto};
use streamexec::plugins::{bf16, f16};
use streamexec::{Buffer, Executor, Result, Stream};

pub(super) trait Float: Pod {
    const EPSILON: f64;
    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
}

macro_rules! floats {
    ($($float:ty: $of:expr;)*) => {$(
        impl Float for $float {
            const EPSILON: f64 = 1.0 / (1u64 << (<$float>::MANTISSA_DIGITS - 1)) as f64;
            fn of(value: f64) -> Self {
                $of(value)
            }
            fn wide(self) -> f64 {
                self.into()
            }
        }
    )*};
}

floats! {
    f16: f16::from_f64;
    bf16: bf16::from_f64;
    f32: |value| value as f32;
    f64: |value| value;
}

#[derive(Clone, Copy, Debug)]
struct Case {
    sizes: [usize; 3],
    transposed: [bool; 2],
    /// Elements after each row and each batch, and before the first.
    gap: usize,
    batches: usize,
    shares_b: bool,
    factors: [f64; 2],
}

/// Every type, on odd shapes, zero sizes, gaps and batches, directly and in a graph.
pub fn check(executor: &Executor) -> Result<()> {
    let shapes = [
        [1, 1, 1],
        [3, 5, 7],
        [17, 33, 19],
        [1, 67, 131],
        [67, 1, 35],
        [2, 3, 1],
        [0, 4, 3],
        [4, 0, 3],
        [5, 3, 0],
        [1, 5, 0],
    ];
    let (stream, mut random) = (executor.stream()?, fastrand::Rng::with_seed(1));
    for (sizes, turn) in shapes.into_iter().flat_map(|sizes| (0..4).map(move |turn| (sizes, turn)))
    {
        let mut case = || Case {
            sizes,
            transposed: [turn & 1 != 0, turn & 2 != 0],
            gap: random.usize(..2) * 3,
            batches: [1, 1, 3, 2, 3, 0][random.usize(..6)],
            shares_b: random.bool(),
            factors: [[1.0, 0.0], [-0.5, 0.0], [1.5, -2.0], [1.0, 1.0], [0.0, 0.5]]
                [random.usize(..5)],
        };
        let plain = Case { gap: 0, batches: 1, factors: [1.0, 0.0], ..case() };
        plain.check::<f32, f32>(&stream)?;
        case().check::<f32, f32>(&stream)?;
        case().check::<f64, f64>(&stream)?;
        case().check::<f16, f16>(&stream)?;
        case().check::<f16, f32>(&stream)?;
        case().check::<bf16, bf16>(&stream)?;
        case().check::<bf16, f32>(&stream)?;
        case().check_mixed::<f16>(&stream)?;
        case().check_mixed::<bf16>(&stream)?;
    }
    // In halves this sum would stop at 2,048, and in TF32 the inputs would round to 1.
    let (ones, sum) = (stream.upload(&[f16::ONE; 3000])?, stream.alloc::<f16>(1)?);
    Gemm::new(1, 1, 3000).run(&stream, &ones, &ones, &sum)?;
    assert_eq!(stream.download(&sum)?, [f16::from_f32(3000.0)]);
    let (near, c) = (stream.upload(&[1.0 + 1.0 / 8192f32; 256])?, stream.alloc::<f32>(256)?);
    Gemm::new(16, 16, 16).run(&stream, &near, &near, &c)?;
    assert!(stream.download(&c)?.iter().all(|sum| (sum - 16.0039).abs() < 1e-4));
    Ok(())
}

/// Shapes that are shared among workers, or have many tiles.
pub fn check_large(executor: &Executor) -> Result<()> {
    let stream = executor.stream()?;
    let shapes = [
        [131, 259, 97],
        [1, 3001, 257],
        [2, 301, 67],
        [7, 203, 131],
        [16, 131, 2100],
        [14, 2400, 9],
        [70, 65, 33],
        [19, 200, 400],
        [1000, 18, 5],
    ];
    for (sizes, turn) in shapes.into_iter().flat_map(|sizes| (0..4).map(move |turn| (sizes, turn)))
    {
        let transposed = [turn & 1 != 0, turn & 2 != 0];
        let case = Case {
            sizes,
            transposed,
            gap: 1,
            batches: 2,
            shares_b: transposed[1],
            factors: [1.0, 0.5],
        };
        case.check::<f32, f32>(&stream)?;
        match turn {
            0 => case.check::<bf16, f32>(&stream)?,
            1 => case.check::<f64, f64>(&stream)?,
            2 => case.check_mixed::<f16>(&stream)?,
            _ => case.check_mixed::<bf16>(&stream)?,
        }
    }
    Ok(())
}

impl Case {
    fn check<T: Float + GemmInto<C>, C: Float>(self, stream: &Stream) -> Result<()> {
        self.check_with(stream, Gemm::run::<T, C>)
    }

    fn check_mixed<W: Float + GemmInto<f32>>(self, stream: &Stream) -> Result<()> {
        self.check_with(stream, Gemm::run_mixed::<W>)
    }

    fn check_with<A: Float, B: Float, C: Float>(
        self,
        stream: &Stream,
        run: impl Fn(&Gemm, &Stream, &Buffer<A>, &Buffer<B>, &Buffer<C>) -> Result<()>,
    ) -> Result<()> {
        let Self {
            sizes: [m, n, k],
            transposed: [turn_a, turn_b],
            gap,
            batches,
            factors: [alpha, beta],
            ..
        } = self;
        let stored =
            [if turn_a { [k, m] } else { [m, k] }, if turn_b { [n, k] } else { [k, n] }, [m, n]];
        let leading = stored.map(|[_, width]| width + gap);
        let mut strides = [0, 1, 2].map(|at| stored[at][0] * leading[at] + gap);
        let lens = strides.map(|stride| stride * batches);
        strides[1] *= usize::from(!self.shares_b);
        let mut random = fastrand::Rng::with_seed(2);
        let mut numbers = |len, is_read: bool| {
            Vec::from_iter(
                (0..gap + len).map(|_| if is_read { random.f64() - 0.5 } else { f64::NAN }),
            )
        };
        let a = Vec::from_iter(numbers(lens[0], alpha != 0.0).into_iter().map(A::of));
        let b = Vec::from_iter(numbers(lens[1], alpha != 0.0).into_iter().map(B::of));
        let before = Vec::from_iter(numbers(lens[2], beta != 0.0).into_iter().map(C::of));

        let mut expected = Vec::from_iter(before.iter().map(|value| (value.wide(), 0.0)));
        let place = |which: usize, batch: usize, [row, column]: [usize; 2], is_turned| {
            let [row, column] = if is_turned { [column, row] } else { [row, column] };
            gap + batch * strides[which] + row * leading[which] + column
        };
        for (batch, row, column) in (0..batches * m * n).map(|at| (at / n / m, at / n % m, at % n))
        {
            let term = |at| {
                alpha
                    * a[place(0, batch, [row, at], turn_a)].wide()
                    * b[place(1, batch, [at, column], turn_b)].wide()
            };
            let own = &mut expected[place(2, batch, [row, column], false)];
            let terms = (0..k)
                .filter(|_| alpha != 0.0)
                .map(term)
                .chain((beta != 0.0).then_some(beta * own.0));
            let (sum, size) =
                terms.fold((0.0, 0.0), |(sum, size), term: f64| (sum + term, size + term.abs()));
            let in_sums = (k + 2) as f64 * size * C::EPSILON.min(f32::EPSILON.into());
            *own = (sum, in_sums + C::EPSILON * sum.abs().max(1e-4));
        }

        let mut gemm = Gemm::new(m, n, k).with_alpha(alpha).with_beta(beta).with_batches(batches);
        gemm = gemm
            .with_leading(leading[0], leading[1], leading[2])
            .with_strides(strides[0], strides[1], strides[2]);
        gemm = if turn_a { gemm.transpose_a() } else { gemm };
        // This compiles every kernel for a layout, so only some types ask for it.
        gemm = if gap > 0 && size_of::<A>() + size_of::<B>() == 8 { gemm.any_size() } else { gemm };
        gemm = if turn_b { gemm.transpose_b() } else { gemm };
        let (a, b) = (stream.upload(&a)?.view(gap..)?, stream.upload(&b)?.view(gap..)?);
        let outputs = [stream.upload(&before)?, stream.upload(&before)?];
        run(&gemm, stream, &a, &b, &outputs[0].view(gap..)?)?;
        stream.replay(
            &stream
                .executor()
                .graph(|graph| run(&gemm, graph, &a, &b, &outputs[1].view(gap..)?))?,
        )?;
        for output in outputs {
            for (at, (found, (value, error))) in
                stream.download(&output)?.into_iter().zip(&expected).enumerate()
            {
                let (found, types) = (found.wide(), std::any::type_name::<(A, B, C)>());
                let agrees = (found - value).abs() <= *error || found.is_nan() && value.is_nan();
                assert!(agrees, "{types} {self:?}: element {at} is {found}, not {value}");
            }
        }
        Ok(())
    }
}
