//! Tracks where each of a file's axes lies in the graph, so that data moves only when an operator needs it to.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use tenon_ir::{Graph, LayerId, MAX_RANK, Output, Result, Source, ValueId, format_shape};

use crate::lower::{Builder, resolve_axis};
use crate::refusals::misfit;

/// For each axis as the file numbers them, the axis of the graph's value that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    rank: usize,
    places: [usize; MAX_RANK],
}

impl Layout {
    pub const NCHW: Self = Self { rank: 4, places: [0, 1, 2, 3, 0, 0, 0, 0] };
    pub const NHWC: Self = Self { rank: 4, places: [0, 2, 3, 1, 0, 0, 0, 0] };

    /// As the file has it.
    pub fn plain(rank: usize) -> Self {
        (0..rank).collect()
    }

    pub fn is_plain(self) -> bool {
        self == Self::plain(self.rank)
    }

    /// Puts one item per axis of the file into the graph's order.
    pub fn reorder<T: Copy>(self, items: &[T]) -> Vec<T> {
        positions(&self).into_iter().map(|axis| items[axis]).collect()
    }
}

impl FromIterator<usize> for Layout {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        let mut layout = Self { rank: 0, places: [0; MAX_RANK] };
        for place in places {
            layout.places[layout.rank] = place;
            layout.rank += 1;
        }
        layout
    }
}

impl Deref for Layout {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.places[..self.rank]
    }
}

/// One of the file's tensors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Laid {
    pub value: ValueId,
    pub layout: Layout,
}

impl Laid {
    pub fn rank(self) -> usize {
        self.layout.len()
    }

    /// Another value in the same layout.
    pub fn with(self, value: ValueId) -> Self {
        Self { value, ..self }
    }

    /// The graph's axis for one of the file's, which counts from the end if it is negative.
    pub fn place(self, axis: i64) -> Result<usize> {
        Ok(self.layout[resolve_axis(axis, self.rank())?])
    }
}

/// What a value was made from, where a later layer can do better by starting from that. The value is still computed
/// in the plain way, for any other reader, and is dead code if there is none.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// A matrix with one row per picture, in the file's order.
    Flattened(Laid),
    Spread(Spread),
    /// A dense, unpadded convolution of a spread picture.
    Convolved {
        spread: Spread,
        weights: ValueId,
        groups: usize,
        layer: LayerId,
    },
}

/// The operands of a SpaceToBatchND.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub picture: Laid,
    pub block: [usize; 2],
    pub margins: [[usize; 2]; 2],
}

/// The inverse of a permutation: where each number stands in it.
pub(super) fn positions(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &number)| inverse[number] = position);
    inverse
}

/// A [`Builder`] that also knows layouts.
pub(super) struct Net {
    builder: Builder,
    /// The layer being lowered.
    pub layer: LayerId,
    /// Transposes already made, and their inverses.
    moved: HashMap<(ValueId, Vec<usize>), ValueId>,
    pub origins: HashMap<ValueId, Origin>,
    /// Values whose nodes also do the work of an earlier layer.
    pub credits: HashMap<ValueId, LayerId>,
    pub checks: Vec<Output>,
    pub notices: Vec<String>,
}

impl Deref for Net {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Net {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Net {
    pub fn new(source: Source) -> Self {
        Self {
            builder: Builder::new(source),
            layer: LayerId(0),
            moved: HashMap::new(),
            origins: HashMap::new(),
            credits: HashMap::new(),
            checks: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub fn into_graph(self) -> Graph {
        let mut graph = self.builder.finish();
        for node in &mut graph.nodes {
            node.layers.splice(..0, self.credits.get(&node.output).copied());
        }
        graph.outputs.extend(self.checks);
        graph.source.notices.extend(self.notices);
        graph
    }

    /// A value whose axes are in the file's order.
    pub fn laid(&self, value: ValueId) -> Laid {
        Laid { value, layout: Layout::plain(self.rank(value)) }
    }

    /// The shape as the file has it.
    pub fn extents(&self, x: Laid) -> Vec<usize> {
        let shape = self.shape(x.value);
        x.layout.iter().map(|&place| shape[place]).collect()
    }

    pub fn plain(&mut self, x: Laid) -> Result<ValueId> {
        Ok(self.arrange(x, Layout::plain(x.rank()))?.value)
    }

    /// The same tensor in another layout.
    pub fn arrange(&mut self, x: Laid, layout: Layout) -> Result<Laid> {
        if x.rank() != layout.len() {
            let found = format_shape(&self.extents(x));
            return Err(misfit(format!("expected {} dimensions, found {found}", layout.len())));
        }
        let (order, shape) = (layout.reorder(&x.layout), self.shape(x.value));
        let key = (x.value, order.clone());
        if let Some(&value) = self.moved.get(&key) {
            return Ok(Laid { value, layout });
        }
        // Moving axes of extent 1 moves no data.
        let value = match order.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
            true => self.reshape(x.value, order.iter().map(|&axis| shape[axis]).collect())?,
            false => self.transpose(x.value, order.clone())?,
        };
        self.moved.insert(key, value);
        self.moved.insert((value, positions(&order)), x.value);
        Ok(Laid { value, layout })
    }

    /// Brings operands that broadcast together into one layout: that of the largest that is computed at run time.
    pub fn align(&mut self, operands: &[Laid]) -> Result<(Vec<ValueId>, Layout)> {
        let weight = |x: &&Laid| {
            let elements: usize = self.shape(x.value).iter().product();
            (x.rank(), self.data(x.value).is_none(), elements, !x.layout.is_plain())
        };
        let layout = operands.iter().max_by_key(weight).map_or(Layout::plain(0), |x| x.layout);
        let mut values = Vec::new();
        for &x in operands {
            let added = layout.len() - x.rank();
            values.push(if x.rank() == 0 || (layout.is_plain() && x.layout.is_plain()) {
                x.value
            } else {
                let value = self.unsqueeze(x.value, &(0..added).collect::<Vec<_>>())?;
                let widened = (0..added).chain(x.layout.iter().map(|place| place + added)).collect();
                self.arrange(Laid { value, layout: widened }, layout)?.value
            });
        }
        Ok((values, layout))
    }
}
