//! The pair of look-up tables that SDP and CDP each have. They find their place alike, and interpolate differently.

use super::float::{add, add17, multiply17, narrow17, round17, widen, widen17};
use super::integer::{saturate, shift_either_way, shift_right};

const FRACTION_BITS: u32 = 35;
const ONE: i64 = 1 << FRACTION_BITS;
/// CDP keeps only the fraction's top bits.
const CDP_FRACTION_BITS: u32 = 16;

#[derive(Clone, Debug)]
pub struct Lut {
    /// The tables that the registers call LE (65 entries) and LO (257).
    pub tables: [Table; 2],
    /// Which table decides when both underflow, when both overflow, and otherwise when both hit or both miss.
    pub on_underflow: usize,
    pub on_overflow: usize,
    pub on_tie: usize,
}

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
    pub shift: i8,
}

#[derive(Clone, Copy)]
enum Place {
    Below,
    Above,
    Between { index: usize, fraction: i64 },
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

impl Table {
    /// An `f64` holds every distance exactly: an integer of up to 39 bits, or an FP32 value.
    fn place(&self, distance: f64) -> Place {
        if distance <= 0.0 || distance.is_nan() {
            return Place::Below;
        }
        let (index, fraction) = match self.spacing {
            Spacing::Linear(shift) => {
                let position = (distance * power_of_two(-i32::from(shift))).min(self.entries.len() as f64);
                (position as i32, position - f64::from(position as i32))
            }
            Spacing::Exponential(offset) => {
                let exponent = (distance.to_bits() >> 52) as i32 - 1023;
                (exponent - i32::from(offset), distance * power_of_two(-exponent) - 1.0)
            }
        };
        match usize::try_from(index) {
            Err(_) => Place::Below,
            Ok(index) if index + 1 >= self.entries.len() => Place::Above,
            Ok(index) => Place::Between { index, fraction: (fraction * ONE as f64) as i64 },
        }
    }

    fn last(&self) -> i16 {
        self.entries[self.entries.len() - 1]
    }
}

fn bound(bits: i64) -> f32 {
    f32::from_bits(bits as u32)
}

impl Lut {
    fn choose(&self, distance: impl Fn(&Table) -> f64) -> (&Table, Place) {
        use Place::{Above, Below, Between};
        let places = self.tables.each_ref().map(|table| table.place(distance(table)));
        let chosen = match places {
            [Below, Below] => self.on_underflow,
            [Above, Above] => self.on_overflow,
            [Between { .. }, Below | Above] => 0,
            [Below | Above, Between { .. }] => 1,
            _ => self.on_tie,
        };
        (&self.tables[chosen], places[chosen])
    }

    pub fn sdp_integer(&self, x: i32) -> i32 {
        let x = i64::from(x);
        let extend = |entry: i16, distance: i64, slope: Slope| {
            let rise = saturate(shift_either_way(distance * i64::from(slope.scale), slope.shift), 32);
            rise.saturating_add(entry.into())
        };
        match self.choose(|table| (x - table.start) as f64) {
            (table, Place::Below) => {
                let first = match table.spacing {
                    Spacing::Exponential(offset @ 1..) => 1 << (offset % 32),
                    _ => 0,
                };
                extend(table.entries[0], x - table.start - first, table.below)
            }
            (table, Place::Above) => extend(table.last(), x - table.end, table.above),
            (table, Place::Between { index, fraction }) => {
                let [low, high] = [index, index + 1].map(|index| i64::from(table.entries[index]));
                shift_right(low * (ONE - fraction) + high * fraction, FRACTION_BITS) as i32
            }
        }
    }

    pub fn cdp_integer(&self, x: i64) -> i32 {
        let extend = |entry: i16, distance: i64, slope: Slope| {
            shift_either_way(distance.saturating_mul(slope.scale.into()), slope.shift).saturating_add(entry.into())
        };
        let result = match self.choose(|table| (x - table.start) as f64) {
            (table, Place::Below) => {
                let first = match table.spacing {
                    Spacing::Exponential(offset @ 0..) => 1 << offset.min(62),
                    _ => 0,
                };
                extend(table.entries[0], x - table.start - first, table.below)
            }
            (table, Place::Above) => extend(table.last(), x - table.end, table.above),
            (table, Place::Between { index, fraction }) => {
                let [low, high] = [index, index + 1].map(|index| i64::from(table.entries[index]));
                low + shift_right((high - low) * (fraction >> (FRACTION_BITS - CDP_FRACTION_BITS)), CDP_FRACTION_BITS)
            }
        };
        saturate(result, 16)
    }

    pub fn sdp_float(&self, x: f32) -> f32 {
        self.float(
            x,
            |rise, entry| add17(entry, rise),
            |low, high, fraction| {
                let share = |fraction: i64, entry| multiply17(round17(fraction as f64 / ONE as f64), widen17(entry));
                add17(share(ONE - fraction, low), share(fraction, high))
            },
        )
    }

    pub fn cdp_float(&self, x: f32) -> f32 {
        self.float(x, add17, |low, high, fraction| {
            let fraction = (fraction >> (FRACTION_BITS - CDP_FRACTION_BITS)) as f64 / f64::from(1 << CDP_FRACTION_BITS);
            add17(multiply17(narrow17(add(widen(high), -widen(low))), round17(fraction)), widen17(low))
        })
    }

    /// The two engines add the rise and the end entry in opposite orders, which shows in zeros and NaNs.
    fn float(&self, x: f32, join: impl Fn(f32, f32) -> f32, interpolate: impl Fn(u16, u16, i64) -> f32) -> f32 {
        let extend = |entry: i16, from: f32, slope: Slope| {
            join(multiply17(narrow17(add(x, -from)), widen17(slope.scale as u16)), widen17(entry as u16))
        };
        match self.choose(|table| add(x, -bound(table.start)).into()) {
            (table, Place::Below) => {
                let first = match table.spacing {
                    Spacing::Exponential(offset @ -126..) => power_of_two(offset.into()) as f32,
                    _ => 0.0,
                };
                extend(table.entries[0], add(bound(table.start), first), table.below)
            }
            (table, Place::Above) => extend(table.last(), bound(table.end), table.above),
            (table, Place::Between { index, fraction }) => {
                interpolate(table.entries[index] as u16, table.entries[index + 1] as u16, fraction)
            }
        }
    }
}
