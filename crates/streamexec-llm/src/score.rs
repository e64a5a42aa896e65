//! How well a model predicts a text.

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::kernels::PAGE;
use crate::model::Model;
use crate::prompt::Prompt;

impl Model {
    /// The natural logarithm of the probability of each token but the first, given those before it.
    pub fn log_probabilities(&self, text: &[u32]) -> Result<Vec<f64>> {
        self.config().check_prompt(text, 0)?;
        let (mut cache, stream) = (Cache::new(self, text.len())?, self.kernels.executor.stream()?);
        let (pages, mut found) =
            (cache.take(text.len()).context("the cache is too small")?, Vec::new());
        let inputs = Vec::from_iter(
            (0..).zip(&text[..text.len() - 1]).map(|(position, id)| [*id, position, 0, 0]),
        );
        for (block, next) in inputs.chunks(PAGE).zip(text[1..].chunks(PAGE)) {
            let logits =
                stream.download(&Prompt::read(self, &stream, &cache, &pages, block)?.logits()?)?;
            let (rows, mut tops, mut sums) =
                (logits.as_chunks::<PAGE>().0, [f32::MIN; PAGE], [0f64; PAGE]);
            rows.iter().for_each(|row| (0..PAGE).for_each(|at| tops[at] = tops[at].max(row[at])));
            rows.iter().for_each(|row| {
                (0..PAGE).for_each(|at| sums[at] += f64::from((row[at] - tops[at]).exp()))
            });
            found.extend(
                next.iter()
                    .enumerate()
                    .map(|(at, id)| f64::from(rows[*id as usize][at] - tops[at]) - sums[at].ln()),
            );
        }
        Ok(found)
    }
}
