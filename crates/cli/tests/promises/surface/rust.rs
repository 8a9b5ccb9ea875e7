//! What the `tenon` crate exports and documents, read from the source so that any toolchain gives the same facts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, Fields, FnArg, ImplItem, Item, ItemImpl, Signature, TraitItem, Type, UseTree, Visibility};
use walkdir::WalkDir;

use super::{Facts, hold_to_record};
use crate::in_checkout;

/// Types that programs may build or match in full, and that can therefore never grow.
const CLOSED: [&str; 6] = ["TensorType", "dla::Change", "dla::Cure", "dla::Direction", "dla::Grade", "dla::Placement"];

/// The names from outside that a signature may hold: the standard library's, and serde's one trait.
const OUTSIDE: &str = "Arc AsRef Box Clone Copy Cow Debug Default Display Duration Eq Err ExactSizeIterator Fn From \
    FromIterator FromStr Hash Into Item Iterator Option Ord PartialEq PartialOrd Path PathBuf Self Send Serialize \
    String Sync Vec";

fn parse(path: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items
}

fn items_of(folder: &str) -> Vec<Item> {
    let walk = WalkDir::new(in_checkout(&format!("crates/{folder}/src"))).sort_by_file_name().into_iter();
    let files = walk.filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with("tests"));
    let paths = files.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).flat_map(|path| parse(&path)).collect()
}

fn spell(syntax: &impl ToTokens) -> String {
    let tight = [" :: ", " <", "< ", " >", "& ", " (", "* "].into_iter();
    let text = tight.fold(syntax.to_token_stream().to_string(), |text, loose| text.replace(loose, loose.trim()));
    text.replace(" ,", ",").replace(" :", ":").replace(" ;", ";")
}

fn has(attributes: &[Attribute], meta: &str) -> bool {
    attributes.iter().any(|attribute| spell(&attribute.meta) == meta)
}

fn is_promised(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !has(attributes, "doc(hidden)")
}

fn promised_name(item: &Item) -> Option<String> {
    let (visibility, attributes, name) = match item {
        Item::Struct(it) => (&it.vis, &it.attrs, &it.ident),
        Item::Enum(it) => (&it.vis, &it.attrs, &it.ident),
        Item::Trait(it) => (&it.vis, &it.attrs, &it.ident),
        Item::Type(it) => (&it.vis, &it.attrs, &it.ident),
        Item::Const(it) => (&it.vis, &it.attrs, &it.ident),
        Item::Fn(it) => (&it.vis, &it.attrs, &it.sig.ident),
        _ => return None,
    };
    is_promised(visibility, attributes).then(|| name.to_string())
}

struct Export {
    /// Such as `dla::Report`.
    path: String,
    name: String,
    /// Under `crates`.
    folder: String,
}

fn used_names(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => used_names(&path.tree),
        UseTree::Group(group) => group.items.iter().flat_map(used_names).collect(),
        UseTree::Name(name) => vec![name.ident.to_string()],
        other => panic!("export `{}` by its own name", spell(other)),
    }
}

fn exports(file: &Path, prefix: &str) -> Vec<Export> {
    let export = |name: String, folder: &str| Export { path: format!("{prefix}{name}"), name, folder: folder.into() };
    let of_item = |item: &Item| match item {
        Item::Mod(module) if is_promised(&module.vis, &module.attrs) => {
            let base = file.with_file_name(module.ident.to_string());
            let file = if base.is_dir() { base.join("mod.rs") } else { base.with_extension("rs") };
            exports(&file, &format!("{prefix}{}::", module.ident))
        }
        Item::Use(used) if is_promised(&used.vis, &used.attrs) => {
            let tree = spell(&used.tree);
            let folder = tree.split("::").next().unwrap().strip_prefix("tenon_").unwrap_or("tenon").replace('_', "-");
            used_names(&used.tree).into_iter().map(|name| export(name, &folder)).collect()
        }
        other => promised_name(other).into_iter().map(|name| export(name, "tenon")).collect(),
    };
    parse(file).iter().flat_map(of_item).collect()
}

/// Callers do not depend on the names of parameters.
fn signature(function: &Signature) -> String {
    let parameter = |input: &FnArg| match input {
        FnArg::Receiver(receiver) => spell(&receiver.ty),
        FnArg::Typed(typed) => spell(&typed.ty),
    };
    let Signature { constness, unsafety, ident, generics, inputs, output, .. } = function;
    let (inputs, generics) = (Vec::from_iter(inputs.iter().map(parameter)).join(", "), spell(generics));
    let call = format!("fn {ident}{generics}({inputs})");
    let words = [spell(constness), spell(unsafety), call, spell(output), spell(&function.generics.where_clause)];
    Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
}

#[derive(Default)]
struct Surface {
    facts: Facts,
    closed: BTreeSet<String>,
    /// The facts in which capitalised words are types or traits.
    typed: Vec<(String, String)>,
}

impl Surface {
    fn read() -> (Self, Vec<Export>) {
        let (mut surface, mut crates) = (Self::default(), BTreeMap::new());
        let exports = exports(&in_checkout("crates/tenon/src/lib.rs"), "");
        for Export { path, name, folder } in &exports {
            let items = crates.entry(folder).or_insert_with(|| items_of(folder));
            let found = Vec::from_iter(items.iter().filter(|item| promised_name(item).as_ref() == Some(name)));
            assert_eq!(found.len(), 1, "crates/{folder} must define exactly one public `{name}`");
            surface.add_definition(path, found[0]);
            for item in &*items {
                if let Item::Impl(block) = item
                    && let Type::Path(own) = &*block.self_ty
                    && own.path.segments.last().is_some_and(|last| last.ident == name)
                    && !has(&block.attrs, "doc(hidden)")
                {
                    surface.add_impl(path, block);
                }
            }
        }
        (surface, exports)
    }

    fn add(&mut self, subject: &str, fact: String) {
        self.facts.insert(format!("{subject}: {fact}"));
        self.typed.push((subject.into(), fact));
    }

    /// On one line if nothing may be added, so that an addition is a change.
    fn add_members(&mut self, path: &str, kind: &str, members: &[String], is_open: bool) {
        if is_open {
            self.facts.insert(format!("{path}: {kind}"));
            self.facts.extend(members.iter().map(|member| format!("{path}: {member}")));
        } else {
            self.facts.insert(format!("{path}: closed {kind} of {}", members.join(", ")));
            self.closed.insert(path.into());
        }
    }

    fn add_derives(&mut self, path: &str, attributes: &[Attribute]) {
        for list in attributes.iter().map(|attribute| spell(&attribute.meta)) {
            let names = list.strip_prefix("derive(").into_iter().flat_map(|it| it.trim_end_matches(')').split(", "));
            names.filter(|&name| name != "Deserialize").for_each(|name| self.add(path, format!("impl {name}")));
        }
    }

    fn fields(&mut self, path: &str, fields: &Fields, is_variant: bool) -> Vec<String> {
        let shown = fields.iter().enumerate().filter(|(_, it)| is_variant || is_promised(&it.vis, &it.attrs));
        let shown = Vec::from_iter(shown.map(|(index, field)| {
            format!("field {} {}", field.ident.as_ref().map_or(index.to_string(), spell), spell(&field.ty))
        }));
        self.typed.extend(shown.iter().map(|field| (path.into(), field.clone())));
        shown
    }

    fn add_definition(&mut self, path: &str, item: &Item) {
        match item {
            Item::Struct(it) => {
                let is_private = |field: &syn::Field| !matches!(field.vis, Visibility::Public(_));
                let is_open = has(&it.attrs, "non_exhaustive") || it.fields.iter().any(is_private);
                let fields = self.fields(path, &it.fields, false);
                self.add_members(path, &format!("struct{}", spell(&it.generics)), &fields, is_open);
                self.add_derives(path, &it.attrs);
            }
            Item::Enum(it) => {
                let variant = |own: &syn::Variant| {
                    [vec![format!("variant {}", own.ident)], self.fields(path, &own.fields, true)].concat().join(" ")
                };
                let variants = Vec::from_iter(it.variants.iter().map(variant));
                self.add_members(path, "enum", &variants, has(&it.attrs, "non_exhaustive"));
                self.add_derives(path, &it.attrs);
            }
            Item::Trait(it) => {
                let mut required = Vec::new();
                for member in &it.items {
                    match member {
                        TraitItem::Fn(own) if own.default.is_some() => self.add(path, signature(&own.sig)),
                        TraitItem::Fn(own) => required.push(signature(&own.sig)),
                        TraitItem::Const(own) => {
                            self.typed.push((path.into(), spell(&own.ty)));
                            required.push(format!("const {} {}", own.ident, spell(&own.ty)));
                        }
                        other => panic!("`{}` cannot be recorded", spell(other)),
                    }
                }
                // A bound in a private module only seals the trait.
                let bounds = it.supertraits.iter().map(spell).filter(|bound| !bound.starts_with("sealed::"));
                let bounds = Vec::from_iter(bounds).join(" + ");
                self.add(path, format!("trait of {bounds}, which requires {}", required.join("; ")));
            }
            Item::Type(it) => self.add(path, format!("type{} = {}", spell(&it.generics), spell(&it.ty))),
            Item::Const(it) => self.add(path, format!("const {}", spell(&it.ty))),
            Item::Fn(it) => self.add(path, signature(&it.sig)),
            _ => unreachable!("no other item has a promised name"),
        }
    }

    fn add_impl(&mut self, path: &str, block: &ItemImpl) {
        if let Some((_, implemented, _)) = &block.trait_ {
            let name = spell(implemented.segments.last().unwrap());
            if !name.starts_with("Deserialize") {
                self.add(path, format!("impl{} {name}", spell(&block.generics)));
            }
        }
        for member in &block.items {
            match member {
                ImplItem::Fn(own) if is_promised(&own.vis, &own.attrs) => self.add(path, signature(&own.sig)),
                ImplItem::Const(own) if is_promised(&own.vis, &own.attrs) => {
                    self.add(path, format!("const {} {}", own.ident, spell(&own.ty)));
                }
                ImplItem::Type(own) => self.add(path, format!("type {} = {}", own.ident, spell(&own.ty))),
                _ => {}
            }
        }
    }
}

#[test]
fn the_crate_keeps_its_items() {
    hold_to_record("rust", &Surface::read().0.facts);
}

#[test]
fn its_types_can_grow() {
    let closed = Surface::read().0.closed;
    assert_eq!(closed, CLOSED.map(String::from).into(), "give a new type `#[non_exhaustive]`, or a private field");
}

#[test]
fn it_names_no_type_that_it_does_not_promise() {
    let (surface, exports) = Surface::read();
    let known = BTreeSet::from_iter(exports.iter().map(|it| &*it.name).chain(OUTSIDE.split_whitespace()));
    // Type parameters and constants are all capitals.
    let is_type = |word: &&str| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
    let leaks = |(_, fact): &&(String, String)| {
        fact.split(|it: char| !it.is_alphanumeric()).filter(is_type).any(|word| !known.contains(word))
    };
    let leaks = Vec::from_iter(surface.typed.iter().filter(leaks));
    assert!(leaks.is_empty(), "export the types of these, or mark them `#[doc(hidden)]`: {leaks:#?}");
}
