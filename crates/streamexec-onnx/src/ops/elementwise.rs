//! Operators that work on each element alone. They only build expressions.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anyhow::Result;

use super::Types::{All, Booleans, Floats, Integers, Numbers};
use super::{Call, Operator, one, op};
use crate::kernel::is_worth_fusing;
use crate::run::Rule;
use crate::tensor::Function::*;
use crate::tensor::Primitive::{LessOrEqual, Pow, Rem};
use crate::tensor::{Number, Tensor, broadcast};

pub fn operators() -> Vec<Operator> {
    let all = [
        op("Abs", 6, Numbers, |c| unary(c, Tensor::abs)),
        op("Add", 7, Numbers, |c| fold(c, |a, b| a + b)),
        op("And", 7, Booleans, |c| fold(c, |a, b| a & b)),
        op("BitwiseAnd", 18, Integers, |c| fold(c, |a, b| a & b)),
        op("BitwiseNot", 18, Integers, |c| unary(c, |x| !x)),
        op("BitwiseOr", 18, Integers, |c| fold(c, |a, b| a | b)),
        op("BitwiseXor", 18, Integers, |c| fold(c, |a, b| a ^ b)),
        op("Cast", 6, All, identity),
        op("CastLike", 15, All, identity),
        op("Ceil", 6, Floats, |c| unary(c, |x| x.call(Ceil))),
        op("Celu", 12, Floats, |c| {
            let alpha = c.node.float("alpha", 1.0);
            unary(c, |x| x.max(0.0) + ((x / alpha).call(Expm1) * alpha).min(0.0))
        }),
        op("Clip", 6, Numbers, clip),
        op("Cos", 7, Floats, |c| unary(c, |x| x.call(Cos))),
        op("Div", 7, Numbers, |c| division(c, |a, b| a / b)),
        op("Dropout", 7, Floats, identity).only("Not in training, and without its mask", |node| {
            let is_off = node.input(2).is_none_or(|it| it.only_number() == Some(Number::Int(0)));
            is_off && node.output(1).is_none()
        }),
        op("Elu", 6, Floats, |c| unary(c, |x| elu(x, c.node.float("alpha", 1.0)))),
        op("Equal", 7, All, |c| fold(c, |a, b| a.equals(b))),
        op("Erf", 9, Floats, |c| unary(c, |x| x.call(Erf))),
        op("Exp", 6, Floats, |c| unary(c, |x| x.call(Exp))),
        op("Floor", 6, Floats, |c| unary(c, |x| x.call(Floor))),
        op("Gelu", 20, Floats, gelu)
            .only("", |node| ["none", "tanh"].contains(&node.text("approximate", "none"))),
        op("Greater", 7, Numbers, |c| fold(c, |a, b| a.is_above(b))),
        op("GreaterOrEqual", 12, Numbers, |c| fold(c, |a, b| b.with(LessOrEqual, a))),
        op("HardSigmoid", 6, Floats, |c| {
            unary(c, |x| hard_sigmoid(x, c.node.float("alpha", 0.2), c.node.float("beta", 0.5)))
        }),
        op("HardSwish", 14, Floats, |c| unary(c, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5))),
        op("Identity", 1, All, identity),
        op("IsInf", 10, Floats, |c| {
            let infinity =
                |name, sign| if c.node.int(name, 1) != 0 { sign * f32::INFINITY } else { f32::NAN };
            unary(c, |x| {
                x.equals(infinity("detect_positive", 1.0))
                    | x.equals(infinity("detect_negative", -1.0))
            })
        }),
        op("IsNaN", 9, Floats, |c| unary(c, Tensor::is_nan)),
        op("LeakyRelu", 6, Floats, |c| {
            unary(c, |x| x.is_below(0.0).select(&(x * c.node.float("alpha", 0.01)), x))
        }),
        op("Less", 7, Numbers, |c| fold(c, |a, b| a.is_below(b))),
        op("LessOrEqual", 12, Numbers, |c| fold(c, |a, b| a.with(LessOrEqual, b))),
        op("Log", 6, Floats, |c| unary(c, |x| x.call(Log))),
        op("Max", 6, Numbers, |c| fold(c, |a, b| a.max(b))),
        op("Mean", 6, Floats, |c| one(&fold(c, |a, b| a + b)?[0] / c.inputs().count() as f32)),
        op("Min", 6, Numbers, |c| fold(c, |a, b| a.min(b))),
        op("Mish", 18, Floats, |c| unary(c, |x| x * softplus(x).call(Tanh))),
        op("Mod", 10, Integers, modulo),
        op("Mul", 7, Numbers, |c| fold(c, |a, b| a * b)),
        op("Neg", 6, Numbers, |c| unary(c, |x| -x)),
        op("Not", 1, Booleans, |c| unary(c, |x| !x)),
        op("Or", 7, Booleans, |c| fold(c, |a, b| a | b)),
        op("PRelu", 7, Numbers, |c| fold(c, |x, slope| x.is_below(0.0).select(&(x * slope), x))),
        op("Pow", 7, Floats, power),
        op("Reciprocal", 6, Floats, |c| unary(c, Tensor::reciprocal)),
        op("Relu", 6, Numbers, |c| unary(c, |x| x.max(0.0))),
        op("Round", 11, Floats, |c| unary(c, |x| x.call(Rint))),
        op("Selu", 6, Floats, |c| {
            unary(c, |x| {
                elu(x, c.node.float("alpha", 1.673_263_2)) * c.node.float("gamma", 1.050_701)
            })
        }),
        op("Sigmoid", 6, Floats, |c| unary(c, sigmoid)),
        op("Sign", 9, Numbers, |c| unary(c, sign)),
        op("Sin", 7, Floats, |c| unary(c, |x| x.call(Sin))),
        op("Softplus", 1, Floats, |c| unary(c, softplus)),
        op("Softsign", 1, Floats, |c| unary(c, |x| x / (x.abs() + 1.0))),
        op("Sqrt", 6, Floats, |c| unary(c, |x| x.call(Sqrt))),
        op("Sub", 7, Numbers, |c| fold(c, |a, b| a - b)),
        op("Sum", 6, Floats, |c| fold(c, |a, b| a + b)),
        op("Swish", 24, Floats, |c| unary(c, |x| x * sigmoid(&(x * c.node.float("alpha", 1.0))))),
        op("Tan", 7, Floats, |c| unary(c, |x| x.call(Tan))),
        op("Tanh", 6, Floats, |c| unary(c, |x| x.call(Tanh))),
        op("ThresholdedRelu", 10, Floats, |c| {
            unary(c, |x| x.is_above(c.node.float("alpha", 1.0)).select(x, 0.0))
        }),
        op("Where", 9, All, |c| {
            check_shapes(c)?;
            one(c.input(0)?.select(c.input(1)?, c.input(2)?))
        }),
        op("Xor", 7, Booleans, |c| fold(c, |a, b| a ^ b)),
    ];
    all.map(Operator::on_host).into()
}

fn identity(c: &Call<'_>) -> Result<Vec<Tensor>> {
    one(c.input(0)?.clone())
}

fn unary(c: &Call<'_>, apply: impl Fn(&Tensor) -> Tensor) -> Result<Vec<Tensor>> {
    one(apply(&c.input(0)?.widened()))
}

fn check_shapes(c: &Call<'_>) -> Result<()> {
    broadcast(&Vec::from_iter(c.inputs().map(Tensor::shape))).map(drop)
}

/// For two inputs, or for any number.
fn fold(c: &Call<'_>, apply: impl Fn(&Tensor, &Tensor) -> Tensor) -> Result<Vec<Tensor>> {
    check_shapes(c)?;
    let mut result = c.input(0)?.widened();
    for (at, next) in c.inputs().enumerate().skip(1) {
        if at > 1 && !is_worth_fusing(&result) {
            c.view(&result)?;
        }
        result = apply(&result, &next.widened());
    }
    one(result)
}

fn division(c: &Call<'_>, apply: impl Fn(&Tensor, &Tensor) -> Tensor) -> Result<Vec<Tensor>> {
    let divisor = c.input(1)?;
    if !divisor.ty().is_float() && c.input(0)?.len() > 0 {
        c.check(Rule::Divisor, divisor)?;
    }
    fold(c, apply)
}

fn modulo(c: &Call<'_>) -> Result<Vec<Tensor>> {
    division(c, |a, b| {
        let rest = a.with(Rem, b);
        let has_other_sign = (rest.is_below(0.0) ^ b.is_below(0.0)) & !&rest.equals(0.0);
        if c.node.flag("fmod") { rest } else { has_other_sign.select(&(&rest + b), &rest) }
    })
}

fn power(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let exponent = c.node.input(1).filter(|it| it.rank == Some(0)).and_then(|it| it.only_number());
    fold(c, |x, y| match exponent.map(Number::float) {
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        _ => x.with(Pow, y),
    })
}

fn clip(c: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = c.input(0)?.widened();
    let bound = |name, at| -> Result<Option<Tensor>> {
        let attribute = c.node.numbers(name).and_then(<[_]>::first);
        Ok(c.scalar(at)?.or(attribute.map(|number| Tensor::literal(x.ty(), *number))))
    };
    let (least, most) = (bound("min", 1)?, bound("max", 2)?);
    let raised = least.map_or(x.clone(), |least| x.max(least));
    one(most.map_or(raised.clone(), |most| raised.min(most)))
}

fn gelu(c: &Call<'_>) -> Result<Vec<Tensor>> {
    unary(c, |x| match c.node.text("approximate", "none") {
        // `(1 + tanh(u)) / 2` is `sigmoid(2 u)`, which reaches 0 even where a driver's `tanh` stops short of -1.
        "tanh" => x * sigmoid(&((x + x * x * x * 0.044715) * (2.0 * FRAC_2_PI.sqrt()))),
        _ => x * 0.5 * ((x * FRAC_1_SQRT_2).call(Erf) + 1.0),
    })
}

fn sign(x: &Tensor) -> Tensor {
    let [up, down] = [1.0, -1.0].map(|sign| Tensor::literal(x.ty(), sign));
    x.is_above(0.0).select(&up, x.is_below(0.0).select(&down, x))
}

fn elu(x: &Tensor, alpha: f32) -> Tensor {
    x.is_below(0.0).select(&(x.call(Expm1) * alpha), x)
}

fn sigmoid(x: &Tensor) -> Tensor {
    ((-x).call(Exp) + 1.0).reciprocal()
}

fn hard_sigmoid(x: &Tensor, alpha: f32, beta: f32) -> Tensor {
    (x * alpha + beta).min(1.0).max(0.0)
}

/// `log(1 + exp(x))`, which does not overflow in this form.
fn softplus(x: &Tensor) -> Tensor {
    x.max(0.0) + (-&x.abs()).call(Exp).call(Log1p)
}
