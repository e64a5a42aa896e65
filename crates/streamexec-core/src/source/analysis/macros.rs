//! Expands a source's own macros. The dialect's are left as they are.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::Budget;
use super::words::Word;

struct Macro<'a> {
    name: String,
    parameters: Option<Vec<String>>,
    body: Vec<Word<'a>>,
}

const VARIADIC: &str = "__VA_ARGS__";

enum Input<'a> {
    Word(Word<'a>),
    /// Where a macro's expansion ends.
    End(Rc<Macro<'a>>),
}

#[derive(Default)]
pub(super) struct Macros<'a> {
    defined: HashMap<String, Rc<Macro<'a>>>,
    expanding: HashSet<String>,
}

impl<'a> Macros<'a> {
    /// `line` is what follows `#define`.
    pub fn define(&mut self, line: &[Word<'a>]) -> Option<()> {
        let (name, mut body) = line.split_first()?;
        let mut parameters = None;
        if body.first().is_some_and(|open| open.text == "(" && open.is_joined) {
            let close = body.iter().position(|word| word.text == ")")?;
            let each = body[1..close].split(|word| word.text == ",").filter(|it| !it.is_empty());
            let named = each.map(|words| match words {
                [word] if word.text == "..." => Some(VARIADIC.to_owned()),
                [word] => Some(word.text.to_string()),
                _ => None,
            });
            (parameters, body) = (Some(named.collect::<Option<_>>()?), &body[close + 1..]);
        }
        let name = name.text.to_string();
        self.defined.insert(name.clone(), Rc::new(Macro { name, parameters, body: body.to_vec() }));
        Some(())
    }

    pub fn undefine(&mut self, name: &str) {
        self.defined.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    pub fn expand(&mut self, words: Vec<Word<'a>>, budget: &Budget) -> Option<Vec<Word<'a>>> {
        self.expand_within(words, budget, 0)
    }

    fn expand_within(
        &mut self,
        words: Vec<Word<'a>>,
        budget: &Budget,
        depth: usize,
    ) -> Option<Vec<Word<'a>>> {
        budget.spend(words.len()).and(budget.check_depth(depth))?;
        let mut rest = Vec::from_iter(words.into_iter().rev().map(Input::Word));
        let mut out = Vec::new();
        while let Some(mut word) = self.next(&mut rest) {
            word.is_final |= self.expanding.contains(&*word.text);
            let found = self.defined.get(&*word.text).filter(|_| !word.is_final).cloned();
            let is_called = || {
                let next = rest.iter().rev().find_map(|input| match input {
                    Input::Word(word) => Some(word),
                    Input::End(_) => None,
                });
                next.is_some_and(|next| next.text == "(")
            };
            let Some(found) = found.filter(|it| it.parameters.is_none() || is_called()) else {
                out.push(word);
                continue;
            };
            let arguments = match &found.parameters {
                Some(parameters) => self.arguments(&mut rest, parameters)?,
                None => Vec::new(),
            };
            let expansion = self.substitute(&found, &arguments, word.at, budget, depth)?;
            self.expanding.insert(found.name.clone());
            rest.push(Input::End(found));
            rest.extend(expansion.into_iter().rev().map(Input::Word));
        }
        Some(out)
    }

    fn next(&mut self, rest: &mut Vec<Input<'a>>) -> Option<Word<'a>> {
        loop {
            match rest.pop()? {
                Input::Word(word) => return Some(word),
                Input::End(ended) => self.expanding.remove(&ended.name),
            };
        }
    }

    /// Reads from the opening parenthesis to the closing one.
    fn arguments(
        &mut self,
        rest: &mut Vec<Input<'a>>,
        parameters: &[String],
    ) -> Option<Vec<Vec<Word<'a>>>> {
        self.next(rest)?;
        let (mut arguments, mut open) = (vec![Vec::new()], 0);
        loop {
            let word = self.next(rest)?;
            let takes_all = parameters.get(arguments.len() - 1).is_some_and(|it| it == VARIADIC);
            match &*word.text {
                ")" if open == 0 => return Some(arguments),
                "," if open == 0 && !takes_all => {
                    arguments.push(Vec::new());
                    continue;
                }
                "(" => open += 1,
                ")" => open -= 1,
                _ => {}
            }
            arguments.last_mut()?.push(word);
        }
    }

    fn substitute(
        &mut self,
        found: &Macro<'a>,
        arguments: &[Vec<Word<'a>>],
        at: usize,
        budget: &Budget,
        depth: usize,
    ) -> Option<Vec<Word<'a>>> {
        let parameters = found.parameters.as_deref().unwrap_or_default();
        let is = |index: usize, text| found.body.get(index).is_some_and(|word| word.text == text);
        let (mut out, mut has_left) = (Vec::<Word<'a>>::new(), false);
        for (index, word) in found.body.iter().enumerate() {
            let (before, own) = (index.wrapping_sub(1), Word { at, ..word.clone() });
            let argument = (parameters.iter().position(|name| *name == word.text))
                .map(|number| arguments.get(number).cloned().unwrap_or_default());
            budget.spend(1 + parameters.len() + argument.as_ref().map_or(0, Vec::len))?;
            let mut words = match argument {
                _ if is(index, "#") || is(index, "##") => continue,
                // What a string says is of no interest.
                Some(_) if is(before, "#") => vec![Word { text: "\"\"".into(), ..own }],
                Some(words) if is(before, "##") || is(index + 1, "##") => words,
                Some(words) => self.expand_within(words, budget, depth + 1)?,
                None => vec![own],
            };
            let pastes = is(before, "##") && has_left;
            has_left = pastes || !words.is_empty();
            if pastes && !words.is_empty() {
                let left = out.last_mut()?;
                left.text.to_mut().push_str(&words.remove(0).text);
                (left.spelt_at, left.is_final) = (None, false);
                budget.spend(left.text.len())?;
            }
            out.append(&mut words);
        }
        Some(out)
    }
}
