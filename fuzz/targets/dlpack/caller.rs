//! A C caller that keeps the header's contract, and checks that the library does.

use std::cell::Cell;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use arbitrary::{Result, Unstructured};
use monokern_fuzz::rarely;

use crate::binding::{DLTensor, OK, OUT_OF_MEMORY, last_error};
use crate::claim::{Claim, ELEMENT_TYPES, ElementType};

/// An allocation with not a byte to spare, so that AddressSanitizer sees any overrun.
struct Memory {
    bytes: Box<[Cell<u8>]>,
    /// Whether each byte is in an element of an output.
    is_output: Vec<bool>,
}

/// The arguments of one call. Each method that adds one gives its address, which may be null.
pub struct Caller<'u, 'a> {
    u: &'u mut Unstructured<'a>,
    element: ElementType,
    memories: Vec<Memory>,
    /// The claims own the arrays that the tensors point at.
    tensors: Vec<(Claim, Rc<DLTensor>)>,
    must_refuse: bool,
}

impl<'u, 'a> Caller<'u, 'a> {
    pub fn new(u: &'u mut Unstructured<'a>) -> Result<Self> {
        let element = *u.choose(&ELEMENT_TYPES)?;
        Ok(Self { u, element, memories: Vec::new(), tensors: Vec::new(), must_refuse: false })
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<*const DLTensor> {
        self.tensor(self.element, shape, false)
    }

    pub fn output(&mut self, shape: &[usize]) -> Result<*const DLTensor> {
        self.tensor(self.element, shape, true)
    }

    /// A vector of the accumulation type.
    pub fn per_channel(&mut self, channels: usize, is_output: bool) -> Result<*const DLTensor> {
        self.tensor((2, self.element.1.max(32), 1), &[channels], is_output)
    }

    /// A tensor of any size with no memory, whose data must not be read.
    pub fn example(&mut self, shape: &[usize]) -> Result<*const DLTensor> {
        let claim = Claim::draw(self.u, self.element, shape)?;
        Ok(self.describe(claim, null()))
    }

    pub fn free_all(&mut self) {
        (self.memories, self.tensors, self.must_refuse) = Default::default();
    }

    /// Makes the call, and says whether it succeeded.
    pub fn check(&self, call: impl FnOnce() -> i32) -> bool {
        let before = Vec::from_iter(self.memories.iter().map(|memory| memory.bytes.clone()));
        let (status, message) = (call(), last_error());
        let claims = Vec::from_iter(self.tensors.iter().map(|(claim, _)| claim));
        assert!((OK..=OUT_OF_MEMORY).contains(&status), "{message}: {claims:?}");
        assert_eq!(status == OK, message.is_empty(), "{message}: {claims:?}");
        assert!(status != OK || !self.must_refuse, "it accepted {claims:?}");
        for (Memory { bytes, is_output }, before) in self.memories.iter().zip(before) {
            let is_kept = |i: usize| bytes[i] == before[i] || (status == OK && is_output[i]);
            assert!((0..bytes.len()).all(is_kept), "a stray write ({message}): {claims:?}");
        }
        status == OK
    }

    fn tensor(
        &mut self,
        element: ElementType,
        shape: &[usize],
        is_output: bool,
    ) -> Result<*const DLTensor> {
        if rarely(self.u, 16)? {
            return Ok(null());
        }
        let claim = Claim::draw(self.u, element, shape)?;
        let offsets = claim.offsets()?;
        self.must_refuse |= offsets.is_none();
        let first = self.place(&claim, &offsets.unwrap_or_default(), is_output)?;
        Ok(self.describe(claim, first))
    }

    /// Finds memory for the elements, sometimes an earlier tensor's, and gives the first's address.
    fn place(&mut self, claim: &Claim, offsets: &[isize], is_output: bool) -> Result<*const u8> {
        let size = claim.element_size();
        let below = offsets.iter().min().map_or(0, |lowest| lowest.unsigned_abs());
        let above = offsets.iter().max().map_or(0, |&highest| highest as usize + size);
        let needed = claim.skew + below + above;
        let roomy = self.memories.iter().position(|memory| memory.bytes.len() >= needed.max(1));
        let (index, shift) = match roomy {
            Some(index) if rarely(self.u, 8)? => {
                let spare = self.memories[index].bytes.len() - needed;
                (index, self.u.int_in_range(0..=spare / size)? * size)
            }
            _ => {
                let seed: usize = self.u.arbitrary::<u8>()?.into();
                let bytes = (0..needed.max(1)).map(|i| Cell::new((i * seed + 60) as u8)).collect();
                self.memories.push(Memory { bytes, is_output: vec![false; needed.max(1)] });
                (self.memories.len() - 1, 0)
            }
        };
        let (memory, first) = (&mut self.memories[index], shift + claim.skew + below);
        for &offset in offsets.iter().filter(|_| is_output) {
            memory.is_output[first.wrapping_add_signed(offset)..][..size].fill(true);
        }
        Ok(memory.bytes.as_ptr().wrapping_add(first).cast())
    }

    fn describe(&mut self, mut claim: Claim, first: *const u8) -> *const DLTensor {
        let [shape, strides] = [&mut claim.shape, &mut claim.strides].map(|values| {
            values.as_mut().map_or(null(), |values| {
                values.shrink_to_fit();
                values.as_ptr()
            })
        });
        let Claim { device, element: (code, bits, lanes), ndim, byte_offset, .. } = claim;
        let data = first.wrapping_sub(byte_offset as usize).cast_mut().cast();
        let data = if claim.has_data { data } else { null_mut() };
        let tensor =
            DLTensor { data, device, ndim, code, bits, lanes, shape, strides, byte_offset };
        let tensor = Rc::new(tensor);
        self.tensors.push((claim, Rc::clone(&tensor)));
        Rc::as_ptr(&tensor)
    }
}
