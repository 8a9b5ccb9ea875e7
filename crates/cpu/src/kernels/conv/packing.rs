//! Puts a layer's weights in the order in which [`Direct`] reads them.

use std::borrow::Cow;

use bytemuck::Pod;
use tenon_runtime::{Convolution, Phase};

use super::Direct;
use crate::simd::Simd;
use crate::simd::dot::Dot;

/// A row of whole vectors for each group's bias, and then one for its multipliers, if there are any.
pub(in crate::kernels) fn pack_bias_and_multipliers<S: Simd>(conv: &Convolution, packed: &mut [f32]) {
    let bias = conv.stored_bias();
    let groups = bias.chunks(conv.width).chain(conv.multipliers.iter().flat_map(|all| all.chunks(conv.width)));
    let rows = packed.chunks_mut(conv.width.next_multiple_of(S::LANES));
    rows.zip(groups).for_each(|(row, group)| row[..conv.width].copy_from_slice(group));
}

impl<S: Simd, D: Dot<Simd = S>> Direct<D> {
    /// Packs a layer of real numbers, whose weights `convert` gives the type that is multiplied.
    pub fn pack_floats<T: Pod>(&self, packed: &mut [f32], convert: impl Fn(Cow<'_, [f32]>) -> Cow<'_, [T]>) {
        let conv = &self.conv;
        self.pack_phases(packed, conv, &convert(conv.stored_weights()), |_| conv.stored_bias().to_vec());
    }

    /// Packs each phase's starting row, and then `weights` in rows of elements. They lie as `conv` says, several of
    /// whose taps may make one of this kernel's.
    pub(super) fn pack_phases<T: Pod>(
        &self,
        packed: &mut [f32],
        conv: &Convolution,
        weights: &[T],
        starts: impl Fn(&Phase) -> Vec<f32>,
    ) {
        let (per_row, joined) = (D::CHANNELS_PER_ROW, self.conv.depth / conv.depth);
        for (phase, axes) in self.phases.iter().zip(&conv.phases) {
            let starts = starts(axes);
            for panel in &self.panels {
                let (channels, pitch) = (panel.channels.len(), panel.vectors * S::LANES);
                let (first, rest) = packed[self.weight_start(phase, panel)..][..phase.rows * pitch].split_at_mut(pitch);
                first[..channels]
                    .copy_from_slice(&starts[panel.group * conv.width + panel.channels.start..][..channels]);
                for tap in 0..axes[0].taps * axes[1].taps {
                    let rows: &mut [T] = bytemuck::cast_slice_mut(&mut rest[tap / joined * self.depth * pitch..]);
                    let start = conv.weight_start(panel.group, axes, tap) + panel.channels.start * conv.width_stride;
                    for (input, place) in (tap % joined * conv.depth..).take(conv.depth).enumerate() {
                        let slots =
                            rows[place / per_row * pitch * per_row + place % per_row..].iter_mut().step_by(per_row);
                        let source = weights[start + input * conv.depth_stride..].iter().step_by(conv.width_stride);
                        slots.zip(source).take(channels).for_each(|(slot, weight)| *slot = *weight);
                    }
                }
            }
        }
    }
}
