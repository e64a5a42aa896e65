//! Reads a module's directives, variables and entries.

use std::collections::HashMap;
use std::ffi::CString;

use super::decode;
use super::program::*;
use super::tokens::{Parsed, Tokens};
use super::types::{Opcode, Type};
use crate::models::MAX_THREADS;

struct Parser<'a> {
    tokens: Tokens<'a>,
    module: Module,
    /// The address of the module's variables.
    base: u64,
    /// The entry that is being read. Between entries, it has what the module declares as shared.
    entry: Entry,
    addresses: HashMap<&'a str, u64>,
    registers: HashMap<String, usize>,
    labels: HashMap<&'a str, usize>,
}

struct Variable<'a> {
    name: &'a str,
    element: usize,
    alignment: usize,
    /// `None` for an array whose length is left open.
    bytes: Option<usize>,
}

impl Module {
    /// An error is the compiler's log.
    pub fn parse(text: &[u8], base: u64) -> Result<Self, String> {
        let text = str::from_utf8(text).ok().filter(|text| text.is_ascii());
        let tokens = Tokens::new(text.ok_or("PTX must be ASCII")?);
        let (module, entry, addresses, registers, labels) = Default::default();
        let mut parser = Parser { tokens, module, base, entry, addresses, registers, labels };
        match parser.module() {
            Ok(()) => Ok(parser.module),
            Err(why) => Err(format!("line {}: error: {why}", parser.tokens.line)),
        }
    }
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Parsed {
        self.tokens.expect(".version")?;
        let version = self.tokens.take()?.split_once('.');
        let version = version.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        self.module.version = version.ok_or("the version is no number")?;
        self.tokens.expect(".target")?;
        let target = self.tokens.take()?.trim_matches(|c: char| !c.is_ascii_digit());
        self.module.target = target.parse().map_err(|_| "the target is no architecture")?;
        while !self.tokens.peek().is_empty() {
            match self.tokens.take()? {
                ".address_size" => self.tokens.expect("64")?,
                ".visible" | ".extern" | ".weak" => {}
                space @ (".global" | ".const" | ".shared") => self.declare(space)?,
                ".entry" => self.entry()?,
                other => return Err(format!("the stand-in does not know `{other}`")),
            }
        }
        Ok(())
    }

    /// What follows a state space, such as `.align 4 .b8 name[16]`.
    fn variable(&mut self) -> Parsed<Variable<'a>> {
        let (mut element, mut alignment) = (0, 1);
        while let Some(word) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take()?;
            match (word, Type::parse(word)) {
                (_, Some(of)) => element = of.bytes(),
                // After the type, it is about the memory that a parameter points at.
                ("align", _) if element > 0 => _ = self.tokens.number()?,
                ("align", _) => alignment = self.tokens.number()? as usize,
                _ => {}
            }
        }
        let (name, mut bytes) = (self.tokens.take()?, Some(element));
        if self.tokens.accept("[") {
            let count = self.tokens.at_number().then(|| self.tokens.number()).transpose()?;
            bytes = count.map(|count| count as usize * element);
            self.tokens.expect("]")?;
        }
        Ok(Variable { name, element, alignment: alignment.max(element), bytes })
    }

    fn declare(&mut self, space: &str) -> Parsed {
        let Variable { name, element, alignment, bytes } = self.variable()?;
        let (globals, place) = (&mut self.module.globals, |end: &mut usize| {
            let start = end.next_multiple_of(alignment);
            *end = start + bytes.unwrap_or(0);
            start as u64
        });
        let address = match space {
            ".shared" if bytes.is_none() => DYNAMIC,
            ".shared" => SHARED + place(&mut self.entry.shared),
            ".local" => LOCAL + place(&mut self.entry.local),
            _ => {
                let mut end = globals.len();
                let start = place(&mut end);
                globals.resize(start as usize, 0);
                if self.tokens.accept("=") {
                    while self.tokens.peek() != ";" {
                        match self.tokens.at_number() {
                            true => globals.extend(&self.tokens.number()?.to_le_bytes()[..element]),
                            false if "{,}".contains(self.tokens.take()?) => {}
                            false => {
                                return Err("the stand-in initialises only with numbers".into());
                            }
                        }
                    }
                }
                globals.resize(end, 0);
                self.module.variables.push((CString::new(name).unwrap(), start as usize..end));
                self.base + start
            }
        };
        self.addresses.insert(name, address);
        self.tokens.expect(";")
    }

    fn entry(&mut self) -> Parsed {
        let between = Entry { shared: self.entry.shared, ..Entry::default() };
        self.entry.name = CString::new(self.tokens.take()?).unwrap();
        self.entry.max_threads = MAX_THREADS;
        let axes = |name| [".x", ".y", ".z"].map(|axis| format!("{name}{axis}"));
        let special = SPECIAL[..4]
            .iter()
            .flat_map(axes)
            .chain(SPECIAL[4..].iter().map(|it| (*it).to_owned()));
        (self.registers, self.labels) = (special.zip(0..).collect(), HashMap::new());
        self.head()?;
        let mut depth = 1;
        while depth > 0 {
            match self.tokens.take()? {
                "{" => depth += 1,
                "}" => depth -= 1,
                ".reg" => while self.tokens.take()? != ";" {},
                space @ (".shared" | ".local") => self.declare(space)?,
                name if self.tokens.accept(":") => {
                    let label = self.label(name);
                    self.entry.labels[label] = Some(self.entry.instructions.len());
                }
                first => self.instruction(first)?,
            }
        }
        if self.entry.labels.contains(&None) {
            return Err("a branch has no label".into());
        }
        self.entry.instructions.push(Instruction { guard: None, action: Action::Exit });
        self.entry.registers = self.registers.len();
        self.module.entries.push(std::mem::replace(&mut self.entry, between));
        Ok(())
    }

    /// The parameters and the directives, up to the body's brace.
    fn head(&mut self) -> Parsed {
        loop {
            match self.tokens.take()? {
                "{" => return Ok(()),
                "(" | "," | ")" => {}
                ".param" => {
                    let Variable { name, alignment, bytes, .. } = self.variable()?;
                    let end = self.entry.parameters.last().map_or(0, |last| last.end);
                    let start = end.next_multiple_of(alignment);
                    self.entry.parameters.push(start..start + bytes.ok_or("a size is missing")?);
                    self.addresses.insert(name, PARAMETERS + start as u64);
                }
                // It only guides the assembler's use of registers.
                ".minnctapersm" => _ = self.tokens.number()?,
                directive @ (".maxntid" | ".reqntid") => {
                    let mut block = [self.tokens.number()? as u32, 1, 1];
                    for size in &mut block[1..] {
                        *size =
                            if self.tokens.accept(",") { self.tokens.number()? as u32 } else { 1 };
                    }
                    self.entry.max_threads = block.iter().product();
                    self.entry.required_block = (directive == ".reqntid").then_some(block);
                }
                other => return Err(format!("the stand-in does not know `{other}`")),
            }
        }
    }

    fn label(&mut self, name: &'a str) -> usize {
        let labels = &mut self.entry.labels;
        *self.labels.entry(name).or_insert_with(|| (labels.len(), labels.push(None)).0)
    }

    fn register(&mut self, name: &str) -> usize {
        let next = self.registers.len();
        *self.registers.entry(name.to_owned()).or_insert(next)
    }

    fn instruction(&mut self, mut text: &'a str) -> Parsed {
        let mut guard = None;
        if text == "@" {
            let (negated, name) = (self.tokens.accept("!"), self.tokens.take()?);
            (guard, text) = (Some((self.register(name), !negated)), self.tokens.take()?);
        }
        let (opcode, mut operands) = (Opcode::new(text), Vec::new());
        let action = if opcode.name == "bra" {
            let name = self.tokens.take()?;
            Action::Branch(self.label(name))
        } else {
            while self.tokens.peek() != ";" && (operands.is_empty() || self.tokens.accept(",")) {
                operands.push(self.operand()?);
            }
            let unknown = || format!("the stand-in does not know `{text}` with these operands");
            decode::action(&opcode, &operands).ok_or_else(unknown)?
        };
        self.entry.instructions.push(Instruction { guard, action });
        self.tokens.expect(";")
    }

    fn operand(&mut self) -> Parsed<Vec<Value>> {
        let close = [("[", "]"), ("{", "}")].into_iter().find(|(open, _)| self.tokens.accept(open));
        let mut values = vec![self.value()?];
        while self.tokens.accept(if close.is_some() { "," } else { "|" }) {
            values.push(self.value()?);
        }
        close.into_iter().try_for_each(|(_, close)| self.tokens.expect(close)).map(|()| values)
    }

    fn value(&mut self) -> Parsed<Value> {
        if self.tokens.at_number() {
            return Ok(Value { register: None, constant: self.tokens.number()? });
        }
        let name = self.tokens.take()?;
        let offset = if self.tokens.accept("+") { self.tokens.number()? } else { 0 };
        Ok(match self.addresses.get(name) {
            Some(address) => Value { register: None, constant: address.wrapping_add(offset) },
            None if name == "WARP_SZ" => Value { register: None, constant: 32 },
            None => Value { register: Some(self.register(name)), constant: offset },
        })
    }
}
