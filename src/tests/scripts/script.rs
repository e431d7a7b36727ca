//! Runs a script's checks in one element type on one device.
#![expect(unsafe_code, reason = "lends guarded tensors to the runtime")]

use std::any::Any;
use std::fmt::Debug;

use crate::element::with_element;
use crate::runtime::{DynBackend, DynDevice, DynTensor, Kind, Role, Signature, Value};
use crate::tensor::TensorDesc;
use crate::testing::array::Array;
use crate::testing::guarded::Guarded;
use crate::testing::random::Random;
use crate::testing::setup::Source;
use crate::testing::tolerance::{Sums, Tolerance};
use crate::tests::judge::{Calls, Judge};
use crate::{Backend, DType, Element, Result, Tensor};

/// A case that has a script.
pub trait Scripted: Debug {
    fn script(&self, script: &mut Script);
}

impl<S: Scripted> Calls for S {
    fn calls<T: Element, D: Backend>(&self, source: &mut Source<D>, judge: &mut Judge) {
        Script::run::<T, D>(source, judge, &|script| self.script(script));
    }
}

/// A tensor of any type, on any device.
trait Held: Sync {
    fn read(&self) -> Array;
    fn copy(&self) -> Box<dyn Held>;
    /// It must not outlive this, and may be written only if this is not shared.
    fn lend(&self) -> DynTensor;
}

impl<T: Element, D: Backend> Held for Guarded<T, D> {
    fn read(&self) -> Array {
        Guarded::read(self)
    }

    fn copy(&self) -> Box<dyn Held> {
        Box::new(self.clone())
    }

    fn lend(&self) -> DynTensor {
        let view = self.view();
        // SAFETY: the elements are the view's, and the caller keeps to the method's contract.
        unsafe {
            DynTensor::foreign(
                view.device(),
                TensorDesc::at(view.raw().address(), T::DTYPE, *view.layout()),
            )
        }
        .unwrap()
    }
}

/// Indices or flags.
struct Whole<D>(DynTensor, D);

impl<D: Backend> Whole<D> {
    fn new(numbers: &crate::TensorRef<f64, D>, dtype: DType) -> Self {
        let tensor = if dtype == DType::Bool {
            numbers.cast::<bool>().unwrap().into()
        } else {
            numbers.cast::<i64>().unwrap().into()
        };
        Self(tensor, numbers.device().clone())
    }

    fn numbers(&self) -> Tensor<f64> {
        let numbers = if self.0.dtype() == DType::Bool {
            self.0.to_host::<bool>().unwrap().cast()
        } else {
            self.0.to_host::<i64>().unwrap().cast()
        };
        numbers.unwrap()
    }
}

impl<D: Backend> Held for Whole<D> {
    fn read(&self) -> Array {
        Array::of(&self.numbers())
    }

    fn copy(&self) -> Box<dyn Held> {
        Box::new(Self::new(&self.numbers().to_device(&self.1).unwrap(), self.0.dtype()))
    }

    fn lend(&self) -> DynTensor {
        self.0.clone()
    }
}

/// Makes tensors on some device.
trait Maker {
    fn random(&mut self) -> &mut Random;
    fn draw(&mut self, dtype: DType, shape: &[usize], map: &dyn Fn(f64) -> f64) -> Box<dyn Held>;
    fn hold(&mut self, dtype: DType, values: &Array) -> Box<dyn Held>;
}

impl<D: Backend> Maker for Source<D> {
    fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    fn draw(&mut self, dtype: DType, shape: &[usize], map: &dyn Fn(f64) -> f64) -> Box<dyn Held> {
        with_element!(dtype, |T| Box::new(self.mapped_input::<T>(shape, |it| it.map(map))))
    }

    fn hold(&mut self, dtype: DType, values: &Array) -> Box<dyn Held> {
        if dtype.is_float() {
            return with_element!(dtype, |T| Box::new(self.holding::<T>(values)));
        }
        Box::new(Whole::new(&self.holding::<f64>(values).view(), dtype))
    }
}

/// The arguments so far, by the names of their parameters. Each pass takes those that it has a name for.
pub struct Script<'a, 'b> {
    pub dtype: DType,
    device: DynDevice,
    maker: &'a mut dyn Maker,
    judge: &'a mut Judge<'b>,
    tensors: Vec<(&'static str, Box<dyn Held>)>,
    objects: Vec<(&'static str, Value)>,
}

impl Script<'_, '_> {
    pub fn run<T: Element, D: Backend>(
        source: &mut Source<D>,
        judge: &mut Judge,
        script: &dyn Fn(&mut Script),
    ) {
        let device = DynDevice::of(&source.device);
        script(&mut Script {
            dtype: T::DTYPE,
            device,
            maker: source,
            judge,
            tensors: Vec::new(),
            objects: Vec::new(),
        });
    }

    pub fn random(&mut self) -> &mut Random {
        self.maker.random()
    }

    /// The nearest value of the element type.
    pub fn round(&self, value: f64) -> f64 {
        with_element!(self.dtype, |T| T::narrow(value).widen())
    }

    pub fn object(&mut self, name: &'static str, object: impl Any + Send + Sync) {
        self.objects.push((name, Value::object(object)));
    }

    /// Draws a tensor of the element type. Like the next three, it returns the values that it holds.
    pub fn input(&mut self, name: &'static str, shape: &[usize]) -> Array {
        self.mapped(name, shape, |it| it)
    }

    /// Draws a function of such a tensor.
    pub fn mapped(
        &mut self,
        name: &'static str,
        shape: &[usize],
        map: impl Fn(f64) -> f64,
    ) -> Array {
        let tensor = self.maker.draw(self.dtype, shape, &map);
        self.keep(name, tensor)
    }

    /// Draws a tensor of the accumulator type.
    pub fn parameter(&mut self, name: &'static str, shape: &[usize]) -> Array {
        let tensor = self.maker.draw(self.dtype.accumulator(), shape, &|it| it);
        self.keep(name, tensor)
    }

    /// Makes a tensor of any type that holds `values`.
    pub fn given(&mut self, name: &'static str, dtype: DType, values: &Array) -> Array {
        let tensor = self.maker.hold(dtype, values);
        self.keep(name, tensor)
    }

    fn keep(&mut self, name: &'static str, tensor: Box<dyn Held>) -> Array {
        let values = tensor.read();
        self.tensors.retain(|it| it.0 != name);
        self.tensors.push((name, tensor));
        values
    }

    /// Checks a pass, and its form that works in place if there is one. Its result comes first.
    pub fn check(&mut self, pass: &str, outputs: impl IntoIterator<Item = (&'static str, Sums)>) {
        let (backend, mut outputs) =
            (DynBackend::find(self.dtype, self.device).unwrap(), Vec::from_iter(outputs));
        self.call(backend, backend.signature(pass).unwrap(), &outputs);
        if let Ok(signature) = backend.signature(&format!("{pass}_in_place")) {
            outputs[0].0 =
                signature.parameters().iter().find(|it| it.role() == Role::Update).unwrap().name();
            if self.tensor(outputs[0].0).unwrap().read().shape == outputs[0].1.values.shape {
                self.call(backend, signature, &outputs);
            }
        }
    }

    fn tensor(&self, name: &str) -> Option<&dyn Held> {
        self.tensors.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }

    fn call(
        &mut self,
        backend: &DynBackend,
        signature: &Signature,
        outputs: &[(&'static str, Sums)],
    ) {
        let (mut blanks, mut expected) = (Vec::new(), Vec::new());
        for (name, sums) in outputs {
            let parameter = &signature.parameters()[signature.position(name).unwrap()];
            let dtype = parameter.dtype(self.dtype);
            let start = match parameter.role() {
                Role::Update => self.tensor(name).unwrap().read(),
                _ if dtype.is_float() => sums.values.map(|_| f64::NAN),
                _ => sums.values.map(|it| 1.0 - it),
            };
            blanks.push(self.maker.hold(dtype, &start));
            expected
                .push(with_element!(if dtype.is_float() { dtype } else { DType::F64 }, |T| sums
                    .expect::<T>(name, Tolerance::Direct)));
        }
        let (tensors, objects) = (&self.tensors, &self.objects);
        self.judge.call_with_any(signature.name(), &expected, &|| -> Result<_> {
            let results = Vec::from_iter(blanks.iter().map(|it| it.copy()));
            let values = signature.parameters().iter().map(|parameter| {
                let name = parameter.name();
                match (
                    outputs.iter().position(|it| it.0 == name),
                    parameter.kind(),
                    parameter.role(),
                ) {
                    (Some(index), ..) => Some(results[index].lend().into()),
                    (_, Kind::Object(_), _) => {
                        objects.iter().rfind(|it| it.0 == name).map(|it| it.1.clone())
                    }
                    (.., Role::Input) => {
                        tensors.iter().find(|it| it.0 == name).map(|it| it.1.lend().into())
                    }
                    _ => None,
                }
            });
            backend
                .call(signature.name(), &Vec::from_iter(values.map(Option::unwrap_or_default)))?;
            Ok(results.iter().map(|it| it.read()).collect())
        });
    }
}
