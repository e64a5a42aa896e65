//! The paged KV cache: one buffer, of which each launch claims only its own requests' pages.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result};
use streamexec::{Buffer, Claims, Stream};

use crate::kernels::PAGE;
use crate::model::Model;

pub(crate) struct Cache {
    pub buffer: Buffer<f32>,
    /// A page has all layers, so that it is one range to claim.
    page_len: usize,
    free: BTreeSet<u32>,
    /// The pages that failed work may have poisoned. They are filled before their next use.
    poisoned: BTreeSet<u32>,
}

impl Cache {
    pub fn new(model: &Model, tokens: usize) -> Result<Self> {
        let (config, pages) = (model.config(), tokens.div_ceil(PAGE));
        let page_len = config.layers * config.kv_heads * 2 * config.head * PAGE;
        let failed = || format!("there is no room for a KV cache of {tokens} tokens");
        let (len, last) =
            page_len.checked_mul(pages).zip(pages.try_into().ok()).with_context(failed)?;
        let buffer = model.kernels.executor.alloc(len).with_context(failed)?;
        Ok(Self { buffer, page_len, free: (0..last).collect(), poisoned: BTreeSet::new() })
    }

    pub fn tokens(&self) -> usize {
        self.buffer.len() / self.page_len * PAGE
    }

    /// The lowest free pages, if there are enough for this many tokens.
    pub fn allocate(&mut self, tokens: usize) -> Option<Vec<u32>> {
        let count = tokens.div_ceil(PAGE);
        (count <= self.free.len())
            .then(|| (0..count).filter_map(|_| self.free.pop_first()).collect())
    }

    pub fn release(&mut self, pages: &[u32]) {
        self.free.extend(pages);
    }

    pub fn mark_poisoned(&mut self, pages: &[u32]) {
        self.poisoned.extend(pages);
    }

    pub fn repair(&mut self, stream: &Stream, pages: &[u32]) -> streamexec::Result<()> {
        for page in pages {
            if self.poisoned.remove(page) {
                stream.fill(&self.buffer.view(self.range(*page))?, 0.0)?;
            }
        }
        Ok(())
    }

    fn range(&self, page: u32) -> Range<usize> {
        page as usize * self.page_len..(page as usize + 1) * self.page_len
    }

    /// `how` is [`Claims::read`] or [`Claims::write`].
    pub fn claims(&self, pages: &[u32], how: fn(Claims, Range<usize>) -> Claims) -> Claims {
        let runs = pages.chunk_by(|page, next| page + 1 == *next);
        runs.fold(Claims::new(), |claims, run| {
            how(claims, self.range(run[0]).start..self.range(run[run.len() - 1]).end)
        })
    }
}
