//! What is known of a value before the kernel runs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::tree::Id;

/// Stands for one value that is not known. It is the hash of how that was computed.
pub(super) type Symbol = u64;

/// The index of the `FOR` that is being followed.
pub(super) const ITERATION: Symbol = 0;

/// A sum with more terms than this becomes one symbol.
const MAX_TERMS: usize = 16;

pub(super) fn symbol(key: impl Hash) -> Symbol {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// An affine expression: a constant plus multiples of symbols. An address is one too, in elements.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Affine {
    pub constant: i64,
    pub terms: BTreeMap<Symbol, i64>,
}

impl Affine {
    pub fn integer(constant: i64) -> Self {
        Self { constant, terms: BTreeMap::new() }
    }

    pub fn of(symbol: Symbol) -> Self {
        Self { constant: 0, terms: [(symbol, 1)].into() }
    }

    pub fn as_integer(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn factor(&self, symbol: Symbol) -> i64 {
        self.terms.get(&symbol).copied().unwrap_or(0)
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: i64, other: &Self) -> Self {
        let mut affine = self.clone();
        let add = |to: &mut i64, amount: i64| *to = to.wrapping_add(factor.wrapping_mul(amount));
        add(&mut affine.constant, other.constant);
        for (symbol, amount) in &other.terms {
            add(affine.terms.entry(*symbol).or_default(), *amount);
        }
        affine.terms.retain(|_, amount| *amount != 0);
        if affine.terms.len() > MAX_TERMS { Self::of(symbol(affine)) } else { affine }
    }

    /// Its value in one iteration of the `FOR`.
    pub fn at_iteration(&self, iteration: &Self) -> Self {
        self.with(ITERATION, iteration)
    }

    /// What it is where the symbol has that value.
    pub fn with(&self, symbol: Symbol, value: &Self) -> Self {
        self.plus(self.factor(symbol), &value.plus(-1, &Self::of(symbol)))
    }

    pub fn combine(&self, operator: &str, other: &Self) -> Self {
        let folded =
            self.as_integer().zip(other.as_integer()).and_then(|(a, b)| fold(operator, a, b));
        match (operator, self.as_integer(), other.as_integer(), folded) {
            (.., Some(folded)) => Self::integer(folded),
            ("+", ..) => self.plus(1, other),
            ("-", ..) => self.plus(-1, other),
            ("*", Some(factor), ..) => Self::default().plus(factor, other),
            ("*", _, Some(factor), _) => Self::default().plus(factor, self),
            _ => Self::of(symbol((operator, self, other))),
        }
    }
}

pub(super) fn fold(operator: &str, a: i64, b: i64) -> Option<i64> {
    let truth = |is: bool| Some(i64::from(is));
    match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        "%" => a.checked_rem(b),
        "<<" => a.checked_mul(2i64.checked_pow(b.try_into().ok()?)?),
        ">>" => a.checked_shr(b.try_into().ok()?),
        "&" => Some(a & b),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        "<" => truth(a < b),
        ">" => truth(a > b),
        "<=" => truth(a <= b),
        ">=" => truth(a >= b),
        "==" => truth(a == b),
        "!=" => truth(a != b),
        "&&" => truth(a != 0 && b != 0),
        "||" => truth(a != 0 || b != 0),
        _ => None,
    }
}

/// Why the threads hold different values, where a group of one thread holds the one that was meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// An earlier `FOR` wrote the variable, so each thread has what its own iterations left.
    SetInFor,
    /// An earlier iteration of this `FOR` wrote it.
    SetInEarlierIteration,
    SetInOnce,
    /// It was loaded from memory that another thread may have overwritten by then.
    Overwritten,
}

/// A cause, and the variable that it arose in.
pub(super) type Divergence = (Cause, Id);

#[derive(Clone, Default)]
pub(super) struct Value {
    pub affine: Affine,
    /// It may depend on the iteration in a way that `affine` does not show.
    pub varies_non_affinely: bool,
    /// The parameter or shared array that it points into.
    pub memory: Option<Symbol>,
    pub divergence: Option<Divergence>,
    /// A bit for each of the loop's accumulators that it comes from, as the error in Kahan's summation does.
    pub accumulator_mask: u8,
    /// An address that every thread loaded it from, and how many barriers had passed by then.
    pub loaded_from: Option<(Affine, usize)>,
}

impl Value {
    pub fn of(affine: Affine) -> Self {
        Self { affine, ..Self::default() }
    }

    pub fn varies(&self) -> bool {
        self.varies_non_affinely || self.affine.factor(ITERATION) != 0
    }

    /// The result of an unknown function of it.
    pub fn through(&self, function: impl Hash) -> Self {
        let affine = Affine::of(symbol((function, &self.affine)));
        Self { affine, varies_non_affinely: self.varies(), ..self.clone() }
    }

    pub fn combine(&self, operator: &str, other: &Self) -> Self {
        let affine = self.affine.combine(operator, &other.affine);
        let hides_iteration = affine.factor(ITERATION) == 0 && (self.varies() || other.varies());
        let (is_offset, is_difference) =
            (operator == "+", operator == "-" && other.memory.is_none());
        Self {
            affine,
            varies_non_affinely: self.varies_non_affinely
                || other.varies_non_affinely
                || hides_iteration,
            memory: self.memory.or(other.memory).filter(|_| is_offset || is_difference),
            divergence: self.divergence.or(other.divergence),
            accumulator_mask: self.accumulator_mask | other.accumulator_mask,
            loaded_from: self.loaded_from.clone().or_else(|| other.loaded_from.clone()),
        }
    }
}
