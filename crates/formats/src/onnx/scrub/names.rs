//! Replaces every name that the model's author chose.

use std::collections::{HashMap, HashSet};

use crate::onnx::proto::is_standard;
use crate::onnx::schema::{Attribute, Callee, Graph, Model, Node, Opset, Type, ValueInfo};
use crate::scrub::Renamed;

/// Equal names get equal replacements in every scope, so whatever hid or captured a name still does.
#[derive(Default)]
struct Names {
    known: HashMap<(&'static str, String), String>,
    counts: HashMap<&'static str, usize>,
    renamed: Vec<Renamed>,
    functions: HashSet<Callee>,
    /// Those that hold the model's own functions, and no operator that a runtime must recognise.
    private_domains: HashSet<String>,
}

/// `foreign` are the custom operators, each as `domain.name`.
pub(super) fn replace<'a>(model: &mut Model, foreign: impl Iterator<Item = &'a String>) -> Vec<Renamed> {
    let needed: HashSet<_> = foreign.filter_map(|operator| Some(operator.rsplit_once('.')?.0)).collect();
    let domains =
        model.functions.iter().map(|function| &function.domain).chain(model.opsets.iter().map(|set| &set.domain));
    let is_private = |domain: &&String| !is_standard(domain) && !needed.contains(domain.as_str());
    let mut names = Names {
        functions: model.functions.iter().map(|function| function.key()).collect(),
        private_domains: domains.filter(is_private).cloned().collect(),
        ..Names::default()
    };
    (model.producer_name, model.producer_version) = ("tenon".into(), env!("CARGO_PKG_VERSION").into());
    let stored: HashSet<_> = model.graph.initializers.iter().map(|tensor| &tensor.name).collect();
    for (kind, ports) in [("input", &model.graph.inputs), ("output", &model.graph.outputs)] {
        for port in ports.iter().filter(|port| !stored.contains(&port.name)) {
            names.replace_as("tensor", kind, kind, &mut port.name.clone());
        }
    }
    names.graph(&mut model.graph);
    names.opsets(&mut model.opsets);
    for function in &mut model.functions {
        names.callee([&mut function.domain, &mut function.name, &mut function.overload]);
        names.opsets(&mut function.opsets);
        function.inputs.iter_mut().chain(&mut function.outputs).for_each(|name| names.replace("tensor", name));
        function.attributes.iter_mut().for_each(|name| names.replace("attribute", name));
        function.defaults.iter_mut().for_each(|default| names.attribute(default, true));
        function.nodes.iter_mut().for_each(|node| names.node(node));
    }
    names.renamed
}

impl Names {
    fn replace(&mut self, kind: &'static str, name: &mut String) {
        self.replace_as(kind, kind, kind, name);
    }

    /// Names in one `space` refer to the same things.
    fn replace_as(&mut self, space: &'static str, kind: &'static str, stem: &str, name: &mut String) {
        if name.is_empty() {
            return;
        }
        let new = self.known.entry((space, name.clone())).or_insert_with(|| {
            let count = self.counts.entry(kind).or_default();
            let new = format!("{stem}_{count}");
            *count += 1;
            self.renamed.push(Renamed { kind, old: name.clone(), new: new.clone() });
            new
        });
        name.clone_from(new);
    }

    fn domain(&mut self, domain: &mut String) {
        if self.private_domains.contains(domain) {
            self.replace("domain", domain);
        }
    }

    fn opsets(&mut self, opsets: &mut [Opset]) {
        opsets.iter_mut().for_each(|opset| self.domain(&mut opset.domain));
    }

    fn callee(&mut self, [domain, name, overload]: [&mut String; 3]) {
        self.domain(domain);
        self.replace("function", name);
        self.replace("overload", overload);
    }

    fn graph(&mut self, graph: &mut Graph) {
        graph.name = "graph".into();
        graph.initializers.iter_mut().for_each(|tensor| self.replace("tensor", &mut tensor.name));
        graph.nodes.iter_mut().for_each(|node| self.node(node));
        for ValueInfo { name, ty } in graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.inner) {
            self.replace("tensor", name);
            ty.iter_mut().for_each(|ty| self.ty(ty));
        }
    }

    fn node(&mut self, node: &mut Node) {
        let is_call = self.functions.contains(&node.callee());
        if is_call {
            self.callee([&mut node.domain, &mut node.op_type, &mut node.overload]);
        }
        self.replace_as("layer", "layer", &node.op_type, &mut node.name);
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| self.replace("tensor", name));
        node.attributes.iter_mut().for_each(|attribute| self.attribute(attribute, is_call));
    }

    fn attribute(&mut self, attribute: &mut Attribute, is_of_function: bool) {
        if is_of_function {
            self.replace("attribute", &mut attribute.name);
        }
        self.replace("attribute", &mut attribute.reference);
        attribute.tensor.iter_mut().chain(&mut attribute.tensors).for_each(|tensor| tensor.name.clear());
        attribute.graph.iter_mut().chain(&mut attribute.graphs).for_each(|graph| self.graph(graph));
        attribute.ty.iter_mut().chain(&mut attribute.types).for_each(|ty| self.ty(ty));
    }

    fn ty(&mut self, ty: &mut Type) {
        let shapes = ty.tensor.iter_mut().chain(&mut ty.sparse).filter_map(|tensor| tensor.shape.as_mut());
        let symbols = shapes.flat_map(|shape| &mut shape.dims).filter_map(|dimension| dimension.symbol.as_mut());
        symbols.for_each(|symbol| self.replace("dimension", symbol));
        ty.sequence.iter_mut().chain(&mut ty.optional).for_each(|container| self.ty(&mut container.element));
        ty.map.iter_mut().for_each(|map| self.ty(&mut map.value));
    }
}
