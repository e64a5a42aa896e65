//! Reads portable source for two things that the backend's compiler cannot tell.
//!
//! 1. **Which loops may run in SIMD lanes.** A CPU's prelude tells its compiler that the iterations
//!    of a `FOR` are independent. The dialect promises that of buffers, but not of a thread's own
//!    variables, which lanes would share. A loop is left to that promise only if it is seen to be
//!    safe. All others run their iterations in order.
//! 2. **Hazards**: code that is right for a group of one thread and wrong for a larger one. Only
//!    what is seen to be wrong is a hazard. In version 2, so is the misuse of teams and vectors.
//!
//! So source that is not understood gets loops in order and no hazards, and still compiles.

mod evaluate;
mod flow;
mod lanes;
mod loops;
mod macros;
mod numbers;
mod parse;
mod preprocess;
mod reductions;
mod teams;
#[cfg(test)]
mod tests;
mod tree;
mod value;
mod words;

use std::cell::Cell;
use std::collections::HashSet;
use std::{panic, thread};

use self::preprocess::{Guesses, preprocess};
use self::words::lines;
use super::input::Source;
use super::tokens::tokens_and_line_ends;
use super::version::Version;

/// Of brackets, operators, statements and macros' arguments.
const MAX_DEPTH: usize = 256;
/// Unoptimised, recursion to that depth takes more than the 2 MiB that a Rust thread has.
const STACK_BYTES: usize = 32 << 20;
/// Source that is no deeper than this, as nearly all is, is analysed on the caller's stack.
const SHALLOW_DEPTH: usize = 64;
/// Each condition that only the backend can decide doubles the work.
const MAX_GUESSES: u32 = 4;
const STEPS_PER_BYTE: usize = 64;
const MIN_STEPS: usize = 1 << 20;

/// Each loop's word, and the equally long one with which it runs its iterations in order.
const IN_ORDER: [(&str, &str); 6] = [
    ("FOR", "SX_"),
    ("FOR_ALL", "SX_ALL_"),
    ("FOR_SUM", "SX_SUM_"),
    ("FOR_MAX", "SX_MAX_"),
    ("FOR_REDUCE2", "SX_REDUCE2_"),
    ("FOR_TILE", "SX_TILE_"),
];

/// The limits of one analysis. Macros can make a short text arbitrarily long, and deep.
struct Budget {
    steps_left: Cell<usize>,
    max_depth: usize,
    was_too_deep: Cell<bool>,
}

impl Budget {
    fn new(text: &str, max_depth: usize) -> Self {
        let steps_left = Cell::new(MIN_STEPS + STEPS_PER_BYTE * text.len());
        Self { steps_left, max_depth, was_too_deep: Cell::new(false) }
    }

    fn spend(&self, steps: usize) -> Option<()> {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.unwrap_or(0));
        left.map(drop)
    }

    fn check_depth(&self, depth: usize) -> Option<()> {
        self.was_too_deep.update(|was| was || depth >= self.max_depth);
        (depth < self.max_depth).then_some(())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Hazard {
    pub kernel: String,
    /// An offset into the source.
    pub at: usize,
    pub message: String,
}

#[derive(Default)]
pub(super) struct Analysis {
    /// Where the loops that have to run in order are spelt. `None` stands for those in a define,
    /// or that `##` has made.
    dependent: HashSet<Option<usize>>,
    /// Some of the source was not understood.
    is_partial: bool,
    pub hazards: Vec<Hazard>,
}

impl Analysis {
    pub fn of(source: &Source, text: &str, version: Version) -> Self {
        let analyse = |max_depth| {
            let budget = Budget::new(text, max_depth);
            (Self::of_every_branch(source, text, version, &budget), budget.was_too_deep.get())
        };
        // Only deep source gets a thread. No thread can start while a shared library's constructor
        // runs, and that may be the caller.
        let (mut found, is_deep) = analyse(SHALLOW_DEPTH);
        if is_deep {
            found = on_large_stack(|| analyse(MAX_DEPTH).0);
        }
        found.unwrap_or(Self { is_partial: true, ..Self::default() })
    }

    fn of_every_branch(
        source: &Source,
        text: &str,
        version: Version,
        budget: &Budget,
    ) -> Option<Self> {
        let defines = defines_of_options(source.compiler_options())? + &source.directives();
        let mut all = lines(&defines, false);
        all.append(&mut lines(text, true));
        let (mut analysis, mut bits, mut most) = (Self::default(), 0, 0);
        while bits < 1 << most {
            let guesses = &mut Guesses { bits, used: 0 };
            let words =
                preprocess(&all, guesses, budget).filter(|_| guesses.used <= MAX_GUESSES)?;
            budget.spend(words.len())?;
            let (functions, are_all) = parse::functions(&words, version, budget);
            let earlier = std::mem::take(&mut analysis.hazards);
            analysis.is_partial |= !are_all;
            if version == Version::Two {
                let mut found = lanes::check(&functions);
                for function in &functions {
                    found.extend(
                        teams::check(function, budget)?
                            .map(|(at, message)| (function.name, at, message)),
                    );
                }
                let hazard =
                    |(name, at, message): (&str, _, _)| Hazard { kernel: name.into(), at, message };
                analysis.hazards.extend(found.into_iter().map(hazard));
            }
            flow::follow(&functions, version, &mut analysis, budget)?;
            // A hazard in one branch may be meant for the backends that it does no harm on.
            let earlier = HashSet::<Hazard>::from_iter(earlier);
            analysis.hazards.retain(|hazard| bits == 0 || earlier.contains(hazard));
            (bits, most) = (bits + 1, most.max(guesses.used));
        }
        Some(analysis)
    }

    /// Whether the source may have a dependent loop that [`mark_loops`](Self::mark_loops) misses.
    pub fn needs_all_in_order(&self) -> bool {
        self.is_partial || self.dependent.contains(&None)
    }

    /// Changes the word of each loop that has to run in order. No column moves.
    pub fn mark_loops(&self, text: &mut String) {
        let marks = tokens_and_line_ends(text).filter_map(|token| {
            let (_, mark) = IN_ORDER.iter().find(|(word, _)| *word == token.text)?;
            self.dependent.contains(&Some(token.start)).then_some((token.start..token.end(), mark))
        });
        for (range, mark) in Vec::from_iter(marks) {
            text.replace_range(range, mark);
        }
    }
}

/// Does work on a thread with a large stack, or here if none can be started.
fn on_large_stack<T: Send>(work: impl Fn() -> T + Sync) -> T {
    thread::scope(|scope| {
        match thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, &work) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            Err(_) => work(),
        }
    })
}

/// The directives that the options stand for. `None` if they can define macros in other ways.
fn defines_of_options(options: &[String]) -> Option<String> {
    let mut lines = String::new();
    for option in options.iter().map(|option| option.trim()) {
        if let Some(define) = option.strip_prefix("-D").or(option.strip_prefix("--define-macro=")) {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            lines += &format!("#define {name} {value}\n");
        } else if ["-U", "-i", "-Wp", "-X", "--", "@"].iter().any(|start| option.starts_with(start))
        {
            return None;
        }
    }
    Some(lines)
}
