//! Chooses the kernel for a product, and makes its source.

use streamexec_core::{DeviceDescription, DeviceKind, ScalarType, Source};

use crate::blas::product::{Product, is_turned};

/// Past this many rows, tiles are faster than reading B once for every four.
const MOST_DOT_ROWS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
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
    form: Form,
    /// Those of A, B and C.
    types: [ScalarType; 3],
    /// The rows and columns of C that a group has.
    pub part: [usize; 2],
}

impl Plan {
    /// Rows and columns that, between them, get every plan that `by_layout` has for a layout.
    pub const SAMPLE_SIZES: [[usize; 2]; 8] = {
        let (some, many) = (MOST_DOT_ROWS + 1, 1 << 15);
        [[1, 1], [1, many], [2, 1], [many, 1], [2, 2], [some, 2], [64, 64], [many, many]]
    };

    /// For a product that has been turned.
    pub fn by_steps(
        device: &DeviceDescription,
        sizes: [usize; 2],
        batches: usize,
        types: [ScalarType; 3],
        [[_, a_column, _], [b_row, b_column, _], _]: [[usize; 3]; 3],
    ) -> Self {
        Self::new(device, sizes, batches, types, [a_column == 1, b_row == 1, b_column == 1])
    }

    /// For a product with the types and transposes of this one. Unlike `by_steps`, it takes no notice
    /// of a step that is 1 only because a size is.
    pub fn by_layout(
        device: &DeviceDescription,
        product: &Product,
        [m, n]: [usize; 2],
        batches: usize,
    ) -> Self {
        let &Product { input, weights, output, matrices: [ref a, ref b, _], .. } = product;
        let (sizes, types, [a_along_k, b_along_k]) = match is_turned(m, n) {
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
        // A larger part reads less, as long as there are enough of them to keep the device busy.
        let fills = |[rows, columns]: [usize; 2]| {
            m.div_ceil(rows) * n.div_ceil(columns) * batches >= device.compute_units as usize
        };
        let (form, part) = match (m, a_along_k && b_along_k) {
            (1, true) if is_double => (Form::Doubles, [1, 8]),
            (1, true) => (Form::Dots, [1, if is_cpu || fills([1, 128]) { 32 } else { 8 }]),
            (1, false) if is_cpu => (Form::Rows { teams: 1, is_contiguous: b_along_n }, [1, 512]),
            (1, false) => (Form::Rows { teams: 8, is_contiguous: false }, [1, 32]),
            _ if is_double => (Form::Doubles, [32; 2]),
            (..=MOST_DOT_ROWS, true) => (Form::Dots, [4, 16]),
            _ => match [128, 64]
                .into_iter()
                .find(|side| m.min(n) >= *side && (*side == 64 || fills([*side; 2])))
            {
                Some(side) => (Form::Tiles { fits: true, a_along_k, b_along_k }, [side; 2]),
                None => (Form::Tiles { fits: false, a_along_k: true, b_along_k }, [32; 2]),
            },
        };
        Self { form, types, part }
    }

    pub fn source(&self) -> Source {
        let (name, text) = match self.form {
            Form::Dots => ("dots.c", include_str!("dots.c")),
            Form::Rows { .. } => ("rows.c", include_str!("rows.c")),
            Form::Tiles { .. } => ("tiles.c", include_str!("tiles.c")),
            Form::Doubles => ("doubles.c", include_str!("doubles.c")),
        };
        let (Self { types: [a, b, c], part: [rows, columns], .. }, common) =
            (*self, include_str!("common.h"));
        let source = Source::portable(format!("{common}#line 1\n{text}"))
            .with_name(name)
            .with_define("A_TYPE", a)
            .with_define("B_TYPE", b)
            .with_define("C_TYPE", c)
            .with_define("SUM", if a == ScalarType::F64 { "f64" } else { "f32" })
            .with_define("ROWS", rows)
            .with_define("COLUMNS", columns);
        // A step that is known to be 1 lets a compiler load whole vectors.
        let step = |is_one, name| if is_one { "1" } else { name };
        match self.form {
            Form::Rows { teams, is_contiguous } => source
                .with_define("TEAMS", teams)
                .with_define("B_COLUMN", step(is_contiguous, "b_column")),
            Form::Tiles { fits, a_along_k, b_along_k } => {
                let suffix =
                    [["_TN", "_TT"], ["", "_NT"]][usize::from(a_along_k)][usize::from(b_along_k)];
                (source
                    .with_define("FITS", fits)
                    .with_define("DOT", format_args!("TILE_DOT{suffix}")))
                .with_define("A_ROW", step(fits && !a_along_k, "a_row"))
                .with_define("A_COLUMN", step(fits && a_along_k, "a_column"))
                .with_define("B_ROW", step(b_along_k, "b_row"))
                .with_define("B_COLUMN", step(!b_along_k, "b_column"))
            }
            Form::Dots | Form::Doubles => source,
        }
    }
}
