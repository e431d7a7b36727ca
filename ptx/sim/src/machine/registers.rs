//! A warp's registers, as rows of 32 lanes, and which of their values are poison.

pub const LANES: usize = 32;
/// A set of lanes.
pub type Mask = u32;
pub const ALL: Mask = Mask::MAX;
/// The index of a row. A 64-bit register has two, the low one first. A predicate is 0 or all ones.
pub type Slot = u32;
pub type Row = [u32; LANES];

/// The lanes of `mask`, in order.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes of a row whose values depend on something uninitialized.
///
/// The halves of a word are kept apart, since two 16-bit elements often travel in one register.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Poison {
    pub halves: [Mask; 2],
}

impl Poison {
    #[inline(always)]
    pub fn whole(lanes: Mask) -> Self {
        Self { halves: [lanes; 2] }
    }

    #[inline(always)]
    pub fn any(self) -> Mask {
        self.halves[0] | self.halves[1]
    }

    /// One bit for each half of `lane`.
    #[inline(always)]
    pub fn of(self, lane: usize) -> u8 {
        (self.halves[0] >> lane & 1 | (self.halves[1] >> lane & 1) << 1) as u8
    }

    /// Adds the halves of `lane` that the two low bits of `halves` name.
    #[inline(always)]
    pub fn add(&mut self, lane: usize, halves: u8) {
        self.halves[0] |= Mask::from(halves & 1) << lane;
        self.halves[1] |= Mask::from(halves >> 1 & 1) << lane;
    }
}

#[derive(Clone)]
#[repr(align(64))]
struct AlignedRow(Row);

#[derive(Default)]
pub struct Registers {
    rows: Vec<AlignedRow>,
    poison: Vec<Poison>,
}

impl Registers {
    /// Makes room for one row per entry of `poison`. Poison hides what the rows held before.
    pub fn reset(&mut self, poison: &[Poison]) {
        if self.rows.len() < poison.len() {
            self.rows.resize(poison.len(), AlignedRow([0; LANES]));
        }
        self.poison.clear();
        self.poison.extend_from_slice(poison);
    }

    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        &self.rows[slot as usize].0
    }

    #[inline(always)]
    pub fn poison(&self, slot: Slot) -> Poison {
        self.poison[slot as usize]
    }

    /// The lanes where a predicate holds.
    #[inline(always)]
    pub fn truth(&self, slot: Slot) -> Mask {
        let row = self.row(slot);
        (0..LANES).fold(0, |mask, lane| mask | row[lane] & 1 << lane)
    }

    #[inline(always)]
    pub fn write(&mut self, slot: Slot, active: Mask, values: &Row, poison: Poison) {
        let (row, old) = (&mut self.rows[slot as usize].0, &mut self.poison[slot as usize]);
        if active == ALL {
            (*row, *old) = (*values, poison);
            return;
        }
        for lane in 0..LANES {
            let keep = if active & 1 << lane == 0 { u32::MAX } else { 0 };
            row[lane] = row[lane] & keep | values[lane] & !keep;
        }
        for (old, new) in old.halves.iter_mut().zip(poison.halves) {
            *old = *old & !active | new & active;
        }
    }

    pub fn spoil(&mut self, slot: Slot, lanes: Mask) {
        self.write(slot, lanes, &[0; LANES], Poison::whole(ALL));
    }
}
