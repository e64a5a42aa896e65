//! Chooses the kernel for a GEMM, and makes its source.

use streamexec_core::{DeviceDescription, DeviceKind, ScalarType, Source};

use crate::blas::product::{Product, swaps_operands};

/// Past this many rows, tiles are faster than reading B once for every four.
const MAX_DOT_ROWS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum KernelKind {
    Dots,
    Rows {
        teams: usize,
        is_contiguous: bool,
    },
    /// `a_along_k` and `b_along_k` tell whether neighbours in memory are neighbours along k.
    Tiles {
        fits: bool,
        a_along_k: bool,
        b_along_k: bool,
    },
    Doubles,
}

/// All that decides a kernel's code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Plan {
    kind: KernelKind,
    /// Those of A, B and C.
    types: [ScalarType; 3],
    /// The rows and columns of C that one group computes.
    pub block: [usize; 2],
}

impl Plan {
    /// Rows and columns that, between them, get every plan that `by_layout` has for a layout.
    pub const SAMPLE_SIZES: [[usize; 2]; 8] = {
        let (some, many) = (MAX_DOT_ROWS + 1, 1 << 15);
        [[1, 1], [1, many], [2, 1], [many, 1], [2, 2], [some, 2], [64, 64], [many, many]]
    };

    /// For a GEMM in its [canonical form](Product::canonical), by its actual strides.
    pub fn by_strides(
        device: &DeviceDescription,
        sizes: [usize; 2],
        batches: usize,
        types: [ScalarType; 3],
        [[_, a_column, _], [b_row, b_column, _], _]: [[usize; 3]; 3],
    ) -> Self {
        Self::new(device, sizes, batches, types, [a_column == 1, b_row == 1, b_column == 1])
    }

    /// For a GEMM with the types and transposes of this one. Unlike `by_strides`, it ignores a
    /// stride that is 1 only because a size is.
    pub fn by_layout(
        device: &DeviceDescription,
        product: &Product,
        [m, n]: [usize; 2],
        batches: usize,
    ) -> Self {
        let &Product { input, weights, output, matrices: [ref a, ref b, _], .. } = product;
        let (sizes, types, [a_along_k, b_along_k]) = match swaps_operands(m, n) {
            true => ([n, m], [weights, input, output], [b.transposed, !a.transposed]),
            false => ([m, n], [input, weights, output], [!a.transposed, b.transposed]),
        };
        Self::new(device, sizes, batches, types, [a_along_k, b_along_k, !b_along_k])
    }

    fn new(
        device: &DeviceDescription,
        [m, n]: [usize; 2],
        batches: usize,
        types: [ScalarType; 3],
        [a_along_k, b_along_k, b_along_n]: [bool; 3],
    ) -> Self {
        let (is_cpu, is_double) = (device.kind == DeviceKind::Cpu, types[0] == ScalarType::F64);
        // A larger block reads less, as long as there are enough of them to keep the device busy.
        let fills_device = |[rows, columns]: [usize; 2]| {
            m.div_ceil(rows) * n.div_ceil(columns) * batches >= device.compute_units as usize
        };
        let (kind, block) = match (m, a_along_k && b_along_k) {
            (1, true) if is_double => (KernelKind::Doubles, [1, 8]),
            (1, true) => {
                (KernelKind::Dots, [1, if is_cpu || fills_device([1, 128]) { 32 } else { 8 }])
            }
            (1, false) if is_cpu => {
                (KernelKind::Rows { teams: 1, is_contiguous: b_along_n }, [1, 512])
            }
            (1, false) => (KernelKind::Rows { teams: 8, is_contiguous: false }, [1, 32]),
            _ if is_double => (KernelKind::Doubles, [32; 2]),
            (..=MAX_DOT_ROWS, true) => (KernelKind::Dots, [4, 16]),
            _ => match [128, 64]
                .into_iter()
                .find(|side| m.min(n) >= *side && (*side == 64 || fills_device([*side; 2])))
            {
                Some(side) => (KernelKind::Tiles { fits: true, a_along_k, b_along_k }, [side; 2]),
                None => (KernelKind::Tiles { fits: false, a_along_k: true, b_along_k }, [32; 2]),
            },
        };
        Self { kind, types, block }
    }

    pub fn source(&self) -> Source {
        let (name, text) = match self.kind {
            KernelKind::Dots => ("dots.c", include_str!("dots.c")),
            KernelKind::Rows { .. } => ("rows.c", include_str!("rows.c")),
            KernelKind::Tiles { .. } => ("tiles.c", include_str!("tiles.c")),
            KernelKind::Doubles => ("doubles.c", include_str!("doubles.c")),
        };
        let (Self { types: [a, b, c], block: [rows, columns], .. }, common) =
            (*self, include_str!("common.h"));
        let source = Source::portable(format!("{common}#line 1\n{text}"))
            .with_name(name)
            .with_define("A_TYPE", a)
            .with_define("B_TYPE", b)
            .with_define("C_TYPE", c)
            .with_define("SUM", if a == ScalarType::F64 { "f64" } else { "f32" })
            .with_define("ROWS", rows)
            .with_define("COLUMNS", columns);
        // A stride that is known to be 1 lets a compiler load whole vectors.
        let stride = |is_one, name| if is_one { "1" } else { name };
        match self.kind {
            KernelKind::Rows { teams, is_contiguous } => source
                .with_define("TEAMS", teams)
                .with_define("B_COLUMN", stride(is_contiguous, "b_column")),
            KernelKind::Tiles { fits, a_along_k, b_along_k } => {
                let suffix =
                    [["_TN", "_TT"], ["", "_NT"]][usize::from(a_along_k)][usize::from(b_along_k)];
                (source
                    .with_define("FITS", fits)
                    .with_define("DOT", format_args!("TILE_DOT{suffix}")))
                .with_define("A_ROW", stride(fits && !a_along_k, "a_row"))
                .with_define("A_COLUMN", stride(fits && a_along_k, "a_column"))
                .with_define("B_ROW", stride(b_along_k, "b_row"))
                .with_define("B_COLUMN", stride(!b_along_k, "b_column"))
            }
            KernelKind::Dots | KernelKind::Doubles => source,
        }
    }
}
