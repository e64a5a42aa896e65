//! Functions, with just the detail that the analysis needs.

use crate::source::signature::ScalarType;

/// An index into [`Function::variables`].
pub(super) type Id = usize;

pub(super) struct Function<'a> {
    pub name: &'a str,
    /// Where its parameters start.
    pub at: usize,
    pub is_kernel: bool,
    pub result: Shape,
    /// The parameters come first.
    pub variables: Vec<Variable<'a>>,
    pub parameters: usize,
    /// The variable of each assignment, in order.
    pub assigned: Vec<Id>,
    pub body: Statement<'a>,
    /// What the parser has seen to break a rule of version 2, and where.
    pub mistakes: Vec<(usize, &'static str)>,
}

pub(super) struct Variable<'a> {
    pub name: &'a str,
    pub at: usize,
    pub shape: Shape,
    /// Its own type, or that of its elements, where the declaration spells that out.
    pub number: Option<ScalarType>,
    pub dimensions: usize,
    /// `SHARED` or `static`: the threads have one between them.
    pub is_shared: bool,
}

/// Of a variable, or of each element of an array.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Scalar,
    Pointer,
    /// A struct or union with no array in it.
    Record,
    /// It may have an array in it.
    Unknown,
    Vector(Lanes),
    /// The dialect has none, so this is only there to be refused.
    VectorPointer,
}

/// The type of a vector's lanes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lanes {
    F32,
    I32,
    U32,
}

impl Shape {
    pub fn lanes(self) -> Option<Lanes> {
        if let Self::Vector(lanes) = self { Some(lanes) } else { None }
    }
}

pub(super) enum Expression<'a> {
    Integer(i64),
    /// In version 2, an integer whose type is not `int`.
    Literal {
        value: i64,
        is_long: bool,
    },
    /// A variable, and where it is named.
    Variable(Id, usize),
    /// Another literal, or a name from outside the function.
    Other(&'a str),
    /// `*pointer` has the index 0.
    Index(Box<Self>, Box<Self>),
    Field(Box<Self>, &'a str),
    Address(Box<Self>),
    /// `place++` is `place += 1`.
    Assign {
        operator: &'a str,
        place: Box<Self>,
        value: Box<Self>,
        at: usize,
    },
    /// A unary operator has 0 on its left.
    Binary(&'a str, Box<Self>, Box<Self>),
    Ternary(Box<Self>, Box<Self>, Box<Self>),
    /// Also what only combines its operands, such as a list in braces.
    Call(&'a str, Vec<Self>),
    /// Only version 2 keeps these, since they matter only to vectors.
    Cast(Shape, Option<ScalarType>, Box<Self>),
    /// `TILE_AT`.
    TileElement,
}

/// The name of the [`Expression::Call`] that stands for a compound literal.
pub(super) const COMPOUND_LITERAL: &str = "(){}";

/// The name of the [`Expression::Call`] around the test of a `switch`.
pub(super) const SWITCH: &str = "switch";

pub(super) enum Statement<'a> {
    Block(Vec<Self>),
    Declare(Id, Option<Expression<'a>>),
    Expression(Expression<'a>),
    /// Also a `switch`.
    If(Expression<'a>, Box<Self>, Box<Self>),
    Loop {
        test: Expression<'a>,
        body: Box<Self>,
        step: Expression<'a>,
        /// The body's part of [`Function::assigned`].
        assigned: std::ops::Range<usize>,
    },
    /// `return`, `goto`, `break` or `continue`, and whether it leaves a construct.
    Jump {
        word: &'a str,
        at: usize,
        leaves_construct: bool,
    },
    Barrier(usize),
    Once(usize, Box<Self>),
    For(Box<For<'a>>),
    Teams(Box<For<'a>>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reduction {
    Sum,
    Max,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loop {
    /// `FOR`, with or without reductions.
    Threads,
    Lanes,
    /// `FOR_TILE`, whose index is the column.
    Tile {
        row: Id,
    },
    /// `TILE_DOT`, whose body is its two operands.
    Product,
}

/// One of the dialect's loops.
pub(super) struct For<'a> {
    pub kind: Loop,
    pub at: usize,
    pub spelt_at: Option<usize>,
    pub accumulators: Vec<(Id, Reduction)>,
    /// Variables with lower ids are declared outside.
    pub index: Id,
    pub begin: Expression<'a>,
    pub end: Expression<'a>,
    pub body: Statement<'a>,
}

impl Statement<'_> {
    /// Whether nothing runs on from its end.
    pub fn ends_in_jump(&self) -> bool {
        match self {
            Self::Block(all) => all.last().is_some_and(Self::ends_in_jump),
            other => matches!(other, Self::Jump { .. }),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Statement(&'a Statement<'a>),
    Expression(&'a Expression<'a>),
}

impl<'a> Node<'a> {
    /// Shows `look` this node and all below it.
    pub fn visit(self, look: &mut impl FnMut(Self)) {
        look(self);
        let (expressions, statements): (Vec<&Expression<'_>>, Vec<&Statement<'_>>) = match self {
            Self::Expression(expression) => (expression.operands(), Vec::new()),
            Self::Statement(statement) => match statement {
                Statement::Block(all) => (Vec::new(), all.iter().collect()),
                Statement::Declare(_, value) => (value.iter().collect(), Vec::new()),
                Statement::Expression(expression) => (vec![expression], Vec::new()),
                Statement::If(test, yes, no) => (vec![test], vec![yes, no]),
                Statement::Loop { test, body, step, .. } => (vec![test, step], vec![body]),
                Statement::Once(_, body) => (Vec::new(), vec![body]),
                Statement::For(it) | Statement::Teams(it) => {
                    (vec![&it.begin, &it.end], vec![&it.body])
                }
                Statement::Jump { .. } | Statement::Barrier(_) => return,
            },
        };
        expressions.into_iter().for_each(|it| Self::Expression(it).visit(look));
        statements.into_iter().for_each(|it| Self::Statement(it).visit(look));
    }
}

impl Expression<'_> {
    pub fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Integer(_)
            | Self::Literal { .. }
            | Self::Other(_)
            | Self::Variable(..)
            | Self::TileElement => Vec::new(),
            Self::Field(a, _) | Self::Address(a) | Self::Cast(.., a) => vec![a],
            Self::Index(a, b) | Self::Binary(_, a, b) | Self::Assign { place: a, value: b, .. } => {
                vec![a, b]
            }
            Self::Ternary(a, b, c) => vec![a, b, c],
            Self::Call(_, all) => all.iter().collect(),
        }
    }

    /// The variable that it is a part of or is reached through, and how many subscripts follow that.
    pub fn root(&self) -> Option<(Id, usize)> {
        match self {
            Self::Variable(id, _) => Some((*id, 0)),
            Self::Index(base, _) => base.root().map(|(id, subscripts)| (id, subscripts + 1)),
            Self::Field(base, _) => base.root(),
            _ => None,
        }
    }

    /// Whether its value may come from the variable.
    pub fn mentions(&self, id: Id) -> bool {
        match self {
            Self::Integer(_) | Self::Literal { .. } | Self::Other(_) | Self::TileElement => false,
            Self::Variable(other, _) => *other == id,
            Self::Field(a, _) | Self::Address(a) | Self::Cast(.., a) => a.mentions(id),
            // A test only picks between values.
            Self::Index(a, b)
            | Self::Binary(_, a, b)
            | Self::Assign { place: a, value: b, .. }
            | Self::Ternary(_, a, b) => a.mentions(id) || b.mentions(id),
            Self::Call(_, all) => all.iter().any(|it| it.mentions(id)),
        }
    }

    fn has_term(&self, is_it: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::Binary("+", a, b) => a.has_term(is_it) || b.has_term(is_it),
            Self::Binary("-", a, _) | Self::Cast(.., a) => a.has_term(is_it),
            Self::Call("fmaf", all) => all.last().is_some_and(|it| it.has_term(is_it)),
            other => is_it(other),
        }
    }

    fn is(&self, id: Id) -> bool {
        matches!(self, Self::Variable(other, _) if *other == id)
    }

    /// Whether it is the variable plus something.
    pub fn adds_to(&self, id: Id) -> bool {
        self.has_term(&|term| term.is(id))
    }

    /// Whether one of its terms does something else with the variable than add to it.
    pub fn transforms(&self, id: Id) -> bool {
        self.has_term(&|term| match term {
            Self::Binary(operator, a, b) => *operator != "," && (a.is(id) || b.is(id)),
            Self::Call("MIN" | "MAX" | "fminf" | "fmaxf", all) => all.iter().any(|it| it.is(id)),
            _ => false,
        })
    }
}
