//! How well a model predicts a text.

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::kernels::PAGE;
use crate::model::Model;
use crate::prefill::Prefill;

impl Model {
    /// The natural logarithm of the probability of each token but the first, given those before it.
    ///
    /// # Errors
    /// Those of [`check_prompt`](crate::Config::check_prompt), or the device fails.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let likeliest = model.generate(Request::new([5, 6], 1))?.next().unwrap()?.id;
    /// let scores = model.log_probabilities(&[5, 6, likeliest])?;
    /// assert_eq!(scores.len(), 2);
    /// assert!(scores[1].exp() > 1.0 / model.config().vocabulary as f64);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn log_probabilities(&self, text: &[u32]) -> Result<Vec<f64>> {
        self.config().check_prompt(text, 0)?;
        let (mut cache, stream) = (Cache::new(self, text.len())?, self.kernels.executor.stream()?);
        let (pages, mut found) =
            (cache.allocate(text.len()).context("the cache is too small")?, Vec::new());
        let inputs = Vec::from_iter(
            (0..).zip(&text[..text.len() - 1]).map(|(position, id)| [*id, position, 0, 0]),
        );
        for (block, next) in inputs.chunks(PAGE).zip(text[1..].chunks(PAGE)) {
            let logits = stream
                .download(&Prefill::queue(self, &stream, &cache, &pages, block)?.logits()?)?;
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
