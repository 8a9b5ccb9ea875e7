//! The right class of each sample, from lines such as `cat_1.jpg 285`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use tenon::{Error, Result};
use tenon_ir::list_names;

use crate::classes::labels;
use crate::console;

const USUAL_NAME: &str = "labels.txt";
/// What a person or a spreadsheet puts between and around a name and its class.
const AROUND_CELLS: [char; 5] = [' ', '\t', ',', ';', '"'];
const FORM: &str =
    "write a line for each sample: its file's name or path from the list's folder, a space, and its class number";

/// A list made on Windows has backslashes.
fn relative_path(name: &str) -> PathBuf {
    name.replace('\\', "/").trim_start_matches("./").into()
}

/// `None` if no file was given, and no folder of samples has a list that names any of them.
pub fn read(given: Option<&Path>, files: &[PathBuf]) -> Result<Option<HashMap<PathBuf, usize>>> {
    let lists: BTreeSet<_> = match given {
        Some(path) => [path.into()].into(),
        None => files.iter().map(|file| file.with_file_name(USUAL_NAME)).filter(|list| list.is_file()).collect(),
    };
    let mut truth = HashMap::new();
    for list in &lists {
        let lines = labels::read(list)?;
        let rows = (1..).zip(lines.iter().map(|line| line.trim_matches(AROUND_CELLS)));
        let entries = rows.filter(|(_, line)| !line.is_empty()).map(|(number, line)| {
            let entry = line
                .rsplit_once(AROUND_CELLS)
                .and_then(|(name, class)| Some((name.trim_end_matches(AROUND_CELLS), class.parse().ok()?)));
            entry.ok_or_else(|| {
                Error::input("eval.truth", format!("line {number} does not end in a class number"))
                    .file(list)
                    .help(FORM)
            })
        });
        if given.is_none() && entries.clone().all(|entry| entry.is_err()) {
            console::note(&format!("`{}` is not used, since it gives no sample a class number", list.display()));
            continue;
        }
        let mut classes: HashMap<_, usize> = HashMap::new();
        for entry in entries {
            let (name, class) = entry?;
            if classes.insert(relative_path(name), class).is_some_and(|other| other != class) {
                return Err(Error::input("eval.truth", format!("`{name}` has two classes")).file(list));
            }
        }
        for file in files.iter().filter(|file| given.is_some() || file.parent() == list.parent()) {
            // The longest ending of the path that the list has.
            let parts: Vec<_> = file.components().collect();
            let class = (0..parts.len()).find_map(|skipped| classes.get(&PathBuf::from_iter(&parts[skipped..])));
            truth.extend(class.map(|&class| (file.clone(), class)));
        }
    }
    let missing: Vec<_> = files
        .iter()
        .filter(|file| !truth.contains_key(*file))
        .map(|file| file.to_string_lossy().into_owned())
        .collect();
    match missing.len() {
        0 => Ok(Some(truth)),
        all if all == files.len() && given.is_none() => Ok(None),
        _ => {
            Err(Error::input("eval.truth", format!("there is no class for {}", list_names(&missing, "sample")))
                .help(FORM))
        }
    }
}
