//! From options that name several shapes, or a batch size, to options for one import each.

use tenon_ir::{Error, Result};

use crate::{DeclaredTensor, ImportOptions};

impl ImportOptions {
    /// The `n`th set has the `n`th shape of each input. An input with one shape keeps it in all.
    pub fn shape_sets(&self, inputs: &[DeclaredTensor]) -> Result<Vec<Self>> {
        let mut lists: Vec<(Option<String>, Vec<&Vec<usize>>)> = Vec::new();
        for (name, shape) in &self.shapes {
            let name = name.as_deref().or(only(inputs)).map(String::from);
            match lists.iter_mut().find(|(own, _)| *own == name) {
                Some((_, shapes)) => shapes.push(shape),
                None => lists.push((name, vec![shape])),
            }
        }
        let count = lists.iter().map(|(_, shapes)| shapes.len()).max().unwrap_or(1);
        if let Some((name, shapes)) = lists.iter().find(|(_, shapes)| ![1, count].contains(&shapes.len())) {
            let name = name.as_deref().unwrap_or("the input");
            let message = format!("{} shapes are given for `{name}`, but {count} for another input", shapes.len());
            return Err(Error::input("input.shape", message).help(format!("give each input one shape, or {count}")));
        }
        let set = |n: usize| {
            let shapes = lists.iter().map(|(name, shapes)| (name.clone(), shapes[n.min(shapes.len() - 1)].clone()));
            Self { shapes: shapes.collect(), ..self.clone() }
        };
        Ok((0..count).map(set).collect())
    }

    /// Sets the first dimension of the inputs that leave it open, or of all the inputs if none does.
    pub fn with_batch(&self, inputs: &[DeclaredTensor], batch: usize) -> Self {
        let is_open = |input: &DeclaredTensor| input.extents().is_none_or(|extents| extents.first() == Some(&None));
        let (any_open, mut options) = (inputs.iter().any(is_open), self.clone());
        for input in inputs.iter().filter(|input| is_open(input) || !any_open) {
            let mut batched = input.clone();
            batched.shape.iter_mut().flatten().take(1).for_each(|first| *first = batch.to_string());
            // If other dimensions are open too, the import says so, provided that it needs this input.
            let Ok(mut shape) = self.shape_of(&batched, only(inputs)) else { continue };
            shape.iter_mut().take(1).for_each(|first| *first = batch);
            options.shapes.retain(|(name, _)| name.as_deref().or(only(inputs)) != Some(&input.name));
            options.shapes.push((Some(input.name.clone()), shape));
        }
        options
    }
}

fn only(inputs: &[DeclaredTensor]) -> Option<&str> {
    if let [input] = inputs { Some(&input.name) } else { None }
}
