//! The JSON of trtexec's `--exportOutput`, and of Polygraphy's `--save-outputs` and `--save-inputs`.

use std::path::Path;

use base64::Engine;
use serde_json::Value;
use tenon_formats::tensors;
use tenon_ir::{Result, Tensor};

use super::refusal;

type Named = Vec<(String, Tensor)>;

/// `None` if the file is not JSON, and is not named so.
pub fn parse(bytes: &[u8], path: &Path, notices: &mut Vec<String>) -> Result<Option<Named>> {
    let start = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(256)]).0.replace(char::is_whitespace, "");
    let is_named = tenon_ir::file::has_extension(path, "json");
    if !is_named && !start.starts_with("[{\"") && !start.starts_with("{\"lst\"") {
        return Ok(None);
    }
    let mut read = || {
        let text = quote_non_finite(&encoding_rs::UTF_8.decode(bytes).0);
        let document: Value = serde_json::from_str(&text).map_err(|cause| cause.to_string())?;
        match (&document, document["lst"].as_array()) {
            (_, Some(runners)) => {
                if runners.len() > 1 || document["lst"][0][1].get(1).is_some() {
                    let runner = document["lst"][0][0].as_str().unwrap_or_default();
                    notices
                        .push(format!("of Polygraphy's results, only the first iteration of `{runner}` is compared"));
                }
                polygraphy(&document["lst"][0][1][0]["outputs"])
            }
            (Value::Array(all), _) if all.iter().all(|it| it["name"].is_string()) => all.iter().map(trtexec).collect(),
            _ => polygraphy(&document[0]),
        }
    };
    read().map(Some).map_err(|cause| {
        refusal(format!("cannot be read as tensors: {cause}"))
            .help("give the whole file of trtexec's --exportOutput, or of Polygraphy's --save-outputs")
    })
}

/// C++ and Python write NaN and infinity as bare words, which JSON does not allow.
fn quote_non_finite(text: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let is_escaped = |end: usize| (end - rest[..end].trim_end_matches('\\').len()) % 2 == 1;
        let length = match first {
            '"' => rest.match_indices('"').skip(1).find(|(at, _)| !is_escaped(*at)).map(|(at, _)| at + 1),
            _ => rest.find(|it: char| it.is_whitespace() || "\",:[]{}".contains(it)),
        };
        let word;
        (word, rest) = rest.split_at(length.unwrap_or(rest.len()).max(first.len_utf8()));
        let is_bare = word.trim_start_matches('-').starts_with(['n', 'N', 'i', 'I']) && word != "null";
        quoted.extend(if is_bare { ["\"", word, "\""] } else { ["", word, ""] });
    }
    quoted
}

fn trtexec(output: &Value) -> Result<(String, Tensor), String> {
    let name = output["name"].as_str().unwrap_or_default();
    let extents = output["dimensions"].as_str().and_then(|text| {
        text.split_terminator('x').map(|extent| extent.trim().parse().ok()).collect::<Option<Vec<usize>>>()
    });
    let shape = extents.ok_or_else(|| format!("`{name}` has no `dimensions` such as \"1x1000\""))?;
    let number = |value: &Value| match value {
        // Microsoft's library writes `-nan(ind)`.
        Value::String(word) => word.split('(').next()?.parse().ok(),
        _ => value.as_f64().map(|value| value as f32),
    };
    let values = output["values"].as_array().and_then(|values| values.iter().map(number).collect::<Option<Vec<f32>>>());
    let values = values.ok_or_else(|| format!("`{name}` has no list of numbers as its `values`"))?;
    let misfit = format!("`{name}` has {} values, and the dimensions {}", values.len(), output["dimensions"]);
    Ok((name.into(), Tensor::new(&shape, values).map_err(|_| misfit)?))
}

fn polygraphy(arrays: &Value) -> Result<Named, String> {
    let array = |(name, value): (&String, &Value)| {
        let value = value.get("values").unwrap_or(value);
        let text = value["array"].as_str().ok_or_else(|| match value.get("tensor") {
            Some(_) => format!("`{name}` is a PyTorch pickle, which is not opened; save NumPy arrays"),
            None => format!("`{name}` is not an array"),
        })?;
        // Older releases hold the bytes as Latin-1 text.
        let bytes =
            base64::prelude::BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.chars().map(|it| it as u8).collect());
        Ok((name.clone(), tensors::parse_array(bytes).map_err(|cause| format!("`{name}`: {cause}"))?))
    };
    arrays.as_object().ok_or("it has neither trtexec's form nor Polygraphy's")?.iter().map(array).collect()
}
