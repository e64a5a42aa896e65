//! Continuous batching: requests join and leave, and share each step's pass through the weights.

use std::collections::VecDeque;

use anyhow::{Result, anyhow, ensure};
use streamexec::plugins::rng::Philox;
use streamexec::{Buffer, Stream};

use crate::cache::Cache;
use crate::decode::DecodeStep;
use crate::kernels::PAGE;
use crate::model::{Chosen, Input, Model, Token};
use crate::prefill::{CHUNK, Prefill};

/// Further requests wait, whatever room the cache has.
const MAX_RUNNING: usize = 256;
/// The most tokens that one step prefills, over all prompts. That bounds the activations, and how
/// long the decoding requests wait.
const MAX_PREFILL_TOKENS: usize = 4 * CHUNK;

/// How the next token is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// What the logits are divided by. With 0, the likeliest token is taken.
    pub temperature: f32,
    /// The same seed gives the same draws on every device, and in any batch.
    pub seed: u64,
}

/// A text to continue.
#[derive(Clone, Debug)]
pub struct Request {
    prompt: Vec<u32>,
    max_tokens: usize,
    sampling: Sampling,
    end_tokens: Vec<u32>,
}

impl Request {
    /// Asks for this many tokens after the prompt, with greedy decoding: each is the likeliest.
    pub fn new(prompt: impl Into<Vec<u32>>, tokens: usize) -> Self {
        let sampling = Sampling { temperature: 0.0, seed: 0 };
        Self { prompt: prompt.into(), max_tokens: tokens, sampling, end_tokens: Vec::new() }
    }

    /// Samples each token at random.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Sampling, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let sampling = Sampling { temperature: 0.8, seed: 1 };
    /// let request = Request::new([5, 6, 7], 4).with_sampling(sampling);
    /// let sample = || model.generate(request.clone())?.collect::<anyhow::Result<Vec<_>>>();
    /// assert_eq!(sample()?, sample()?);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    #[must_use]
    pub fn with_sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// Ends the request after any of these tokens, which is still returned.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let request = Request::new([5, 6, 7], 4);
    /// let first = model.generate(request.clone())?.next().unwrap()?;
    /// assert_eq!(model.generate(request.ending_at(&[first.id]))?.count(), 1);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    #[must_use]
    pub fn ending_at(self, tokens: &[u32]) -> Self {
        Self { end_tokens: tokens.into(), ..self }
    }

    /// The tokens that the cache has to hold for it.
    pub fn cached_tokens(&self) -> usize {
        self.prompt.len().saturating_add(self.max_tokens.saturating_sub(1))
    }
}

/// Names a request within its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// What a step has for one request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Update {
    /// The request that this is for.
    pub request: RequestId,
    /// The next token, or why the request has failed.
    pub token: Result<Token>,
    /// The request has left the batch.
    pub is_last: bool,
}

/// A request that has its pages.
struct Running {
    id: RequestId,
    /// Its prompt grows by each token, and `max_tokens` counts down.
    request: Request,
    pages: Vec<u32>,
    /// A uniform random number in `[0, 1)` for each position, if it samples.
    draws: Vec<f32>,
    /// How many tokens are in the cache.
    cached: usize,
    is_decoding: bool,
    was_restarted: bool,
}

impl Running {
    fn input(&self, position: usize) -> Input {
        let draw = self.draws.get(position).map_or(0, |draw| draw.to_bits());
        [
            self.request.prompt[position],
            position as u32,
            self.request.sampling.temperature.to_bits(),
            draw,
        ]
    }

    /// Queues the prefill of the prompt's next chunk on a stream of its own, and after the last
    /// chunk the choice of a token.
    fn prefill_chunk(
        &mut self,
        model: &Model,
        cache: &mut Cache,
    ) -> streamexec::Result<(Stream, Option<Buffer<Chosen>>)> {
        let (stream, Sampling { temperature, seed }) =
            (model.kernels.executor.stream()?, self.request.sampling);
        stream.set_name("reading a prompt");
        cache.repair(&stream, &self.pages)?;
        if temperature > 0.0 && self.draws.is_empty() {
            let draws = stream.alloc(self.request.cached_tokens())?;
            self.draws = Philox::new(seed)
                .uniform(&stream, &draws)
                .and_then(|()| stream.download(&draws))?;
        }
        let end = self.request.prompt.len().min(self.cached + CHUNK);
        let inputs = Vec::from_iter((self.cached..end).map(|position| self.input(position)));
        let prefill = Prefill::queue(model, &stream, cache, &self.pages, &inputs)?;
        let chosen = (end == self.request.prompt.len()).then(|| prefill.choose()).transpose()?;
        self.cached = end;
        Ok((stream, chosen))
    }

    fn accept(&mut self, chosen: Result<Chosen>) -> Update {
        let token = chosen.and_then(|[id, bits]| {
            let top_logit = f32::from_bits(bits);
            ensure!(
                top_logit.is_finite(),
                "the largest logit is {top_logit}: the weights are damaged"
            );
            Ok(Token { id, top_logit })
        });
        let request = &mut self.request;
        (self.cached, self.is_decoding) = (request.prompt.len(), true);
        request.prompt.extend(token.iter().map(|token| token.id));
        let goes_on = token.as_ref().is_ok_and(|token| !request.end_tokens.contains(&token.id));
        request.max_tokens = if goes_on { request.max_tokens - 1 } else { 0 };
        Update { request: self.id, token, is_last: request.max_tokens == 0 }
    }
}

/// Requests that are served together, over one paged KV cache.
///
/// A request starts once there are pages for all of its tokens, in the order of submission. One
/// that is cancelled or fails disturbs no other. If a step that several share fails on the device,
/// each prefills its tokens again and goes on, and fails only if that happens to it twice.
///
/// ```
/// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
/// # let folder = tempfile::tempdir()?;
/// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
/// # // SAFETY: nothing writes those files any more.
/// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
/// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
/// let mut batch = model.batch(1024)?;
/// let short = batch.submit(Request::new([1, 2, 3], 2))?;
/// let long = batch.submit(Request::new([4, 5], 100))?;
/// while !batch.is_empty() {
///     for update in batch.step() {
///         println!("{:?}: {}", update.request, update.token?.id);
///         if update.request == short && update.is_last {
///             batch.cancel(long);
///         }
///     }
/// }
/// # Ok::<(), anyhow::Error>(())
/// ```
pub struct Batch<'a> {
    model: &'a Model,
    cache: Cache,
    waiting: VecDeque<(RequestId, Request)>,
    running: Vec<Running>,
    /// With the requests that it was recorded for.
    step: Option<(Vec<RequestId>, DecodeStep)>,
    submitted: u64,
}

impl Model {
    /// An empty batch, whose cache holds this many tokens. A request takes whole pages of 64.
    ///
    /// # Errors
    /// The device has no room for the cache.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let mut batch = model.batch(64)?;
    /// assert!(batch.submit(Request::new([5], 64)).is_ok());
    /// assert!(batch.submit(Request::new([5], 65)).is_err());
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn batch(&self, cached_tokens: usize) -> Result<Batch<'_>> {
        let (waiting, running, step, submitted) = Default::default();
        Ok(Batch {
            model: self,
            cache: Cache::new(self, cached_tokens)?,
            waiting,
            running,
            step,
            submitted,
        })
    }

    /// Generates the tokens of a single request, one for each call of `next`.
    ///
    /// # Errors
    /// Those of [`check_prompt`](crate::Config::check_prompt), [`batch`](Self::batch) and
    /// [`Batch::submit`]. A later failure is the last item.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let tokens = model.generate(Request::new([5, 6, 7], 4))?.collect::<anyhow::Result<Vec<_>>>()?;
    /// assert_eq!(tokens.len(), 4);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn generate(&self, request: Request) -> Result<impl Iterator<Item = Result<Token>>> {
        self.config().check_prompt(&request.prompt, request.max_tokens)?;
        let mut batch = self.batch(request.cached_tokens())?;
        if request.max_tokens > 0 {
            batch.submit(request)?;
        }
        let steps = std::iter::from_fn(move || (!batch.is_empty()).then(|| batch.step()));
        Ok(steps.flatten().map(|update| update.token))
    }
}

impl Batch<'_> {
    /// Adds a request, which starts in a later [`step`](Self::step).
    ///
    /// # Errors
    /// Those of [`check_prompt`](crate::Config::check_prompt). The request asks for no token, could
    /// never fit the cache, or has a temperature that is negative or not finite.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let mut batch = model.batch(64)?;
    /// let id = batch.submit(Request::new([5, 6, 7], 1))?;
    /// assert_eq!(batch.step()[0].request, id);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn submit(&mut self, request: Request) -> Result<RequestId> {
        self.model.config().check_prompt(&request.prompt, request.max_tokens)?;
        let (temperature, needed, capacity) =
            (request.sampling.temperature, request.cached_tokens(), self.cache.tokens());
        ensure!(request.max_tokens > 0, "the request asks for no token");
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "the temperature is {temperature}, not 0 or more"
        );
        ensure!(
            needed <= capacity,
            "the request needs {needed} tokens in the KV cache, which holds {capacity}"
        );
        self.submitted += 1;
        self.waiting.push_back((RequestId(self.submitted), request));
        Ok(RequestId(self.submitted))
    }

    /// Drops a request and frees its pages. One that has left already is ignored.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let mut batch = model.batch(64)?;
    /// let id = batch.submit(Request::new([5, 6, 7], 10))?;
    /// batch.cancel(id);
    /// assert!(batch.is_empty());
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn cancel(&mut self, request: RequestId) {
        if let Ok(at) = self.waiting.binary_search_by_key(&request, |(id, _)| *id) {
            self.waiting.remove(at);
        }
        self.running
            .extract_if(.., |it| it.id == request)
            .for_each(|it| self.cache.release(&it.pages));
    }

    /// Whether every request has left.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// Decodes a token for each request that has been prefilled, and concurrently prefills prompts:
    /// up to 512 tokens of each, and 2,048 in all. So it may have nothing for a request, or for
    /// any.
    ///
    /// ```
    /// # use streamexec_llm::{Checkpoint, Model, Request, Weights, seeded};
    /// # let folder = tempfile::tempdir()?;
    /// # seeded::save(&seeded::tiny_llama(), 7, folder.path())?;
    /// # // SAFETY: nothing writes those files any more.
    /// # let checkpoint = unsafe { Checkpoint::open(folder.path())? };
    /// # let model = Model::load(&streamexec::open("host")?, &checkpoint, Weights::Stored)?;
    /// let mut batch = model.batch(128)?;
    /// let short = batch.submit(Request::new([1, 2, 3], 1))?;
    /// let long = batch.submit(Request::new([4, 5], 2))?;
    /// let mut step = || Vec::from_iter(batch.step().iter().map(|it| (it.request, it.is_last)));
    /// assert_eq!(step(), [(short, true), (long, false)]);
    /// assert_eq!(step(), [(long, true)]);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn step(&mut self) -> Vec<Update> {
        while self.running.len() < MAX_RUNNING
            && let Some(pages) =
                self.waiting.front().and_then(|(_, next)| self.cache.allocate(next.cached_tokens()))
            && let Some((id, request)) = self.waiting.pop_front()
        {
            let (draws, cached, is_decoding, was_restarted) = Default::default();
            self.running.push(Running {
                id,
                request,
                pages,
                draws,
                cached,
                is_decoding,
                was_restarted,
            });
        }
        let (model, cache, mut updates) = (self.model, &mut self.cache, Vec::new());
        let (decoding, prefilling): (Vec<_>, Vec<_>) =
            self.running.iter_mut().partition(|it| it.is_decoding);
        let mut taken = 0;
        let prefilling = prefilling.into_iter().take_while(|it| {
            taken += (it.request.prompt.len() - it.cached).min(CHUNK).next_multiple_of(PAGE);
            taken <= MAX_PREFILL_TOKENS
        });
        let prefilling = Vec::from_iter(prefilling.map(|it| (it.prefill_chunk(model, cache), it)));
        match decode(model, cache, &mut self.step, &decoding) {
            Ok(all) => updates
                .extend(decoding.into_iter().zip(all).map(|(it, chosen)| it.accept(Ok(chosen)))),
            Err(error) => {
                for it in decoding {
                    cache.mark_poisoned(&it.pages);
                    (it.cached, it.is_decoding) = (0, false);
                    if std::mem::replace(&mut it.was_restarted, true) {
                        updates.push(it.accept(Err(anyhow!(error.clone()))));
                    }
                }
            }
        }
        for (queued, it) in prefilling {
            let chosen = queued.and_then(|(stream, chosen)| match chosen {
                Some(chosen) => stream.download(&chosen).map(|all| all.first().copied()),
                None => stream.synchronize().map(|()| None),
            });
            let chosen = chosen.inspect_err(|_| cache.mark_poisoned(&it.pages)).map_err(Into::into);
            updates.extend(chosen.transpose().map(|chosen| it.accept(chosen)));
        }
        updates
            .iter()
            .filter(|update| update.is_last)
            .for_each(|update| self.cancel(update.request));
        updates
    }
}

/// The graph is kept while it works, and while the same requests decode.
fn decode(
    model: &Model,
    cache: &Cache,
    kept: &mut Option<(Vec<RequestId>, DecodeStep)>,
    all: &[&mut Running],
) -> streamexec::Result<Vec<Chosen>> {
    let ids = Vec::from_iter(all.iter().map(|it| it.id));
    let step = match kept.take().filter(|(recorded, _)| *recorded == ids) {
        _ if all.is_empty() => return Ok(Vec::new()),
        Some((_, step)) => step,
        None => {
            DecodeStep::record(model, cache, &Vec::from_iter(all.iter().map(|it| &it.pages[..])))?
        }
    };
    step.run(&Vec::from_iter(all.iter().map(|it| it.input(it.cached))))
        .inspect(|_| *kept = Some((ids, step)))
}
