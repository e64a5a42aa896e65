//! What is known of a value before the kernel runs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::tree::Id;

/// Stands for one value that is not known. It is the hash of how that was computed.
pub(super) type Symbol = u64;

/// The index of the `FOR` that is being followed.
pub(super) const TURN: Symbol = 0;

/// A sum with more terms than this becomes one symbol.
const MAX_TERMS: usize = 16;

pub(super) fn symbol(parts: impl Hash) -> Symbol {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// A constant plus multiples of symbols. An address is one too, which counts elements.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    pub constant: i64,
    pub terms: BTreeMap<Symbol, i64>,
}

impl Sum {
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
        let mut sum = self.clone();
        let add = |to: &mut i64, amount: i64| *to = to.wrapping_add(factor.wrapping_mul(amount));
        add(&mut sum.constant, other.constant);
        for (symbol, amount) in &other.terms {
            add(sum.terms.entry(*symbol).or_default(), *amount);
        }
        sum.terms.retain(|_, amount| *amount != 0);
        if sum.terms.len() > MAX_TERMS { Self::of(symbol(sum)) } else { sum }
    }

    /// Its value in one turn of the `FOR`.
    pub fn at_turn(&self, turn: &Self) -> Self {
        self.with(TURN, turn)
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

/// Why the members hold different values, where a group of one member holds the one that was meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// An earlier `FOR` wrote the variable, so each member has what its own turns left.
    SetInFor,
    /// An earlier turn of this `FOR` wrote it.
    SetInEarlierTurn,
    SetInOnce,
    /// It was loaded from memory that another member may have overwritten by then.
    Overwritten,
}

/// A cause, and the variable that it arose in.
pub(super) type Divergence = (Cause, Id);

#[derive(Clone, Default)]
pub(super) struct Value {
    pub sum: Sum,
    /// It may depend on the turn in a way that `sum` does not show.
    pub varies_otherwise: bool,
    /// The parameter or shared array that it points into.
    pub memory: Option<Symbol>,
    pub divergence: Option<Divergence>,
    /// A bit for each of the loop's accumulators that it comes from, as the error in Kahan's summation does.
    pub parts: u8,
    /// An address that every member loaded it from, and how many barriers had passed by then.
    pub loaded_from: Option<(Sum, usize)>,
}

impl Value {
    pub fn of(sum: Sum) -> Self {
        Self { sum, ..Self::default() }
    }

    pub fn varies(&self) -> bool {
        self.varies_otherwise || self.sum.factor(TURN) != 0
    }

    /// The result of an unknown function of it.
    pub fn through(&self, function: impl Hash) -> Self {
        let sum = Sum::of(symbol((function, &self.sum)));
        Self { sum, varies_otherwise: self.varies(), ..self.clone() }
    }

    pub fn combine(&self, operator: &str, other: &Self) -> Self {
        let sum = self.sum.combine(operator, &other.sum);
        let hides_turn = sum.factor(TURN) == 0 && (self.varies() || other.varies());
        let (is_offset, is_difference) =
            (operator == "+", operator == "-" && other.memory.is_none());
        Self {
            sum,
            varies_otherwise: self.varies_otherwise || other.varies_otherwise || hides_turn,
            memory: self.memory.or(other.memory).filter(|_| is_offset || is_difference),
            divergence: self.divergence.or(other.divergence),
            parts: self.parts | other.parts,
            loaded_from: self.loaded_from.clone().or_else(|| other.loaded_from.clone()),
        }
    }
}
