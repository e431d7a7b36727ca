//! Views of shared storages, and their borrows. The model of a view is a list of its elements.

use arbitrary::{Result, Unstructured};
use monokern::runtime::{Access, DynBackend, DynTensor, MultiBorrow, Value};
use monokern::{Cpu, DType, ErrorKind};
use monokern_fuzz::{mostly, permutation, several};

use crate::contents::{Contents, new_tensor};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Storage {
    whole: DynTensor,
    contents: Contents,
    held: Option<Access>,
}

#[derive(Clone)]
struct View {
    tensor: DynTensor,
    storage: usize,
    /// Where each element is in the storage's contents.
    places: Vec<usize>,
}

/// A list of views to borrow.
pub struct Request {
    views: Vec<View>,
    value: Value,
    access: Access,
}

/// How each storage was borrowed before a batch.
pub struct Before(Vec<Option<Access>>);

#[derive(Default)]
pub struct Views {
    storages: Vec<Storage>,
    views: Vec<View>,
}

impl Views {
    pub fn create(&mut self, u: &mut Unstructured) -> Result<()> {
        new_tensor(u).map(|tensor| self.adopt(tensor))
    }

    /// Takes a tensor whose storage nothing else has.
    pub fn adopt(&mut self, tensor: DynTensor) {
        assert!(self.storages.iter().all(|storage| !storage.whole.shares_storage(&tensor)));
        let contents = Contents::of(&tensor).unwrap();
        let (storage, places) = (self.storages.len(), (0..contents.values.len()).collect());
        self.storages.push(Storage { whole: tensor.clone(), contents, held: None });
        self.views.push(View { tensor, storage, places });
    }

    /// A view, and its contents unless they are borrowed for writing.
    pub fn any(&self, u: &mut Unstructured) -> Result<(DynTensor, Option<Contents>)> {
        let view = u.choose(&self.views)?;
        let is_readable = self.storages[view.storage].held != Some(Access::Mutable);
        Ok((view.tensor.clone(), is_readable.then(|| self.contents(view))))
    }

    pub fn rearrange(&mut self, u: &mut Unstructured) -> Result<()> {
        let View { tensor, storage, places } = u.choose(&self.views)?.clone();
        let (shape, axis) = (tensor.shape(), mostly(u, 0, 3)?);
        // For each axis of the result, the axis that it was and the indices that it keeps.
        let mut axes = Vec::from_iter(shape.iter().map(|&len| Vec::from_iter(0..len)).enumerate());
        let (result, is_valid) = match u.int_in_range(0..=2)? {
            0 => {
                let range = mostly(u, 0, 2)?..mostly(u, 1, 4)?;
                let kept = axes.get(axis).and_then(|(_, indices)| indices.get(range.clone()));
                let is_valid = kept.map(<[_]>::to_vec).map(|kept| axes[axis].1 = kept).is_some();
                (tensor.slice(axis, range), is_valid)
            }
            1 => {
                let step = (mostly(u, 1, 3)? as isize).wrapping_mul(*u.choose(&[1, -1])?);
                let is_valid = step != 0 && axis < shape.len();
                if is_valid {
                    let indices = &mut axes[axis].1;
                    if step < 0 {
                        indices.reverse();
                    }
                    *indices = indices.iter().copied().step_by(step.unsigned_abs()).collect();
                }
                (tensor.step_by(axis, step), is_valid)
            }
            _ => {
                let order = permutation(u, shape.len())?;
                axes = order.iter().map(|&axis| axes[axis].clone()).collect();
                (tensor.permute(&order), true)
            }
        };
        assert_eq!(result.is_ok(), is_valid, "{result:?} from {tensor:?}");
        if let Ok(result) = result {
            assert!(result.shape().iter().copied().eq(axes.iter().map(|(_, kept)| kept.len())));
            let kept = axes.iter().fold(vec![0], |starts, (axis, indices)| {
                let step: usize = shape[axis + 1..].iter().product();
                let along = |start: usize| indices.iter().map(move |i| start + i * step);
                starts.into_iter().flat_map(along).collect()
            });
            let places = kept.into_iter().map(|i| places[i]).collect();
            self.views.push(View { tensor: result, storage, places });
        }
        Ok(())
    }

    /// Calls `add.forward` on any three views.
    pub fn add(&mut self, u: &mut Unstructured) -> Result<()> {
        let mut request =
            |access| u.choose(&self.views).map(|view| list(vec![view.clone()], access));
        let batch = [request(Access::Shared)?, request(Access::Shared)?, request(Access::Mutable)?];
        let [a, b, y] = batch.each_ref().map(|request| &request.views[0]);
        let is_lent = self.is_free(&batch) && !overlaps(&batch, 2);
        let sum = self.contents(a).plus(&self.contents(b));
        let sum = sum.filter(|sum| is_lent && sum.plus(&self.contents(y)).is_some());
        let arguments = [a, b, y].map(|view| Value::from(&view.tensor));
        let outcome = DynBackend::of(&a.tensor).unwrap().call("add.forward", &arguments);
        assert_eq!(outcome.is_ok(), sum.is_some(), "{outcome:?} for {arguments:?}");
        if let Some(sum) = sum {
            self.store(y, sum.values);
        }
        Ok(())
    }

    pub fn batch(&self, u: &mut Unstructured) -> Result<Vec<Request>> {
        let count = u.int_in_range(1..=NAMES.len())?;
        several(u, count, |u| {
            let len = *u.choose(&[1, 2, 0])?;
            let views = several(u, len, |u| u.choose(&self.views).cloned())?;
            Ok(list(views, *u.choose(&[Access::Shared, Access::Mutable])?))
        })
    }

    /// Borrows the batch if it is free, and then reads or writes all of it.
    pub fn borrow<'a>(&mut self, batch: &'a [Request]) -> Option<(MultiBorrow<'a>, Before)> {
        let named = NAMES.into_iter().zip(batch);
        let borrow = MultiBorrow::new(named.map(|(name, it)| (name, &it.value, it.access)));
        assert_eq!(borrow.is_ok(), self.is_free(batch), "{borrow:?}");
        let conflicts = [ErrorKind::SharedBorrow, ErrorKind::MutableBorrow];
        let borrow = borrow.map_err(|error| assert!(conflicts.contains(&error.kind()))).ok()?;
        let before = Before(self.storages.iter().map(|storage| storage.held).collect());
        for (index, Request { views, access, .. }) in batch.iter().enumerate() {
            for view in views {
                let held = &mut self.storages[view.storage].held;
                *held = Some(*access).max(*held);
            }
            let is_f32 = views.iter().all(|view| view.tensor.dtype() == DType::F32);
            let read = borrow.read_list::<f32, Cpu>(NAMES[index]);
            let is_readable = *access == Access::Shared || views.is_empty();
            assert_eq!(read.is_ok(), is_f32 && is_readable);
            for (lent, view) in read.iter().flatten().zip(views) {
                let values = lent.cast::<f64>().unwrap().to_vec().unwrap();
                assert_eq!(Contents { values, ..self.contents(view) }, self.contents(view));
            }
            let written = borrow.write_list::<f32, Cpu>(NAMES[index]);
            let is_writable = *access == Access::Mutable && !overlaps(batch, index);
            assert_eq!(written.is_ok(), is_f32 && is_writable, "{borrow:?}");
            for (mut lent, view) in written.into_iter().flatten().zip(views) {
                assert!(borrow.write_list::<f32, Cpu>(NAMES[index]).is_err());
                let count = monokern::Tensor::from_fn(lent.shape(), |i| i as f32).unwrap();
                lent.copy_from(&count).unwrap();
                self.store(view, (0..view.places.len()).map(|i| i as f64));
            }
        }
        Some((borrow, before))
    }

    pub fn release(&mut self, before: Before) {
        self.storages.iter_mut().zip(before.0).for_each(|(storage, held)| storage.held = held);
    }

    pub fn check(&self) {
        for Storage { whole, contents, held } in &self.storages {
            let expected = Some(contents).filter(|_| *held != Some(Access::Mutable));
            assert_eq!(Contents::of(whole).ok().as_ref(), expected);
        }
    }

    fn is_free(&self, batch: &[Request]) -> bool {
        batch.iter().all(|Request { views, access, .. }| {
            let mut holds = views.iter().filter_map(|view| self.storages[view.storage].held);
            holds.all(|held| held.max(*access) == Access::Shared)
        })
    }

    fn contents(&self, view: &View) -> Contents {
        let whole = &self.storages[view.storage].contents;
        let values = view.places.iter().map(|&place| whole.values[place]).collect();
        Contents { dtype: whole.dtype, shape: view.tensor.shape().to_vec(), values }
    }

    fn store(&mut self, view: &View, values: impl IntoIterator<Item = f64>) {
        for (&place, value) in view.places.iter().zip(values) {
            self.storages[view.storage].contents.values[place] = value;
        }
    }
}

fn list(views: Vec<View>, access: Access) -> Request {
    let value = Value::List(views.iter().map(|view| view.tensor.clone()).collect());
    Request { views, value, access }
}

/// Whether a view of one request shares an element with any other view of the batch.
fn overlaps(batch: &[Request], index: usize) -> bool {
    batch[index].views.iter().any(|own| {
        let others = batch.iter().flat_map(|request| &request.views);
        others
            .filter(|&other| !std::ptr::eq(own, other) && other.storage == own.storage)
            .any(|other| other.places.iter().any(|place| own.places.contains(place)))
    })
}
