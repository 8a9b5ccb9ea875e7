//! The flags that permit precisions, for the engine and for single layers.

use tenon::{Error, Precision, Result};

use crate::nvidia::flags::{Given, bad_value, choose, clash};
use crate::nvidia::log::Log;
use crate::nvidia::recipe::Recipe;
use crate::options::PRECISIONS;

pub fn read(given: &Given, log: &Log) -> Result<Recipe> {
    let is_strongly_typed = given.is_on("stronglyTyped")?;
    let weak = ["fp16", "half2", "bf16", "int8", "best", "layerPrecisions", "layerOutputTypes"];
    if let Some(flag) = weak.into_iter().find(|flag| is_strongly_typed && given.has(flag)) {
        return Err(clash("stronglyTyped", flag));
    }
    let best = given.is_on("best")?;
    Ok(Recipe {
        fp16: given.is_on("fp16")? | given.is_on("half2")? | best,
        bf16: given.is_on("bf16")?,
        int8: given.is_on("int8")? | best,
        is_strongly_typed,
        may_invent_scales: true,
        layer_precisions: of_layers(given, log)?,
        ..Recipe::default()
    })
}

/// In the order in which the builder must apply them.
fn of_layers(given: &Given, log: &Log) -> Result<Vec<(String, Precision)>> {
    if given.choice("precisionConstraints", &[("none", false), ("prefer", true), ("obey", true)])? != Some(true) {
        for flag in ["layerPrecisions", "layerOutputTypes"] {
            given.ignore(flag, "it needs `--precisionConstraints=obey` or `prefer`", log);
        }
        return Ok(Vec::new());
    }
    let (mut wishes, stored) = (wishes(given, "layerPrecisions")?, wishes(given, "layerOutputTypes")?);
    for (layer, stored) in stored {
        match wishes.iter().find(|(name, _)| *name == layer) {
            Some((_, computed)) if *computed != stored => {
                let message = format!(
                    "`--layerPrecisions` gives `{layer}` {computed} and `--layerOutputTypes` {stored}, but a layer's output is stored in its precision"
                );
                return Err(Error::input("option.refused", message).help("give it one of them"));
            }
            Some(_) => {}
            None => wishes.push((layer, stored)),
        }
    }
    wishes.sort_by_key(|(layer, _)| layer != "*");
    Ok(wishes)
}

/// Of two for one name, the later counts.
fn wishes(given: &Given, flag: &'static str) -> Result<Vec<(String, Precision)>> {
    let names = PRECISIONS.map(|precision| precision.to_string());
    let choices: Vec<_> = names.iter().map(String::as_str).zip(PRECISIONS).collect();
    let mut wishes = Vec::<(String, Precision)>::new();
    for (layer, types) in given.pairs(flag)? {
        let first = types.split('+').next().unwrap_or_default();
        if types.split('+').any(|other| other != first) {
            return Err(bad_value(flag, &types, "give all the outputs of a layer one type"));
        }
        wishes.retain(|(earlier, _)| *earlier != layer);
        wishes.push((layer, choose(flag, first, &choices)?));
    }
    Ok(wishes)
}
