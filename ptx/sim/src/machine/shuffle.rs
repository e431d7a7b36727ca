//! `shfl.sync`: each lane takes a value from another.

use super::program::{Shuffle, ShuffleMode};
use super::registers::{LANES, Mask, Poison, Registers, lanes};

impl Shuffle {
    /// Runs the shuffle, whose members are known to be active.
    pub(super) fn run(&self, registers: &mut Registers, active: Mask) {
        let mut values = [0; LANES];
        let mut poison = Poison::whole(
            registers.poison(self.distance).any() | registers.poison(self.bounds).any(),
        );
        for lane in lanes(active) {
            let [distance, bounds, members] =
                [self.distance, self.bounds, self.members].map(|slot| registers.row(slot)[lane]);
            let source = self.source_lane(lane as i32, distance as i32, bounds as i32);
            let takes_part = (members & active) >> source & 1 != 0;
            values[lane] = registers.row(self.value)[source];
            poison.add(lane, if takes_part { registers.poison(self.value).of(source) } else { 3 });
        }
        registers.write(self.result, active, &values, poison);
    }

    /// The lane that `lane` reads, which is itself if the one it names is out of range.
    fn source_lane(&self, lane: i32, distance: i32, bounds: i32) -> usize {
        let (distance, clamp, segment) = (distance & 31, bounds & 31, bounds >> 8 & 31);
        let limit = lane & segment | clamp & !segment;
        let named = match self.mode {
            ShuffleMode::Up => lane - distance,
            ShuffleMode::Down => lane + distance,
            ShuffleMode::Butterfly => lane ^ distance,
            ShuffleMode::Index => lane & segment | distance & !segment,
        };
        let in_range = match self.mode {
            ShuffleMode::Up => named >= limit,
            _ => named <= limit,
        };
        (if in_range { named } else { lane }) as usize
    }
}
