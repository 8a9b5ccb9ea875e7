//! The pair of look-up tables that SDP and CDP each have. They find their place alike, and interpolate differently.
//!
//! Every case is computed and one is then picked, with no branch, so that loops over these functions vectorise.

use super::float::{add, add17, multiply17, narrow17, round17, widen, widen17};
use super::integer::{saturate, shift_right};

const FRACTION_BITS: u32 = 35;
/// CDP keeps only the fraction's top bits.
const CDP_FRACTION_BITS: u32 = 16;
/// Where each table's entries start among the slots.
const FIRST_SLOTS: [usize; 2] = [0, 128];
const SLOTS: usize = 512;
/// A whole number below this, once added to it, is the low bits of the sum. Unlike `as`, that vectorises.
const MAGIC: f64 = (1u64 << 52) as f64;

/// One table as the registers give it: LE has 65 entries, and LO 257.
#[derive(Clone, Debug)]
pub struct Table {
    /// FP16 bits in FP16 mode.
    pub entries: Vec<i16>,
    pub spacing: Spacing,
    /// FP32 bits in FP16 mode.
    pub start: i64,
    pub end: i64,
    pub below: Slope,
    pub above: Slope,
}

#[derive(Clone, Copy, Debug)]
pub enum Spacing {
    /// Entries are this power of two apart.
    Linear(i8),
    /// The first entry is this power of two from the start, and each next one twice as far.
    Exponential(i8),
}

#[derive(Clone, Copy, Debug)]
pub struct Slope {
    /// FP16 bits in FP16 mode, which has no shift.
    pub scale: i16,
    /// To the right, from -16 to 15.
    pub shift: i8,
}

/// Whether LO decides, rather than LE, when both underflow, when both overflow, and otherwise when both hit or both miss.
#[derive(Clone, Copy, Debug)]
pub struct Priorities {
    pub underflow: bool,
    pub overflow: bool,
    pub tie: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Sdp,
    Cdp,
}

#[derive(Debug)]
pub struct Lut {
    /// An entry in the low half, and the next in the high half.
    slots: [u32; SLOTS],
    axes: [Axis; 2],
    /// By table, then below and above.
    rays: [[Ray; 2]; 2],
    priorities: Priorities,
}

/// How a distance from a table's start becomes a position in it.
#[derive(Clone, Copy, Debug)]
struct Axis {
    start: i64,
    is_exponential: bool,
    /// Two to the power of minus the shift, or of minus the offset.
    scale: f64,
    first_slot: f64,
    intervals: f64,
}

/// How a table goes on beyond one end.
#[derive(Clone, Copy, Debug)]
struct Ray {
    from: i64,
    float_from: f32,
    scale: i32,
    shift: i32,
}

#[derive(Clone, Copy)]
struct Place {
    below: bool,
    above: bool,
    /// Of the entry at or before it, or of the nearer end.
    slot: f64,
    fraction: f64,
}

/// What a look-up found: an entry, and either the way to the next or the ray that starts there.
struct Found {
    entries: [i16; 2],
    fraction: f64,
    is_outside: bool,
    ray: Ray,
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

#[inline(always)]
fn whole(value: f64) -> i64 {
    ((value + MAGIC).to_bits() ^ MAGIC.to_bits()) as i64
}

#[inline(always)]
fn from_bits(bits: i64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline(always)]
fn pick<T>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

impl Axis {
    /// An `f64` holds every distance exactly: an integer of up to 39 bits, or an FP32 value.
    #[inline(always)]
    fn place(&self, distance: f64) -> Place {
        let scaled = distance * self.scale;
        let exponent = f64::from_bits(scaled.to_bits() >> 52 | MAGIC.to_bits()) - (MAGIC + 1023.0);
        let significand = f64::from_bits(scaled.to_bits() << 12 >> 12 | 1f64.to_bits());
        let index = pick(self.is_exponential, exponent, scaled.floor());
        let fraction = pick(self.is_exponential, significand - 1.0, scaled - index);
        let below = (distance <= 0.0) | distance.is_nan() | (index < 0.0);
        let above = !below & (index >= self.intervals);
        let slot = self.first_slot + pick(below, 0.0, pick(above, self.intervals, index));
        Place { below, above, slot, fraction }
    }
}

impl Ray {
    #[inline(always)]
    fn pick(condition: bool, yes: Self, no: Self) -> Self {
        Self {
            from: pick(condition, yes.from, no.from),
            float_from: pick(condition, yes.float_from, no.float_from),
            scale: pick(condition, yes.scale, no.scale),
            shift: pick(condition, yes.shift, no.shift),
        }
    }

    /// The limits keep this within an `i64`, and lie beyond those that follow.
    #[inline(always)]
    fn rise(&self, x: i64) -> i64 {
        let limit = |value: i64| value.clamp(-1 << 46, 1 << 46);
        let product = limit(x.wrapping_sub(self.from)).wrapping_mul(self.scale.into());
        limit(shift_right(product, self.shift.max(0) as u32)).wrapping_shl(self.shift.wrapping_neg().max(0) as u32)
    }

    #[inline(always)]
    fn float_rise(&self, x: f32) -> f32 {
        multiply17(narrow17(add(x, -self.float_from)), widen17(self.scale as u16))
    }
}

impl Found {
    /// Cut to `bits`, as a whole number.
    #[inline(always)]
    fn steps(&self, bits: u32) -> f64 {
        (self.fraction * power_of_two(bits as i32)).floor()
    }
}

impl Lut {
    pub fn new(tables: &[Table; 2], priorities: Priorities, owner: Owner) -> Self {
        let mut slots = [0; SLOTS];
        for (table, first) in tables.iter().zip(FIRST_SLOTS) {
            let entry = |index| table.entries.get(index).map_or(0, |&entry: &i16| u32::from(entry as u16));
            (0..table.entries.len()).for_each(|index| slots[first + index] = entry(index) | entry(index + 1) << 16);
        }
        let axes = [0, 1].map(|index| {
            let table = &tables[index];
            let (Spacing::Linear(shift) | Spacing::Exponential(shift)) = table.spacing;
            Axis {
                start: table.start,
                is_exponential: matches!(table.spacing, Spacing::Exponential(_)),
                scale: power_of_two(-i32::from(shift)),
                first_slot: FIRST_SLOTS[index] as f64,
                intervals: (table.entries.len() - 1) as f64,
            }
        });
        let rays = tables.each_ref().map(|table| {
            // An exponential table's first entry lies a little after its start.
            let gap = match (table.spacing, owner) {
                (Spacing::Exponential(offset @ 1..), Owner::Sdp) => 1 << (offset % 32),
                (Spacing::Exponential(offset @ 0..), Owner::Cdp) => 1 << offset.min(61),
                _ => 0,
            };
            let float_gap = match table.spacing {
                Spacing::Exponential(offset @ -126..) => power_of_two(offset.into()) as f32,
                _ => 0.0,
            };
            let ray = |from, float_from, Slope { scale, shift }| Ray {
                from,
                float_from,
                scale: scale.into(),
                shift: shift.into(),
            };
            [
                ray(table.start.wrapping_add(gap), add(from_bits(table.start), float_gap), table.below),
                ray(table.end, from_bits(table.end), table.above),
            ]
        });
        Self { slots, axes, rays, priorities }
    }

    #[inline(always)]
    fn find(&self, distances: [f64; 2]) -> Found {
        let (le, lo) = (self.axes[0].place(distances[0]), self.axes[1].place(distances[1]));
        let (le_misses, lo_misses) = (le.below | le.above, lo.below | lo.above);
        let in_lo = pick(le_misses == lo_misses, self.priorities.tie, le_misses);
        let in_lo = pick(le.below & lo.below, self.priorities.underflow, in_lo);
        let in_lo = pick(le.above & lo.above, self.priorities.overflow, in_lo);
        let [[le_below, le_above], [lo_below, lo_above]] = self.rays;
        let pair = self.slots[whole(pick(in_lo, lo.slot, le.slot)) as usize % SLOTS];
        Found {
            entries: [pair as i16, (pair >> 16) as i16],
            fraction: pick(in_lo, lo.fraction, le.fraction),
            is_outside: pick(in_lo, lo_misses, le_misses),
            ray: Ray::pick(in_lo, Ray::pick(lo.above, lo_above, lo_below), Ray::pick(le.above, le_above, le_below)),
        }
    }

    #[inline(always)]
    fn find_integer(&self, x: f64) -> Found {
        self.find([x - self.axes[0].start as f64, x - self.axes[1].start as f64])
    }

    #[inline(always)]
    fn find_float(&self, x: f32) -> Found {
        self.find([add(x, -from_bits(self.axes[0].start)).into(), add(x, -from_bits(self.axes[1].start)).into()])
    }

    #[inline(always)]
    pub fn sdp_integer(&self, x: i32) -> i32 {
        let found = self.find_integer(x.into());
        let [low, high] = found.entries;
        let rise = whole(found.steps(FRACTION_BITS)).wrapping_mul(i64::from(high) - i64::from(low));
        let inside = shift_right((i64::from(low) << FRACTION_BITS).wrapping_add(rise), FRACTION_BITS) as i32;
        pick(found.is_outside, saturate(found.ray.rise(x.into()), 32).saturating_add(low.into()), inside)
    }

    /// `x` is a whole number.
    #[inline(always)]
    pub fn cdp_integer(&self, x: f64) -> i32 {
        let found = self.find_integer(x);
        let [low, high] = found.entries;
        let rise = whole(found.steps(CDP_FRACTION_BITS)).wrapping_mul(i64::from(high) - i64::from(low));
        let x = whole(x + MAGIC / 2.0).wrapping_sub(1 << 51);
        let rise = pick(found.is_outside, found.ray.rise(x), shift_right(rise, CDP_FRACTION_BITS));
        saturate(rise.wrapping_add(low.into()), 16)
    }

    #[inline(always)]
    pub fn sdp_float(&self, x: f32) -> f32 {
        let found = self.find_float(x);
        let (low, high) = (widen17(found.entries[0] as u16), widen17(found.entries[1] as u16));
        let fraction = found.steps(FRACTION_BITS) * power_of_two(-(FRACTION_BITS as i32));
        let first = pick(found.is_outside, low, multiply17(round17(1.0 - fraction), low));
        add17(first, pick(found.is_outside, found.ray.float_rise(x), multiply17(round17(fraction), high)))
    }

    #[inline(always)]
    pub fn cdp_float(&self, x: f32) -> f32 {
        let found = self.find_float(x);
        let (low, high) = (found.entries[0] as u16, found.entries[1] as u16);
        let fraction = found.steps(CDP_FRACTION_BITS) * power_of_two(-(CDP_FRACTION_BITS as i32));
        let rise = multiply17(narrow17(add(widen(high), -widen(low))), round17(fraction));
        add17(pick(found.is_outside, found.ray.float_rise(x), rise), widen17(low))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// LE doubles from 4 and counts its entries in hundreds; LO covers 0 to 1024 in fours, and falls.
    fn lut(owner: Owner) -> Lut {
        let table = |entries, spacing, end, below, above| Table { entries, spacing, start: 0, end, below, above };
        let slope = |scale, shift| Slope { scale, shift };
        let le = table((0..65).map(|at| 100 * at).collect(), Spacing::Exponential(2), 0, slope(3, -2), slope(0, 0));
        let lo = table((0..257).map(|at| -2 * at).collect(), Spacing::Linear(2), 1024, slope(0, 0), slope(0, 0));
        Lut::new(&[le, lo], Priorities { underflow: false, overflow: false, tie: true }, owner)
    }

    #[test]
    fn the_table_that_hits_decides_and_slopes_saturate() {
        let inputs = [-1, 0, 1, 5, 1023, 1024, 1536];
        assert_eq!(inputs.map(|x| lut(Owner::Sdp).sdp_integer(x)), [-60, -48, -1, -3, -512, 800, 850]);
        assert_eq!(inputs.map(|x| lut(Owner::Cdp).cdp_integer(x.into())), [-60, -48, -1, -3, -512, 800, 850]);
        assert_eq!(lut(Owner::Sdp).sdp_integer(i32::MIN), i32::MIN);
        assert_eq!(lut(Owner::Cdp).cdp_integer(-1e9), i16::MIN.into());
    }
}
