//! What a `DLTensor` says, and what memory that commits its caller to.

use arbitrary::{Error, Result, Unstructured};
use monokern_fuzz::{AFFORDABLE, MAX_LEN, extreme, rarely, scattered};

/// The type code, bits and lanes.
pub type ElementType = (u8, u8, u16);

pub const ELEMENT_TYPES: [ElementType; 4] = [(2, 32, 1), (2, 64, 1), (2, 16, 1), (4, 16, 1)];

#[derive(Clone, Debug)]
pub struct Claim {
    pub device: [i32; 2],
    pub element: ElementType,
    /// If it is 0 to 8, the arrays are that long.
    pub ndim: i32,
    pub shape: Option<Vec<i64>>,
    pub strides: Option<Vec<i64>>,
    pub byte_offset: u64,
    pub has_data: bool,
    /// How many bytes the first element is past an aligned address.
    pub skew: usize,
}

impl Claim {
    /// A tensor of this shape with its axes in any order, gapped or reversed, and sometimes spoiled.
    pub fn draw(u: &mut Unstructured, element: ElementType, shape: &[usize]) -> Result<Self> {
        let strides = u.arbitrary::<bool>()?.then(|| scattered(u, shape)).transpose()?;
        let mut claim = Self {
            device: [1, 0],
            element,
            ndim: shape.len() as i32,
            shape: Some(shape.iter().map(|&len| len as i64).collect()),
            strides: strides.map(|strides| strides.iter().map(|&step| step as i64).collect()),
            byte_offset: 0,
            has_data: true,
            skew: 0,
        };
        while rarely(u, 8)? {
            claim.spoil(u)?;
        }
        Ok(claim)
    }

    fn spoil(&mut self, u: &mut Unstructured) -> Result<()> {
        match u.int_in_range(0..=9)? {
            0 => self.device = u.arbitrary()?,
            1 => self.element = *u.choose(&ELEMENT_TYPES)?,
            2 => self.element = u.arbitrary()?,
            3 => {
                self.ndim = extreme(u)? as i32;
                for values in [&mut self.shape, &mut self.strides].into_iter().flatten() {
                    values.resize(self.ndim.clamp(0, 8) as usize, 1);
                }
            }
            4 => self.shape = None,
            5 => self.byte_offset = extreme(u)? as u64,
            6 => self.has_data = false,
            7 => self.skew = u.int_in_range(1..=7)?,
            which => {
                let values = if which == 8 { &mut self.shape } else { &mut self.strides };
                if let Some(values) = values.as_mut().filter(|values| !values.is_empty()) {
                    let axis = u.choose_index(values.len())?;
                    values[axis] = (extreme(u)? as i64).wrapping_mul(*u.choose(&[1, -1])?);
                }
            }
        }
        Ok(())
    }

    pub fn element_size(&self) -> usize {
        usize::from(self.element.1 / 8).max(1)
    }

    /// The offset of each element in bytes, or `None` if a call must refuse the tensor unread.
    /// A tensor that is valid but too large to provide is an error.
    pub fn offsets(&self) -> Result<Option<Vec<isize>>> {
        let shape = self.shape.as_deref().or((self.ndim == 0).then_some(&[]));
        let is_described = self.device[0] == 1
            && ELEMENT_TYPES.contains(&self.element)
            && (0..=8).contains(&self.ndim);
        let Some(shape) = shape.filter(|shape| is_described && shape.iter().all(|&len| len >= 0))
        else {
            return Ok(None);
        };
        if shape.contains(&0) {
            return Ok(Some(Vec::new()));
        }
        let count = shape.iter().fold(1u128, |count, &len| count.saturating_mul(len as u128));
        let is_addressed = self.has_data && self.byte_offset <= isize::MAX as u64;
        if count > MAX_LEN as u128
            || !is_addressed
            || !self.skew.is_multiple_of(self.element_size())
        {
            return Ok(None);
        }
        let row_major = (1..=shape.len()).map(|axis| shape[axis..].iter().product());
        let strides = self.strides.clone().unwrap_or(row_major.collect());
        let axes = || shape.iter().zip(&strides);
        let reach =
            |(&len, stride): (&i64, &i64)| (len as u128 - 1) * stride.unsigned_abs() as u128;
        let span = axes().map(reach).sum::<u128>() + 1;
        if span > MAX_LEN as u128 {
            return Ok(None);
        }
        if count.max(span).max(self.byte_offset.into()) > AFFORDABLE as u128 {
            return Err(Error::IncorrectFormat);
        }
        let size = self.element_size() as i64;
        Ok(Some(axes().fold(vec![0], |offsets, (&len, &stride)| {
            let along = |start: isize| (0..len).map(move |i| start + (i * stride * size) as isize);
            offsets.into_iter().flat_map(along).collect()
        })))
    }
}
