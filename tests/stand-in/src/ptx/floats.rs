//! Instructions on floats, and conversions. The approximate ones are exact here.

use half::f16;

use super::types::{Function, Kind, Opcode, Type, function};

/// How an instruction reads and writes floats of one type.
#[derive(Clone, Copy)]
pub struct Floats {
    bits: u32,
    rounding: Option<&'static str>,
    flushes: bool,
    saturates: bool,
}

impl Floats {
    pub fn new(opcode: &Opcode<'_>, of: Type) -> Self {
        // An atomic addition of floats always flushes.
        let flushes = opcode.has("ftz") || matches!(opcode.name, "atom" | "red");
        let rounding = opcode.which(&["rz", "rm", "rp"]);
        Self { bits: of.bits, rounding, flushes, saturates: opcode.has("sat") }
    }

    fn flush(self, value: f32) -> f32 {
        if self.flushes && value.is_subnormal() { 0f32.copysign(value) } else { value }
    }

    pub fn read(self, bits: u64) -> f64 {
        match self.bits {
            64 => f64::from_bits(bits),
            32 => self.flush(f32::from_bits(bits as u32)).into(),
            _ => f16::from_bits(bits as u16).into(),
        }
    }

    /// Only floats of 32 bits are rounded here in any other way than to the nearest.
    fn is_known(self) -> bool {
        self.bits == 32 || self.rounding.is_none()
    }

    fn write(self, mut exact: f64) -> u64 {
        if self.saturates {
            exact = if exact.is_nan() { 0.0 } else { exact.clamp(0.0, 1.0) };
        }
        match self.bits {
            64 => return exact.to_bits(),
            16 if exact.is_nan() => return 0x7fff,
            16 => return f16::from_f64(exact).to_bits().into(),
            _ => {}
        }
        let nearest = exact as f32;
        let (is_above, is_below) = (f64::from(nearest) > exact, f64::from(nearest) < exact);
        let rounded = match self.rounding {
            Some(to) if is_above && (to == "rm" || to == "rz" && exact > 0.0) => {
                nearest.next_down()
            }
            Some(to) if is_below && (to == "rp" || to == "rz" && exact < 0.0) => nearest.next_up(),
            _ => nearest,
        };
        if rounded.is_nan() { 0x7fff_ffff } else { self.flush(rounded).to_bits().into() }
    }
}

pub fn decode(opcode: &Opcode<'_>, name: &str, of: Type) -> Option<Function> {
    let floats = Floats::new(opcode, of);
    let body: fn(f64, f64, f64) -> f64 = match name {
        _ if !floats.is_known() || opcode.has("NaN") => return None,
        "add" => |a, b, _| a + b,
        "sub" => |a, b, _| a - b,
        "mul" => |a, b, _| a * b,
        "div" => |a, b, _| a / b,
        "fma" | "mad" => f64::mul_add,
        "min" => |a, b, _| a.min(b),
        "max" => |a, b, _| a.max(b),
        "copysign" => |sign, size, _| size.copysign(sign),
        "abs" => |a, _, _| a.abs(),
        "neg" => |a, _, _| -a,
        "rcp" => |a, _, _| a.recip(),
        "sqrt" => |a, _, _| a.sqrt(),
        "rsqrt" => |a, _, _| a.sqrt().recip(),
        "ex2" => |a, _, _| a.exp2(),
        "lg2" => |a, _, _| a.log2(),
        "sin" => |a, _, _| a.sin(),
        "cos" => |a, _, _| a.cos(),
        "tanh" => |a, _, _| a.tanh(),
        _ => return None,
    };
    function(move |[a, b, c, _]| floats.write(body(floats.read(a), floats.read(b), floats.read(c))))
}

/// `cvt`. A signed result is extended, since its register may be wider than its type.
pub fn convert(opcode: &Opcode<'_>, to: Type, from: Type) -> Option<Function> {
    let (target, source) = (Floats::new(opcode, to), Floats::new(opcode, from));
    let round = match opcode.which(&["rni", "rzi", "rmi", "rpi"]) {
        Some("rni") => f64::round_ties_even,
        Some("rzi") => f64::trunc,
        Some("rmi") => f64::floor,
        Some(_) => f64::ceil,
        None => std::convert::identity,
    };
    match (to.kind == Kind::Float, from.kind == Kind::Float) {
        (true, _) if to.bits == 16 && !target.is_known() => None,
        (true, true) => function(move |[a, ..]| target.write(round(source.read(a)))),
        (true, false) => function(move |[a, ..]| target.write(from.integer(a) as f64)),
        (false, true) => function(move |[a, ..]| to.clamp(round(source.read(a)) as i128) as u64),
        _ if target.saturates => function(move |[a, ..]| to.clamp(from.integer(a)) as u64),
        _ => function(move |[a, ..]| to.integer(from.integer(a) as u64) as u64),
    }
}
