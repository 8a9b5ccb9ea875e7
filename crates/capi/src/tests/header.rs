//! The header says what the source does: the same functions, types, fields, constants and settings.
//! `tests/c_library.sh` holds the built library's symbols to it too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::{builder, dla, error, tensor};

const HEADER: &str = include_str!("../../include/tenon.h");

/// Each declaration's parameters or fields, as `type name`. A function's result comes last.
type Declarations = BTreeMap<String, Vec<String>>;

fn header_code() -> String {
    let uncommented: String = HEADER.split("/*").map(|part| part.split_once("*/").map_or(part, |it| it.1)).collect();
    let lines = uncommented.lines().filter(|line| !line.starts_with('#') && !line.starts_with("extern"));
    Vec::from_iter(lines).join(" ").replace("TENON_CHECKED", "")
}

fn source() -> String {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// With every `const` after what it qualifies, and no spaces.
fn c_type(rust: &str) -> String {
    let inside = |prefix, suffix| rust.strip_prefix(prefix).and_then(|rest: &str| rest.strip_suffix(suffix));
    let pointers = [
        ("Out<", ">", "*"),
        ("Option<Box<", ">>", "*"),
        ("Option<&mut ", ">", "*"),
        ("Option<&", ">", "const*"),
        ("*mut ", "", "*"),
        ("*const ", "", "const*"),
        ("[", "; MAX_RANK]", "[TENON_MAX_RANK]"),
        ("[", "; 4]", "[4]"),
    ];
    if let Some(found) = pointers.iter().find_map(|(open, close, c)| Some(c_type(inside(*open, *close)?) + c)) {
        return found;
    }
    match rust {
        "" | "c_void" => "void",
        "c_char" => "char",
        "c_int" => "int",
        "c_uint" => "unsigned",
        "u32" => "uint32_t",
        "usize" => "size_t",
        "f64" => "double",
        "Text" => "charconst*",
        "Status" => "tenon_error*",
        "Failure" => "tenon_error",
        "LoadOptions" => "tenon_options",
        "NamedContext" => "tenon_context",
        "Report" => "tenon_progress",
        other => return format!("tenon_{}", other.to_lowercase()),
    }
    .into()
}

fn rust_list(list: &str) -> Vec<String> {
    let pairs = list.split(',').filter_map(|item| item.split_once(':'));
    pairs.map(|(name, ty)| format!("{} {}", c_type(ty.trim()), name.trim().trim_start_matches("pub "))).collect()
}

/// The type, spelled as [`c_type`] does, and the name.
fn c_declaration(text: &str) -> (String, &str) {
    let (text, extent) = text.split_at(text.find('[').unwrap_or(text.len()));
    let (ty, name) = text.trim().split_at(text.trim().rfind([' ', '*']).unwrap() + 1);
    let spaced = ty.replace('*', " * ");
    let mut words = Vec::from_iter(spaced.split_whitespace());
    if words[0] == "const" {
        words.swap(0, 1);
    }
    (words.concat() + extent, name)
}

fn c_list(list: &str, separator: char) -> Vec<String> {
    let items = list.split(separator).filter(|item| !["", "void"].contains(&item.trim()));
    items.map(c_declaration).map(|(ty, name)| format!("{ty} {name}")).collect()
}

#[test]
fn it_declares_every_function_with_its_parameters() {
    let (source, header) = (source(), header_code());
    let defined = source.split("#[unsafe(no_mangle)]").skip(1).map(|item| {
        let signature = item.split_once("extern \"C\" fn ").unwrap().1.split_once('{').unwrap().0;
        let (name, (list, result)) = signature.split_once('(').map(|it| (it.0, it.1.split_once(')').unwrap())).unwrap();
        (name.into(), [rust_list(list), vec![c_type(result.trim().trim_start_matches("-> "))]].concat())
    });
    let declared = header.split(';').filter(|item| !item.contains("typedef")).filter_map(|item| {
        let (front, list) = item.trim().strip_suffix(')')?.split_once('(')?;
        let (result, name) = c_declaration(front);
        Some((name.into(), [c_list(list, ','), vec![result]].concat()))
    });
    let (defined, declared): (Declarations, Declarations) = (defined.collect(), declared.collect());
    assert!(defined.len() > 40);
    assert_eq!(Vec::from_iter(defined.keys()), Vec::from_iter(declared.keys()));
    defined.iter().for_each(|(name, own)| assert_eq!(*own, declared[name], "{name}"));
}

#[test]
fn it_lays_out_every_structure_alike() {
    let (source, header) = (source(), header_code());
    let fields = |item: &str, name: &str| item[name.len()..].split(['{', '}']).nth(1).unwrap().to_owned();
    let defined = source.split("#[repr(C)]\npub struct ").skip(1).map(|item| {
        let name = item.split_once(' ').unwrap().0;
        (c_type(name), rust_list(&fields(item, name)))
    });
    let declared = header.split("typedef struct ").skip(1).filter_map(|item| {
        let (name, rest) = item.split_once(' ')?;
        rest.starts_with('{').then(|| (name.into(), c_list(&fields(item, name), ';')))
    });
    let defined: Declarations = defined.collect();
    assert_eq!(defined.len(), 3);
    assert_eq!(defined, declared.collect());
}

#[test]
fn it_gives_every_constant_its_value() {
    let header = header_code();
    let entries = header.split("enum {").skip(1).flat_map(|item| item.split_once('}').unwrap().0.split(','));
    let entry = |text: &str| text.trim().split_once(" = ").map(|(name, value)| (name.into(), value.parse().unwrap()));
    let declared: BTreeMap<String, i32> = entries.map(|text| entry(text).unwrap()).collect();
    let named = [
        ("OK", error::OK),
        ("ERROR_INPUT", error::ERROR_INPUT),
        ("ERROR_DEVICE", error::ERROR_DEVICE),
        ("ERROR_MISMATCH", error::ERROR_MISMATCH),
        ("ERROR_UNFIT", error::ERROR_UNFIT),
        ("ERROR_INTERNAL", error::ERROR_INTERNAL),
        ("FIT_SPLIT", dla::FIT_SPLIT as i32),
        ("FIT_APPROXIMATE", dla::FIT_APPROXIMATE as i32),
        ("MAX_RANK", tensor::MAX_RANK as i32),
    ];
    let dtypes = (1..=13).map(|code| (tensor::dtype(code).unwrap().to_string().to_uppercase(), code));
    let own = named.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(dtypes);
    assert_eq!(declared, own.map(|(name, value)| (format!("TENON_{name}"), value)).collect());

    let at_rank = |rank| tenon::Tensor::new(&vec![1; rank], vec![0u8]).is_ok();
    assert!(at_rank(tensor::MAX_RANK) && !at_rank(tensor::MAX_RANK + 1));
}

#[test]
fn it_lists_every_setting() {
    let rows = HEADER.lines().filter_map(|line| line.strip_prefix(" *   ")).filter(|row| !row.starts_with(' '));
    let cells = rows.flat_map(|row| row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).step_by(2));
    assert_eq!(BTreeSet::from_iter(cells), builder::SETTINGS.iter().map(|(name, _)| *name).collect());
}
