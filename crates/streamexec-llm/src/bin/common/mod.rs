//! What the two commands share.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use streamexec::{Executor, Format, PluginConfig, Selector};
use streamexec_llm::{Checkpoint, Model, Request, Sampling, Tokenizer, hub};

#[derive(clap::Args)]
pub struct Common {
    /// The device, such as host, cuda:1 or gpu
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    /// Sample at this temperature. With 0, the likeliest token is taken
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true, value_parser = temperature)]
    temperature: f32,
    /// Makes sampling repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// Print one JSON document at the end, and go on past the end of a text
    #[arg(long)]
    pub json: bool,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    let number = text.trim().parse().ok().filter(|value: &f32| value.is_finite() && *value >= 0.0);
    number.ok_or("it has to be a number, 0 or more, such as 0.8")
}

pub fn status(result: Result<()>) -> ExitCode {
    let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error)
            if !error.downcast_ref().is_some_and(is_broken_pipe) || error.chain().len() > 1 =>
        {
            _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

pub fn open_model(name: &Path) -> Result<(Checkpoint, Tokenizer)> {
    let folder = hub::folder(name)?;
    // SAFETY: nothing writes a model's file once it has its name.
    Ok((unsafe { Checkpoint::open(&folder)? }, Tokenizer::open(&folder)?))
}

fn show(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

/// The speeds of prefill and of decoding, in tokens a second.
pub struct Speeds {
    pub prompt: f64,
    pub answer: f64,
}

impl Common {
    pub fn open_device(&self, plugins: PluginConfig) -> Result<Executor> {
        Ok(Selector::new(&self.device)
            .require_format(Format::PORTABLE)
            .with_plugins(plugins)
            .open()?)
    }

    /// Prints `before` and the text as it comes, or JSON at the end. Gives the tokens that were made.
    pub fn generate(
        &self,
        model: &Model,
        tokenizer: &Tokenizer,
        before: &str,
        prompt: &[u32],
        tokens: usize,
    ) -> Result<(Vec<u32>, Speeds)> {
        let sampling = Sampling {
            temperature: self.temperature,
            seed: self.seed.unwrap_or_else(|| fastrand::u64(..)),
        };
        // This compiles the kernels and pages in the weights, so that the speeds count neither.
        model
            .generate(Request::new(&prompt[..1], tokens.min(2)))?
            .try_for_each(|token| token.map(drop))?;
        let ends = if self.json { &[] } else { tokenizer.end_tokens() };
        let made =
            model.generate(Request::new(prompt, tokens).with_sampling(sampling).ending_at(ends))?;
        let (mut ids, mut top_logits, mut text) =
            (Vec::new(), Vec::new(), tokenizer.stream(prompt)?);
        show(if self.json { "" } else { before })?;
        let mut times = vec![Instant::now()];
        for token in made {
            let token = token?;
            times.push(Instant::now());
            ids.push(token.id);
            top_logits.push(token.top_logit);
            if !self.json && !ends.contains(&token.id) {
                show(&text.push(token.id)?)?;
            }
        }
        let speed = |times: &[Instant]| match times {
            [first, .., last] => (times.len() - 1) as f64 / (*last - *first).as_secs_f64(),
            _ => 0.0,
        };
        // The first token's time is the whole prompt's, so it counts only where it is the only one.
        let answer = speed(&times[usize::from(ids.len() > 1)..]);
        let speeds =
            Speeds { prompt: prompt.len() as f64 * speed(&times[..times.len().min(2)]), answer };
        let last = match self.json {
            false => text.rest()?,
            true => json!({
                "prompt_ids": prompt, "ids": ids, "text": tokenizer.decode(&ids)?, "top_logits": top_logits,
                "tokens_per_second": speeds.answer, "prompt_tokens_per_second": speeds.prompt,
            })
            .to_string(),
        };
        Ok(show(&(last + "\n")).map(|()| (ids, speeds))?)
    }
}
