//! One layer, as the function that lowers it sees it.

use tenon_ir::{OperandForm, Result, SourceOperand, ValueId};

use super::fields::Block;
use super::malformed;
use super::model::{PHASES, Written};
use super::random::Fill;
use super::weights::Weights;
use crate::lower::Builder;
use crate::refusals::{blocked, unsupported};

/// A lowering reads its parameters before its bottoms, so that a bad one is reported even behind a refused layer.
pub(super) struct Layer<'a, 'w> {
    pub written: &'a Written,
    pub fields: Block<'a>,
    /// `None` where the layer that computes it could not be imported.
    pub bottoms: Vec<Option<ValueId>>,
    pub weights: &'a mut Weights<'w>,
    /// The blobs taken so far.
    pub blobs: Vec<SourceOperand>,
    /// The axis of the first top whose extent depends on the data, and that extent.
    pub count: Option<(usize, ValueId)>,
}

impl<'a> Layer<'a, '_> {
    /// A block of parameters, less those that only start the training or choose among Caffe's own kernels.
    pub fn params(&self, name: &str) -> Result<Block<'a>> {
        let params = self.fields.block(name)?;
        params.discard(&["engine", "filler", "weight_filler", "bias_filler", "scale_filler"]);
        Ok(params)
    }

    /// For a layer that works otherwise in training. Caffe obeys its own `phase`, and other runtimes do not.
    pub fn refuse_training(&self) -> Result<()> {
        match self.fields.choice("phase", 0, &PHASES)? {
            Some(false) => Err(unsupported("with `phase: TRAIN`, Caffe runs this layer as in training")
                .help("remove that line to run it as in deployment")),
            _ => Ok(()),
        }
    }

    pub fn bottom(&self) -> Result<ValueId> {
        self.bottoms().map(|[only]| only)
    }

    pub fn bottoms<const N: usize>(&self) -> Result<[ValueId; N]> {
        let miscount = || malformed(format!("the count of bottoms must be {N}, not {}", self.bottoms.len()));
        self.all_bottoms()?.try_into().map_err(|_| miscount())
    }

    /// At least one.
    pub fn all_bottoms(&self) -> Result<Vec<ValueId>> {
        if self.bottoms.is_empty() {
            return Err(malformed("the layer has no `bottom`"));
        }
        self.bottoms.iter().map(|bottom| bottom.ok_or_else(blocked)).collect()
    }

    /// Hands the layer to the program, with its stored blobs after its bottoms.
    pub fn custom(&mut self, net: &mut Builder) -> Result<Vec<ValueId>> {
        self.fields.discard_params();
        let mut inputs = self.all_bottoms()?;
        for (index, shape) in self.weights.shapes(&self.written.name).iter().enumerate() {
            inputs.push(self.blob(net, &format!("blob{index}"), shape, Fill::BIAS)?);
        }
        net.custom(&inputs)
    }

    /// The layer's next blob.
    pub fn blob(&mut self, net: &mut Builder, role: &str, shape: &[usize], fill: Fill) -> Result<ValueId> {
        let tensor = self.weights.blob(&self.written.name, self.blobs.len(), shape, fill)?;
        let (value, name) = (net.stored(&tensor), format!("{}/{role}", self.written.name));
        net.rename(value, &name);
        self.blobs.push(SourceOperand { name, form: OperandForm::Constant, ty: Some(tensor.ty().clone()) });
        Ok(value)
    }
}
