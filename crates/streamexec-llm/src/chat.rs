//! Fills in a chat template, with the settings and functions that Transformers gives it.

use std::collections::BTreeMap;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, ErrorKind, Value, context};

/// The text up to where the answer starts. `special` has the tokens that templates name, such as `bos_token`.
pub(crate) fn render(
    template: &str,
    special: &BTreeMap<String, String>,
    message: &str,
) -> Result<String> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| Err::<(), _>(failure(why)));
    jinja.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(failure)
    });
    jinja.add_filter("tojson", to_json);
    special.iter().for_each(|(name, token)| jinja.add_global(name.clone(), token.clone()));

    // Python's Jinja reads CRLF as LF. The tag `generation` only marks what a trainer should learn.
    let mut template = template.replace("\r\n", "\n");
    for open in ["{%", "{% ", "{%-", "{%- "] {
        for (theirs, ours) in [("generation", "if true"), ("endgeneration", "endif")] {
            template = template.replace(&format!("{open}{theirs}"), &format!("{open}{ours}"));
        }
    }
    let messages = vec![context! { role => "user", content => message }];
    let values = context! { messages, add_generation_prompt => true, tools => (), documents => () };
    Ok(jinja.render_str(&template, values)?)
}

fn failure(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.to_string())
}

/// As Python's `json.dumps`. Jinja's own filter escapes for HTML.
fn to_json(value: Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<u8>>("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("tojson with ensure_ascii is not supported"));
    }
    options.assert_all_used()?;
    let text = serde_json::to_string_pretty(&value).map_err(failure)?;
    let lines = text.lines().map(|line| {
        let rest = line.trim_start_matches(' ');
        match indent {
            Some(each) => {
                " ".repeat((line.len() - rest.len()) / 2 * usize::from(each)) + rest + "\n"
            }
            None => rest.to_owned() + if rest.ends_with(',') { " " } else { "" },
        }
    });
    Ok(String::from_iter(lines).trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_give_what_they_give_in_transformers() {
        let special = [("unk_token".into(), "<unk>".into())].into();
        for (template, text) in [
            ("{{ unk_token }}\r\n{{ tools is none and documents is none }}", "<unk>\nTrue"),
            ("{%- generation %}a{% endgeneration %}", "a"),
            ("{{ strftime_now('%Y') | int > 2025 }}", "True"),
            (
                "{{ [messages[0].content, {'b': []}] | tojson(ensure_ascii=False) }}",
                r#"["<é>,\n", {"b": []}]"#,
            ),
            ("{{ {'a': [1]} | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ]\n}"),
        ] {
            assert_eq!(render(template, &special, "<é>,\n").unwrap(), text);
        }
    }
}
