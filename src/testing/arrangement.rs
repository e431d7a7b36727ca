//! The ways in which a test lays out a tensor.

use super::random::Random;
use crate::Layout;
use crate::device::Access;

/// A family of layouts. Each tensor draws its own member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arrangement {
    /// Dense, with the last axis innermost.
    RowMajor,
    /// Dense, with axis 1 innermost.
    ChannelsLast,
    /// Dense, with the axes nested in any order.
    Permuted,
    /// Sliced or stepped from a larger tensor.
    Gapped,
    /// With some strides negative.
    Reversed,
    /// With a stride of zero. A tensor that will be written is dense instead.
    Broadcast,
    /// Any of the others.
    Mixed,
}

impl Arrangement {
    pub(crate) const PURE: [Self; 6] = [
        Self::RowMajor,
        Self::ChannelsLast,
        Self::Permuted,
        Self::Gapped,
        Self::Reversed,
        Self::Broadcast,
    ];

    pub(crate) fn layout(self, shape: &[usize], access: Access, random: &mut Random) -> Layout {
        let family = if self == Self::Mixed { random.pick(&Self::PURE) } else { self };
        let rank = shape.len();
        // How many elements apart each axis's indices are, and how many lie unused after the last.
        let (mut steps, mut margins) = (vec![1isize; rank], vec![0; rank]);
        for _ in 0..rank.min(2) {
            let axis = random.below(rank);
            match family {
                Self::Gapped if random.coin() => steps[axis] = random.pick(&[2, 2, 3, -2]),
                Self::Gapped => margins[axis] = 1 + random.below(3),
                Self::Reversed => steps[axis] = -1,
                Self::Broadcast if access == Access::Read => steps[axis] = 0,
                _ => {}
            }
        }
        let (mut strides, mut extent) = (vec![0; rank], 1);
        for axis in family.nesting(rank, random).into_iter().rev() {
            strides[axis] = extent as isize * steps[axis];
            extent *= (shape[axis] * steps[axis].unsigned_abs() + margins[axis]).max(1);
        }
        Layout::strided(shape, &strides).expect("a test's tensors are small")
    }

    /// The axes from the outermost to the innermost.
    fn nesting(self, rank: usize, random: &mut Random) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        // Irregular layouts mostly start from the usual two, to tempt the fast paths.
        let base = match self {
            Self::RowMajor | Self::ChannelsLast | Self::Permuted => self,
            _ => random.pick(&[Self::RowMajor, Self::ChannelsLast]),
        };
        match base {
            Self::ChannelsLast if rank > 2 => order[1..].rotate_left(1),
            Self::Permuted => random.shuffle(&mut order),
            _ => {}
        }
        order
    }
}
