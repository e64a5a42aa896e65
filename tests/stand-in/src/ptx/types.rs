//! The types of instructions. A register holds 64 bits, of which a reader takes what its type has.

/// What an instruction computes from its sources.
pub type Function = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

pub fn function(body: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Option<Function> {
    Some(Box::new(body))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    /// From a word such as `s32`.
    pub fn parse(word: &str) -> Option<Self> {
        let (kind, bits) = match word.split_at_checked(1)? {
            ("p", "red") => (Kind::Unsigned, "1"),
            ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => (Kind::Unsigned, bits),
            ("s", bits @ ("8" | "16" | "32" | "64")) => (Kind::Signed, bits),
            ("f", bits @ ("16" | "32" | "64")) => (Kind::Float, bits),
            _ => return None,
        };
        Some(Self { kind, bits: bits.parse().ok()? })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn cut(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - self.bits)
    }

    /// The integer that the bits mean.
    pub fn integer(self, bits: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.kind {
            Kind::Signed => ((bits << spare) as i64 >> spare).into(),
            _ => self.cut(bits).into(),
        }
    }

    pub fn clamp(self, value: i128) -> i128 {
        let half = 1 << (self.bits - 1);
        if self.kind == Kind::Signed {
            value.clamp(-half, half - 1)
        } else {
            value.clamp(0, 2 * half - 1)
        }
    }
}

/// An instruction's name and what follows it, such as `mul.wide.s32`.
pub struct Opcode<'a> {
    pub name: &'a str,
    pub words: Vec<&'a str>,
    pub types: Vec<Type>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut words = Vec::from_iter(text.split('.'));
        let types = words.iter().copied().filter_map(Type::parse).collect();
        Self { name: words.remove(0), words, types }
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    /// The first of these words that it has.
    pub fn which(&self, words: &[&'static str]) -> Option<&'static str> {
        words.iter().copied().find(|word| self.has(word))
    }
}
