//! Between text and tokens.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::Value;

use crate::chat;
use crate::checkpoint::{CONFIG, read_json, read_text};

pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const SETTINGS: &str = "tokenizer_config.json";
/// What a model may have besides.
pub(crate) const OPTIONAL: [&str; 4] =
    [SETTINGS, "special_tokens_map.json", "generation_config.json", "chat_template.jinja"];

/// A model's vocabulary, its chat template, and the tokens that end its reply.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<String>,
    /// By the names that templates use, such as `bos_token`.
    special: BTreeMap<String, String>,
    end_tokens: Vec<u32>,
}

impl Tokenizer {
    /// Reads a folder's `tokenizer.json`, and the settings beside it.
    ///
    /// # Errors
    /// `tokenizer.json` is missing, or one of the files is damaged.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// assert!(!tokenizer.can_chat()); // this folder has no chat template
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn open(folder: &Path) -> Result<Self> {
        let (file, [settings, older, generation, template]) =
            (folder.join(TOKENIZER), OPTIONAL.map(|name| folder.join(name)));
        let unread = |error| anyhow!("cannot read {}: {error}", file.display());
        let mut inner = tokenizers::Tokenizer::from_bytes(read_text(&file)?).map_err(unread)?;
        inner.with_padding(None).with_truncation(None).map_err(unread)?;
        let optional = |file: &Path| if file.exists() { read_json(file) } else { Ok(Value::Null) };
        let (settings, generation, config) =
            (optional(&settings)?, optional(&generation)?, optional(&folder.join(CONFIG))?);

        let listed = &settings["chat_template"];
        let named = listed.as_array().and_then(|all| all.iter().find(|it| it["name"] == "default"));
        let template = match template.exists() {
            true => Some(read_text(&template)?),
            false => named.map_or(listed, |it| &it["template"]).as_str().map(Into::into),
        };
        let both = [&optional(&older)?, &settings];
        let keys = both.iter().filter_map(|it| it.as_object()).flatten();
        let special = BTreeMap::from_iter(
            keys.filter(|(key, _)| key.ends_with("_token")).filter_map(|(key, token)| {
                Some((key.clone(), token.as_str().or(token["content"].as_str())?.to_owned()))
            }),
        );
        let ends = [&config, &generation].map(|it| &it["eos_token_id"]);
        let ends = ends
            .into_iter()
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let end_tokens = ends
            .filter_map(|id| id.as_u64()?.try_into().ok())
            .chain(special.get("eos_token").and_then(|token| inner.token_to_id(token)))
            .collect();
        Ok(Self { inner, template, special, end_tokens })
    }

    /// The tokens that end a text or a chat reply.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// Whether the model has a chat template.
    pub fn can_chat(&self) -> bool {
        self.template.is_some()
    }

    /// The tokens of a text to continue, with the special tokens that the model adds, such as BOS.
    ///
    /// # Errors
    /// The text is empty, or the tokenizer cannot encode it.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
    /// #     "post_processor": {
    /// #         "type": "TemplateProcessing", "pair": [],
    /// #         "single": [
    /// #             { "SpecialToken": { "id": "<s>", "type_id": 0 } },
    /// #             { "Sequence": { "id": "A", "type_id": 0 } },
    /// #         ],
    /// #         "special_tokens": { "<s>": { "id": "<s>", "ids": [3], "tokens": ["<s>"] } },
    /// #     },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // In this vocabulary "a" is 0, "ab" is 2, and BOS is 3.
    /// assert_eq!(tokenizer.encode("aba")?, [3, 2, 0]);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        ensure!(!text.is_empty(), "the prompt is empty");
        Ok(self.inner.encode_fast(text, true).map_err(Error::from_boxed)?.get_ids().into())
    }

    /// The tokens of just this text, with no special tokens added.
    ///
    /// # Errors
    /// The tokenizer cannot encode the text.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // In this vocabulary "a" is 0, and "ab" is 2.
    /// assert_eq!(tokenizer.encode_plain("aba")?, [2, 0]);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().into())
    }

    /// The tokens of a user's message in the chat template, up to where the answer starts.
    ///
    /// # Errors
    /// The message is empty, or the model has no chat template, or its template fails.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "<": 1, ">": 2 }, "merges": [] },
    /// #     "decoder": { "type": "Fuse" },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # std::fs::write(folder.path().join("chat_template.jinja"), "<{{ messages[0].content }}>")?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // This model's template is `<{{ messages[0].content }}>`.
    /// assert_eq!(tokenizer.decode(&tokenizer.encode_chat("a")?)?, "<a>");
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        ensure!(!message.is_empty(), "the prompt is empty");
        let template = self.template.as_ref().context("the model has no chat template")?;
        let text = chat::render(template, &self.special, message);
        self.encode_plain(&text.context("the model's chat template fails")?)
    }

    /// The text of some tokens.
    ///
    /// # Errors
    /// The tokenizer's decoder fails.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
    /// #     "decoder": { "type": "Fuse" },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // In this vocabulary "a" is 0, and "ab" is 2.
    /// assert_eq!(tokenizer.decode(&[2, 0])?, "aba");
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(Error::from_boxed)
    }

    /// Decodes the tokens that follow a prompt, one at a time.
    ///
    /// # Errors
    /// As for [`decode`](Self::decode).
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "a": 0, "b": 1, "ab": 2 }, "merges": ["a b"] },
    /// #     "decoder": { "type": "Fuse" },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // In this vocabulary "a" is 0, and "b" is 1.
    /// let mut text = tokenizer.stream(&[0, 0])?;
    /// assert_eq!(text.push(1)?, "b");
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        // With a token for each byte, one of four that follow each other starts a character.
        let (mut ids, mut emitted_text) = (Vec::new(), String::new());
        for len in 4..8 {
            ids = prompt[prompt.len().saturating_sub(len)..].to_vec();
            emitted_text = self.decode(&ids)?;
            if !emitted_text.starts_with(char::REPLACEMENT_CHARACTER) {
                break;
            }
        }
        Ok(TextStream { tokenizer: self, emitted_text, emitted_ids: ids.len(), ids })
    }
}

/// An incremental decoder of tokens. A token can end within a character, and its leading space can
/// depend on the token before.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The first `emitted_ids` of these have been returned already, as `emitted_text`.
    ids: Vec<u32>,
    emitted_ids: usize,
    emitted_text: String,
}

impl TextStream<'_> {
    /// The text that this token completes, which may be none.
    ///
    /// # Errors
    /// As for [`Tokenizer::decode`].
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let file = serde_json::json!({
    /// #     "model": { "type": "BPE", "vocab": { "<0xC3>": 0, "<0xA9>": 1 }, "merges": [] },
    /// #     "decoder": { "type": "ByteFallback" },
    /// # });
    /// # std::fs::write(folder.path().join("tokenizer.json"), file.to_string())?;
    /// # let tokenizer = streamexec_llm::Tokenizer::open(folder.path())?;
    /// // Tokens 0 and 1 are the two bytes of "é".
    /// let mut text = tokenizer.stream(&[])?;
    /// assert_eq!(text.push(0)?, "");
    /// assert_eq!(text.push(1)?, "é");
    /// assert_eq!(text.rest()?, "");
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.ids.push(id);
        let text = self.rest()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.ids.drain(..self.emitted_ids);
        (self.emitted_ids, self.emitted_text) = (self.ids.len(), self.tokenizer.decode(&self.ids)?);
        Ok(text)
    }

    /// The text that `push` still holds back, such as an incomplete character.
    pub fn rest(&self) -> Result<String> {
        let all = self.tokenizer.decode(&self.ids)?;
        match all.strip_prefix(&self.emitted_text) {
            Some(rest) => Ok(rest.into()),
            // A stray byte garbles the whole run of bytes that it is in.
            None => self.tokenizer.decode(&self.ids[self.emitted_ids..]),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn characters_that_are_spelt_in_bytes_come_whole() -> Result<()> {
        let (folder, bytes) =
            (tempfile::tempdir()?, json!({ "<0xE4>": 0, "<0xB8>": 1, "<0xAD>": 2 }));
        let model = json!({ "type": "BPE", "vocab": bytes, "merges": [], "byte_fallback": true });
        let file = json!({ "model": model, "decoder": { "type": "ByteFallback" } });
        std::fs::write(folder.path().join(TOKENIZER), format!("\u{feff}{file}"))?;
        let tokenizer = Tokenizer::open(folder.path())?;
        let mut stream = tokenizer.stream(&tokenizer.encode("中中")?)?;
        assert_eq!([0, 1, 2, 0].map(|id| stream.push(id).unwrap()), ["", "", "中", ""]);
        assert_eq!(stream.rest()?, "\u{fffd}");
        Ok(())
    }
}
