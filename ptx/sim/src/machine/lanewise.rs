//! Turns a function of scalars into an instruction that runs on all lanes at once.

use super::registers::{LANES, Mask, Poison, Registers, Slot, lanes};
use super::vector::compile;

/// An instruction that only reads and writes registers, given the lanes to run.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

/// The slot to name for an operand of type `()`.
pub const UNUSED: Slot = 0;

/// One instruction made of several steps.
pub fn sequence<const N: usize>(steps: [Compute; N]) -> Compute {
    Box::new(move |registers, active| steps.iter().for_each(|step| step(registers, active)))
}

/// A type that a lane of a register can hold.
pub trait Lane: Copy + 'static {
    const ROWS: Slot;
    fn decode(bits: u64) -> Self;
    fn encode(self) -> u64;
}

macro_rules! lane_types {
    ($($type:ty: $rows:literal, $decode:expr, $encode:expr;)*) => {$(
        impl Lane for $type {
            const ROWS: Slot = $rows;
            #[inline(always)]
            fn decode(bits: u64) -> Self {
                $decode(bits)
            }
            #[inline(always)]
            fn encode(self) -> u64 {
                $encode(self)
            }
        }
    )*};
}

lane_types! {
    (): 0, |_| (), |()| 0;
    bool: 1, |bits| bits as u32 != 0, |it| if it { u32::MAX.into() } else { 0 };
    u16: 1, |bits| bits as u16, u64::from;
    i16: 1, |bits| bits as i16, |it| u64::from(it as u16);
    u32: 1, |bits| bits as u32, u64::from;
    i32: 1, |bits| bits as i32, |it| u64::from(it as u32);
    u64: 2, |bits| bits, |it| it;
    i64: 2, |bits| bits as i64, |it| it as u64;
    f32: 1, |bits| f32::from_bits(bits as u32), |it: f32| it.to_bits().into();
    f64: 2, f64::from_bits, f64::to_bits;
}

/// The values of a register in every lane.
#[inline(always)]
pub fn reader<T: Lane>(registers: &Registers, slot: Slot) -> impl Fn(usize) -> T {
    let (low, high) = (registers.row(slot), registers.row(slot + T::ROWS / 2));
    #[inline(always)]
    move |lane| T::decode(u64::from(low[lane]) | u64::from(high[lane]) << 32)
}

/// The lanes where any part of a register is poison.
#[inline(always)]
pub fn spoiled<T: Lane>(registers: &Registers, slot: Slot) -> Mask {
    (0..T::ROWS).fold(0, |mask, row| mask | registers.poison(slot + row).any())
}

/// The two rows that hold `value` of each lane.
#[inline(always)]
pub fn rows_of<T: Lane>(value: impl Fn(usize) -> T) -> [[u32; LANES]; 2] {
    let (mut low, mut high) = ([0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let bits = value(lane).encode();
        (low[lane], high[lane]) = (bits as u32, (bits >> 32) as u32);
    }
    [low, high]
}

/// `d = f(a)`. Poison in an operand spoils the whole result, here and in the next two.
pub fn unary<A: Lane, D: Lane>(
    [d, a]: [Slot; 2],
    f: impl Fn(A) -> D + Send + Sync + 'static,
) -> Compute {
    ternary([d, a, UNUSED, UNUSED], move |a, (), ()| f(a))
}

/// `d = f(a, b)`.
pub fn binary<A: Lane, B: Lane, D: Lane>(
    [d, a, b]: [Slot; 3],
    f: impl Fn(A, B) -> D + Send + Sync + 'static,
) -> Compute {
    ternary([d, a, b, UNUSED], move |a, b, ()| f(a, b))
}

/// `d = f(a, b, c)`.
pub fn ternary<A: Lane, B: Lane, C: Lane, D: Lane>(
    slots: [Slot; 4],
    f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    build::<false, A, B, C, D>(slots, f)
}

/// `d = f(a, b, control)`, where `f` only selects, moves or masks the bits of `a` and `b`, so
/// that their poison goes just where their bits do.
pub fn routing<A: Lane, B: Lane, C: Lane, D: Lane>(
    slots: [Slot; 4],
    f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    build::<true, A, B, C, D>(slots, f)
}

/// [`routing`] with one operand.
pub fn moving<A: Lane, D: Lane>(
    [d, a]: [Slot; 2],
    f: impl Fn(A) -> D + Send + Sync + 'static,
) -> Compute {
    routing([d, a, UNUSED, UNUSED], move |a, (), ()| f(a))
}

fn build<const ROUTES: bool, A: Lane, B: Lane, C: Lane, D: Lane>(
    [d, a, b, c]: [Slot; 4],
    f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Compute {
    compile(
        #[inline(always)]
        move |registers, active| {
            let data = spoiled::<A>(registers, a) | spoiled::<B>(registers, b);
            let control = spoiled::<C>(registers, c);
            let mut poison = [Poison::whole(data | control); 2];
            if ROUTES && data & active != 0 {
                let on_bits = |[a, b, c]: [u64; 3]| f(A::decode(a), B::decode(b), C::decode(c));
                let operands = [(a, A::ROWS), (b, B::ROWS), (c, C::ROWS)];
                poison = trace(registers, data & active, control, operands, &|bits| {
                    on_bits(bits).encode()
                });
            }
            let [low, high] = {
                let (a, b, c) = (reader(registers, a), reader(registers, b), reader(registers, c));
                rows_of(
                    #[inline(always)]
                    |lane| f(a(lane), b(lane), c(lane)),
                )
            };
            registers.write(d, active, &low, poison[0]);
            if D::ROWS == 2 {
                registers.write(d + 1, active, &high, poison[1]);
            }
        },
    )
}

/// Finds where `f` sends poison, by running it with the poisoned bits all clear and then all set.
#[cold]
fn trace(
    registers: &Registers,
    suspects: Mask,
    control: Mask,
    operands: [(Slot, Slot); 3],
    f: &dyn Fn([u64; 3]) -> u64,
) -> [Poison; 2] {
    const HALVES: [u64; 4] = [0, 0xffff, 0xffff_0000, 0xffff_ffff];
    let mut poison = [Poison::whole(control); 2];
    for lane in lanes(suspects) {
        let (mut clear, mut set) = ([0; 3], [0; 3]);
        for (index, (slot, rows)) in operands.into_iter().enumerate() {
            for row in 0..rows {
                let value = u64::from(registers.row(slot + row)[lane]);
                let unknown = HALVES[usize::from(registers.poison(slot + row).of(lane))];
                clear[index] |= (value & !unknown) << (32 * row);
                set[index] |= (value | unknown) << (32 * row);
            }
        }
        let changed = f(clear) ^ f(set);
        for half in (0..4).filter(|half| (changed >> (16 * half)) as u16 != 0) {
            poison[half / 2].add(lane, 1 << (half % 2));
        }
    }
    poison
}
