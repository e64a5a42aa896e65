//! Chooses the kernel for a convolution or a pooling.

use streamexec_core::{DeviceDescription, DeviceKind, Error, ErrorKind, Result, ScalarType};

use super::kernels::{Plan, file_of};
use crate::dnn::axis::Axis;
use crate::dnn::shapes::{Activation, ConvShape, Layout, PoolShape, Pooling};

/// The most and the fewest filters that share one gathered strip of pixels.
const STRIP_FILTERS: [usize; 2] = [256, 64];
/// The pixels of a strip with vectors of 256 bits. The kernel cuts its own, so this only sets the grid.
const STRIP_PIXELS: usize = 24;
/// The most taps that are unrolled, or whose weights are kept in shared memory.
const MAX_TAPS: usize = 64;
const MAX_PATCH_FLOATS: usize = 6144;
/// The pixels and the filters of a task of `depthwise_channels.c`.
const PIXELS_AND_FILTERS: [usize; 2] = [16, 64];
/// A GPU's group has this many teams.
const TEAMS: usize = 8;

/// A convolution or a pooling as the kernels of `window.h` take it.
struct WindowOp {
    batch: usize,
    groups: usize,
    /// The inputs of one group.
    channels: usize,
    /// Its outputs.
    filters: usize,
    axes: [Axis; 2],
    is_channels_last: bool,
}

/// A plan with its kernel's floats and sizes.
pub(super) type Launch = (Plan, [f32; 3], Vec<usize>);

pub(super) fn for_conv(
    device: &DeviceDescription,
    shape: &ConvShape,
    element: ScalarType,
) -> Result<Launch> {
    let &ConvShape { batch, groups, transposed, .. } = shape;
    let axes = two_axes(&shape.axes)?;
    // An input of no pixels adds nothing.
    let has_pixels = axes.iter().all(|axis| axis.input > 0);
    let channels = if has_pixels { shape.in_channels / groups } else { 0 };
    let (filters, is_channels_last) =
        (shape.out_channels / groups, shape.layout == Layout::ChannelsLast);
    let op = WindowOp { batch, groups, channels, filters, axes, is_channels_last };
    let (plan, task_filters) = match device.kind {
        _ if channels == 1 && !transposed => (op.depthwise(None), 0),
        DeviceKind::Cpu if has_vector_extensions(device) => op.strips(device, transposed, element),
        _ => (op.tiles(transposed), 0),
    };
    let all = [1.0, f32::NEG_INFINITY, f32::INFINITY];
    let (activation, slope_and_clamp) = match shape.activation {
        Activation::Identity => ("by_lines", all),
        Activation::Relu => ("by_lines", [1.0, 0.0, all[2]]),
        Activation::LeakyRelu(slope) => ("by_lines", [slope, all[1], all[2]]),
        Activation::Clamp(least, most) => ("by_lines", [1.0, least, most]),
        Activation::Sigmoid => ("by_sigmoid", all),
        Activation::Tanh => ("by_tanh", all),
        Activation::Silu => ("by_silu", all),
        Activation::Gelu => ("by_gelu", all),
        Activation::HardSwish => ("by_hard_swish", all),
    };
    Ok((
        plan.define_text("ACTIVATION", activation).define("LAST", is_channels_last),
        slope_and_clamp,
        op.sizes(task_filters),
    ))
}

pub(super) fn for_pool(shape: &PoolShape) -> Result<Launch> {
    let (axes, is_channels_last) = (two_axes(&shape.axes)?, shape.layout == Layout::ChannelsLast);
    let (batch, groups) = (shape.batch, shape.channels);
    let op = WindowOp { batch, groups, channels: 1, filters: 1, axes, is_channels_last };
    let plan = op.depthwise(Some(shape.pooling)).define("LAST", is_channels_last);
    Ok((plan, [0.0; 3], op.sizes(0)))
}

/// Whether the device's compiler is known to have the vector extensions of gcc and clang.
fn has_vector_extensions(device: &DeviceDescription) -> bool {
    device.capabilities.formats.iter().any(|it| ["c", "opencl-c"].contains(&it.name()))
}

fn two_axes(axes: &[Axis]) -> Result<[Axis; 2]> {
    match *axes {
        [x] => Ok([Axis { output: 1, ..Axis::new(1, 1) }, x]),
        [y, x] => Ok([y, x]),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("the provider `portable` takes 1 or 2 axes, not {}", axes.len()),
        )),
    }
}

impl WindowOp {
    fn sizes(&self, task_filters: usize) -> Vec<usize> {
        let axes = self.axes.map(|axis| {
            let Axis { input, output, window, stride, dilation, padding, .. } = axis;
            [input, output, window, stride, dilation, padding[0], input + padding[1]]
        });
        [&[self.batch, self.groups, self.channels, self.filters, task_filters], axes.as_flattened()]
            .concat()
    }

    fn pixels(&self) -> usize {
        self.batch * self.axes[0].output * self.axes[1].output
    }

    fn tiles(&self, is_transposed: bool) -> Plan {
        let tasks = self.groups * self.filters.div_ceil(64) * self.pixels().div_ceil(64);
        Plan::new(file_of!("product_tiles.c", "window.h", "product.h"), "conv_tiles", tasks)
            .define("TRANSPOSED", is_transposed)
    }

    /// Also gives the filters of a task.
    fn strips(
        &self,
        device: &DeviceDescription,
        is_transposed: bool,
        element: ScalarType,
    ) -> (Plan, usize) {
        let tasks = |task_filters| {
            self.groups * self.filters.div_ceil(task_filters) * self.pixels().div_ceil(STRIP_PIXELS)
        };
        let [most, fewest] = STRIP_FILTERS;
        let is_enough =
            |task_filters: &usize| tasks(*task_filters) >= 4 * device.compute_units as usize;
        let task_filters = [most, most / 2].into_iter().find(is_enough).unwrap_or(fewest);
        let is_f32 = element == ScalarType::F32;
        let has_stride_two =
            is_f32 && !is_transposed && !self.is_channels_last && self.axes[1].stride == 2;
        let file = file_of!("product_strips.c", "window.h", "product.h");
        let plan = Plan::new(file, "conv_strips", tasks(task_filters))
            .define("TRANSPOSED", is_transposed)
            .define("FLOATS", is_f32)
            .define("STEP", 1 + usize::from(has_stride_two))
            .define("MAX_FILTERS", most);
        (plan, task_filters)
    }

    fn depthwise(&self, pooling: Option<Pooling>) -> Plan {
        let ([y, x], all_filters) = (self.axes, self.groups * self.filters);
        let plan = match (y.window.saturating_mul(x.window) <= MAX_TAPS, self.is_channels_last) {
            (true, true) => {
                let [pixels, filters] = PIXELS_AND_FILTERS;
                let lines = self.batch * y.output * x.output.div_ceil(pixels);
                let file = file_of!("depthwise_channels.c", "window.h", "depthwise.h");
                Some(
                    Plan::new(file, "depthwise_channels", lines * all_filters.div_ceil(filters))
                        .define("PIXELS", pixels)
                        .define("FILTERS", filters)
                        .define("MAX_TAPS", MAX_TAPS)
                        .define("ONE_FILTER", self.filters == 1),
                )
            }
            (true, false) => self.patches(),
            (false, _) => None,
        };
        let file = file_of!("depthwise_teams.c", "window.h", "depthwise.h");
        plan.unwrap_or_else(|| {
            Plan::new(file, "depthwise_teams", (self.pixels() * all_filters).div_ceil(TEAMS))
        })
        .define("MAXIMUM", pooling == Some(Pooling::Max))
        .define("AVERAGE", pooling.is_some_and(|pooling| pooling != Pooling::Max))
        .define("COUNTS_PADDING", pooling == Some(Pooling::AverageWithPadding))
    }

    /// The largest tile whose patch fits, unless a plane has a single output.
    fn patches(&self) -> Option<Plan> {
        let [y, x] = self.axes;
        let reach = |axis: Axis, outputs: usize| {
            (outputs as u64 - 1) * axis.stride as u64 + axis.span() as u64
        };
        let fits = |[rows, columns]: &[usize; 2]| {
            reach(y, *rows).saturating_mul(reach(x, *columns).next_multiple_of(8))
                <= MAX_PATCH_FLOATS as u64
        };
        let tiles = match y.output {
            1 if x.output == 1 => return None,
            1 => &[[1, 1024], [1, 128]][..],
            _ => &[[32, 128], [16, 128], [8, 128], [8, 64], [8, 32], [4, 16]],
        };
        let [rows, columns] = tiles.iter().copied().find(fits)?;
        let planes = self.batch * self.groups * self.filters;
        let tasks = planes * y.output.div_ceil(rows) * x.output.div_ceil(columns);
        let plan = Plan::new(
            file_of!("depthwise_patches.c", "window.h", "depthwise.h"),
            "depthwise_patches",
            tasks,
        );
        let numbers = [
            ("TILE_Y", rows),
            ("TILE_X", columns),
            ("WINDOW_Y", y.window),
            ("WINDOW_X", x.window),
            ("STRIDE_Y", y.stride),
            ("STRIDE_X", x.stride),
            ("DILATION_Y", y.dilation),
            ("DILATION_X", x.dilation),
        ];
        Some(numbers.into_iter().fold(plan, |plan, (name, value)| plan.define(name, value)))
    }
}
