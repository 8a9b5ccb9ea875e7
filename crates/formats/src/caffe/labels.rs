//! SSD's label maps, such as `labelmap_voc.prototxt`.

use std::collections::BTreeMap;

use tenon_ir::Result;

use super::fields::Block;
use super::{malformed, malformed_at, text};

/// The names of the classes, from class 0 on. `None` if the file is not a label map.
pub fn label_map(bytes: &[u8]) -> Option<Result<Vec<String>>> {
    let text = text::decode(bytes);
    (text::first_field(&text) == Some("item")).then(|| names(Block(&text::parse(&text)?)))
}

fn names(root: Block) -> Result<Vec<String>> {
    let mut names = BTreeMap::new();
    for field in root.all("item") {
        let item = field.block()?;
        let (Some(label), Some(name)) = (item.size("label")?, item.text("display_name")?.or(item.text("name")?)) else {
            return Err(malformed_at(field.line, "an `item` needs a `label` and a `name`"));
        };
        // Several of a data set's categories may be one class.
        names.entry(label).or_insert(name);
    }
    root.finish()?;
    match (0..names.len()).find(|label| !names.contains_key(label)) {
        Some(missing) => Err(malformed(format!("no `item` has the `label` {missing}"))),
        None => Ok(names.into_values().collect()),
    }
}
