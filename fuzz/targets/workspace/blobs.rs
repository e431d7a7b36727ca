//! A workspace, and the blobs and nets that it should have.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use monokern::runtime::{DynTensor, Value, Workspace};
use monokern_fuzz::{permutation, rarely, several};

use crate::contents::{Contents, new_tensor};
use crate::step::{Name, Step, blob_name};

const NETS: [Name; 2] = ["first", "second"];

/// Results with more elements are removed, or nets would grow them without end.
const MOST_ELEMENTS: usize = 512;

pub struct Blobs<'a> {
    pub workspace: &'a Workspace,
    blobs: BTreeMap<Name, Contents>,
    nets: BTreeMap<Name, Vec<Step>>,
}

impl<'a> Blobs<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, blobs: BTreeMap::new(), nets: BTreeMap::new() }
    }

    /// A tensor that cannot be read has no `contents`.
    pub fn feed(
        &mut self,
        u: &mut Unstructured,
        tensor: DynTensor,
        contents: Option<Contents>,
    ) -> Result<()> {
        let name = blob_name(u)?;
        assert_eq!(self.workspace.feed(name, tensor).is_ok(), contents.is_some());
        self.blobs.extend(contents.map(|contents| (name, contents)));
        Ok(())
    }

    /// Feeds a tensor that is not shared, and so keeps its strides.
    pub fn feed_new(&mut self, u: &mut Unstructured) -> Result<()> {
        let mut tensor = new_tensor(u)?;
        tensor = tensor.permute(&permutation(u, tensor.shape().len())?).unwrap();
        tensor = tensor.step_by(0, *u.choose(&[1, -1, 2])?).unwrap_or(tensor);
        let contents = Contents::of(&tensor).ok();
        self.feed(u, tensor, contents)
    }

    /// Fetches or removes a blob, or now and then empties the workspace.
    pub fn take(&mut self, u: &mut Unstructured) -> Result<Option<DynTensor>> {
        if rarely(u, 16)? {
            self.workspace.reset();
            *self = Self::new(self.workspace);
        }
        let name = blob_name(u)?;
        let (value, expected) = match u.arbitrary()? {
            true => (self.workspace.remove_blob(name), self.blobs.remove(name)),
            false => (self.workspace.fetch(name).ok(), self.blobs.get(name).cloned()),
        };
        assert_eq!(value.as_ref().map(contents), expected);
        Ok(value.and_then(|value| value.as_tensor().cloned()))
    }

    pub fn create_net(&mut self, u: &mut Unstructured) -> Result<()> {
        let (name, len) = (*u.choose(&NETS)?, u.int_in_range(0..=3)?);
        let steps = several(u, len, Step::draw)?;
        let outcome = self.workspace.create_net(name, steps.iter().map(Step::op));
        if let Some(expected) = self.predict(&steps) {
            assert_eq!(outcome.is_ok(), expected.is_some(), "{outcome:?} for {steps:?}");
        }
        if outcome.is_ok() {
            self.nets.insert(name, steps);
        }
        Ok(())
    }

    pub fn run_net(&mut self, u: &mut Unstructured) -> Result<()> {
        let name = *u.choose(&NETS)?;
        let outcome = self.workspace.run_net(name);
        match self.nets.get(name).cloned() {
            Some(steps) => self.follow(&steps, outcome),
            None => assert!(outcome.is_err()),
        }
        Ok(())
    }

    pub fn run(&mut self, u: &mut Unstructured) -> Result<()> {
        let step = Step::draw(u)?;
        let outcome = self.workspace.run(step.op());
        self.follow(&[step], outcome);
        Ok(())
    }

    pub fn check(&self) {
        assert!(self.workspace.blobs().iter().eq(self.blobs.keys()));
        assert!(self.workspace.nets().iter().eq(self.nets.keys()));
        for (name, expected) in &self.blobs {
            assert_eq!(&contents(&self.workspace.fetch(name).unwrap()), expected, "{name}");
        }
    }

    /// Unless a step is opaque: the blobs after the steps, or `None` if they must be refused.
    fn predict(&self, steps: &[Step]) -> Option<Option<BTreeMap<Name, Contents>>> {
        let is_known = !steps.iter().any(|step| matches!(step, Step::Opaque { .. }));
        is_known.then(|| {
            steps.iter().try_fold(self.blobs.clone(), |mut blobs, step| {
                blobs.insert(step.written()[0], step.result(&blobs)?);
                Some(blobs)
            })
        })
    }

    /// Brings the model up to date with a run. A refusal must have changed nothing.
    fn follow(&mut self, steps: &[Step], outcome: monokern::Result<()>) {
        match (self.predict(steps), outcome) {
            (Some(Some(blobs)), Ok(())) => self.blobs = blobs,
            (None, Ok(())) => {
                for &name in steps.iter().flat_map(Step::written) {
                    self.blobs.insert(name, contents(&self.workspace.fetch(name).unwrap()));
                }
                for (name, _) in self.blobs.extract_if(.., |_, it| it.values.len() > MOST_ELEMENTS)
                {
                    self.workspace.remove_blob(name);
                }
            }
            (Some(None), Err(_)) => {}
            (None, Err(error)) => {
                // What the dry run accepts must run.
                let dry = self.workspace.create_net("dry", steps.iter().map(Step::op));
                assert!(dry.is_err(), "{error} for {steps:?}");
            }
            (_, outcome) => panic!("{outcome:?} for {steps:?} on {:?}", self.blobs),
        }
    }
}

fn contents(blob: &Value) -> Contents {
    Contents::of(blob.as_tensor().unwrap()).unwrap()
}
