//! What instructions have done to the stack, in terms of the registers at the point where they started.

use crate::model::Register;

const MAX_STORES: usize = 32;

/// The value that a register had at the start, plus a constant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub base: Register,
    pub offset: i64,
}

impl Place {
    pub fn plus(self, distance: i64) -> Place {
        Place { offset: self.offset.wrapping_add(distance), ..self }
    }

    /// How far this lies above `other`, if that is known.
    pub fn above(self, other: Place) -> Option<i64> {
        (self.base == other.base).then(|| self.offset.wrapping_sub(other.offset))
    }
}

/// What is known of a register, or of a word on the stack.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    Is(Place),
    /// What memory held at the start.
    LoadedFrom(Place),
    Constant(i64),
    /// A field or an address in the code: what a stub jumps to, and a jump table does not.
    Pointer,
    Unknown,
}

/// What a register held at the start.
pub fn initial(register: Register) -> Value {
    Value::Is(Place { base: register, offset: 0 })
}

/// The state of a processor with this many general registers. Each architecture adds what its instructions do.
#[derive(Clone)]
pub struct Machine<const REGISTERS: usize> {
    registers: [Value; REGISTERS],
    /// What has been written to the stack since the start.
    stores: Vec<(Place, Value)>,
}

impl<const REGISTERS: usize> Machine<REGISTERS> {
    pub fn new() -> Self {
        Machine { registers: std::array::from_fn(|number| initial(Register(number as u8))), stores: Vec::new() }
    }

    pub fn value(&self, register: Register) -> Value {
        self.registers[usize::from(register.0)]
    }

    pub fn set(&mut self, register: Register, value: Value) {
        self.registers[usize::from(register.0)] = value;
    }

    pub fn place(&self, register: Register) -> Option<Place> {
        if let Value::Is(place) = self.value(register) { Some(place) } else { None }
    }

    pub fn add(&mut self, register: Register, distance: i64) {
        self.set(register, self.place(register).map_or(Value::Unknown, |place| Value::Is(place.plus(distance))));
    }

    pub fn load(&self, place: Place) -> Value {
        self.stores.iter().find(|store| store.0 == place).map_or(Value::LoadedFrom(place), |store| store.1)
    }

    /// `None` if there is too much to remember.
    pub fn store(&mut self, place: Option<Place>, value: Value) -> Option<()> {
        if let Some(place) = place {
            self.stores.retain(|store| store.0 != place);
            self.stores.push((place, value));
        }
        (self.stores.len() <= MAX_STORES).then_some(())
    }

    pub fn has_stored_at(&self, place: Place) -> bool {
        self.stores.iter().any(|store| store.0 == place)
    }

    /// Where the value that a register had at the start has been stored.
    pub fn saved_at(&self, register: Register) -> Option<Place> {
        self.stores.iter().find(|store| store.1 == initial(register)).map(|store| store.0)
    }
}
