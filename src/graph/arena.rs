//! Gives each buffer a stretch of one arena, from the first task that writes it to the last that reads it.

use std::ops::Range;

use super::op::Kind;
use super::placement::{Buffer, Memory, Slot, Task};
use super::trace::Node;
use crate::error::{Error, Result};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;

/// The stretches that are free, in order. The last has no end.
struct Gaps(Vec<Range<usize>>);

impl Gaps {
    /// The lowest stretch that is long enough, which is also the likeliest to be in the cache.
    fn find(&self, len: usize) -> Result<Range<usize>> {
        let gap =
            self.0.iter().find(|gap| gap.len() >= len).ok_or_else(|| Error::out_of_memory(len))?;
        Ok(gap.start..gap.start + len)
    }

    fn take(&mut self, stretch: &Range<usize>) {
        let index = self.0.partition_point(|gap| gap.end < stretch.end);
        let sides = [self.0[index].start..stretch.start, stretch.end..self.0[index].end];
        self.0.splice(index..=index, sides.into_iter().filter(|side| !side.is_empty()));
    }

    fn give_back(&mut self, mut stretch: Range<usize>) {
        let first = self.0.partition_point(|gap| gap.end < stretch.start);
        let end = self.0.partition_point(|gap| gap.start <= stretch.end);
        for gap in &self.0[first..end] {
            stretch = stretch.start.min(gap.start)..stretch.end.max(gap.end);
        }
        self.0.splice(first..end, [stretch]);
    }
}

/// Places the new buffers, and returns the arena's size. Those of `kept` outlast the tasks.
pub(super) fn allocate(
    nodes: &[Node],
    tasks: &[Task],
    kept: &[Slot],
    buffers: &mut [Buffer],
) -> Result<usize> {
    let mut last_use = vec![None; buffers.len()];
    for (index, task) in tasks.iter().enumerate() {
        task.slots().for_each(|slot| last_use[slot.buffer] = Some(index));
    }
    kept.iter().for_each(|slot| last_use[slot.buffer] = Some(usize::MAX));
    let stretch_of = |buffer: &Buffer| match buffer {
        Buffer::At(Memory::Arena(stretch)) if !stretch.is_empty() => Some(stretch.clone()),
        _ => None,
    };

    let (mut gaps, mut size) = (Gaps(vec![Range { start: 0, end: isize::MAX as usize }]), 0);
    for stretch in buffers.iter().filter_map(stretch_of) {
        gaps.take(&stretch);
        size = size.max(stretch.end);
    }
    for (index, task) in tasks.iter().enumerate() {
        for slot in [&task.output].into_iter().chain(&task.spare) {
            let Buffer::New(len) = buffers[slot.buffer] else { continue };
            let len = len.next_multiple_of(ALIGNMENT);
            let is_done = |input: &&Slot| last_use[input.buffer] == Some(index);
            let mut replaced = task.replaceable(&nodes[task.node].kind).filter(is_done);
            let replaced = replaced.find_map(|input| {
                Some((
                    input.buffer,
                    stretch_of(&buffers[input.buffer]).filter(|it| it.len() == len)?,
                ))
            });
            let stretch = match replaced {
                Some((input, stretch)) => {
                    last_use[input] = None;
                    stretch
                }
                None => gaps.find(len).inspect(|stretch| gaps.take(stretch))?,
            };
            size = size.max(stretch.end);
            buffers[slot.buffer] = Buffer::At(Memory::Arena(stretch));
        }
        for slot in task.slots() {
            if last_use[slot.buffer].take_if(|last| *last == index).is_some() {
                stretch_of(&buffers[slot.buffer])
                    .into_iter()
                    .for_each(|stretch| gaps.give_back(stretch));
            }
        }
    }
    Ok(size)
}

impl Task {
    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.inputs.iter().chain(&self.spare).chain([&self.output])
    }

    /// The inputs whose very elements its kernel may overwrite.
    fn replaceable(&self, kind: &Kind) -> impl Iterator<Item = &Slot> {
        let (first, others) = self.inputs.split_at(match kind {
            Kind::Map(_) => self.inputs.len(),
            // Later links would read what the first has written.
            Kind::Chain(links) => links[0].formula().inputs(),
            Kind::Norm(..) | Kind::Softmax(_) | Kind::LogSoftmax(_) | Kind::PRelu => 1,
            _ => 0,
        });
        first.iter().filter(move |input| {
            input.is(&Slot { buffer: input.buffer, ..self.output })
                && first.iter().all(|other| other.buffer != input.buffer || other.is(input))
                && others.iter().all(|other| other.buffer != input.buffer)
        })
    }
}
