//! A register file, laid out by a table of its fields. It has one group of registers, as each trace runs one job.

use std::collections::HashMap;

use super::hex;
use crate::units::integer::sign_extend;

struct Field {
    register: String,
    lowest: u32,
    bits: u32,
}

pub struct Registers {
    /// By `UNIT.FIELD`.
    fields: HashMap<String, Field>,
    /// `UNIT.REGISTER`, by address.
    names: HashMap<u64, String>,
    values: HashMap<String, u64>,
    /// The LE and LO entries, by unit.
    tables: HashMap<String, [Vec<i16>; 2]>,
}

impl Registers {
    pub fn new(map: &str) -> Self {
        let (mut fields, mut names, mut values) = (HashMap::new(), HashMap::new(), HashMap::new());
        for line in map.lines().skip(1) {
            let [at, unit, register, field, lowest, bits, reset, ..] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("short line `{line}`")
            };
            let (register, lowest) = (format!("{unit}.{register}"), lowest.parse().unwrap());
            *values.entry(register.clone()).or_default() |= hex(reset) << lowest;
            names.insert(hex(at), register.clone());
            fields.insert(format!("{unit}.{field}"), Field { register, lowest, bits: bits.parse().unwrap() });
        }
        Self { fields, names, values, tables: HashMap::new() }
    }

    pub fn write_at(&mut self, address: u64, value: u64) {
        self.write(&self.names[&address].clone(), value);
    }

    pub fn write(&mut self, register: &str, value: u64) {
        self.values.insert(register.to_owned(), value);
        if let Some(unit) = register.strip_suffix(".S_LUT_ACCESS_DATA") {
            let [table, entry] = ["LUT_TABLE_ID", "LUT_ADDR"].map(|field| self.get(unit, field));
            let tables = self.tables.entry(unit.to_owned()).or_insert_with(blank_tables);
            tables[table][entry] = value as i16;
            // The entry's number, in the lowest bits, steps on by itself.
            *self.values.get_mut(&format!("{unit}.S_LUT_ACCESS_CFG")).unwrap() += 1;
        }
    }

    fn field(&self, unit: &str, field: &str) -> &Field {
        self.fields.get(&format!("{unit}.{field}")).unwrap_or_else(|| panic!("{unit} has no field {field}"))
    }

    pub fn get(&self, unit: &str, field: &str) -> usize {
        let Field { register, lowest, bits } = self.field(unit, field);
        (self.values[register] >> lowest & ((1 << bits) - 1)) as usize
    }

    pub fn signed(&self, unit: &str, field: &str) -> i64 {
        sign_extend(self.get(unit, field) as i64, self.field(unit, field).bits)
    }

    /// For addresses and strides, whose fields on nv_full leave out the bits within an atom.
    pub fn bytes(&self, unit: &str, field: &str) -> usize {
        self.get(unit, field) << self.field(unit, field).lowest
    }

    pub fn tables(&self, unit: &str) -> [Vec<i16>; 2] {
        self.tables.get(unit).cloned().unwrap_or_else(blank_tables)
    }

    pub fn finish(&mut self) {
        self.values.iter_mut().filter(|(name, _)| name.ends_with(".D_OP_ENABLE")).for_each(|(_, value)| *value = 0);
    }
}

fn blank_tables() -> [Vec<i16>; 2] {
    [vec![0; 65], vec![0; 257]]
}
