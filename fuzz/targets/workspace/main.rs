//! Sequences of calls on views, borrows and a workspace, against a model made of plain vectors.
#![no_main]

mod blobs;
mod contents;
mod step;
mod views;

use arbitrary::{Result, Unstructured};
use blobs::Blobs;
use libfuzzer_sys::fuzz_target;
use monokern::runtime::Workspace;
use views::Views;

const MOST_ACTIONS: usize = 48;

fuzz_target!(|bytes: &[u8]| {
    let workspace = Workspace::new();
    let mut model =
        Model { views: Views::default(), blobs: Blobs::new(&workspace), actions: 0, scopes: 0 };
    // An error is a choice from nothing, which ends the sequence.
    _ = model.act(&mut Unstructured::new(bytes));
});

struct Model<'a> {
    views: Views,
    blobs: Blobs<'a>,
    actions: usize,
    /// How many times the workspace has been entered and not left.
    scopes: usize,
}

impl Model<'_> {
    /// Acts until the input ends the innermost borrow or scope.
    fn act(&mut self, u: &mut Unstructured) -> Result<()> {
        while !u.is_empty() && self.actions < MOST_ACTIONS {
            self.actions += 1;
            match u.int_in_range(0..=11)? {
                0 => self.views.create(u)?,
                1 => self.views.rearrange(u)?,
                2 => self.views.add(u)?,
                3 => {
                    let batch = self.views.batch(u)?;
                    if let Some((borrow, before)) = self.views.borrow(&batch) {
                        self.act(u)?;
                        drop(borrow);
                        self.views.release(before);
                    }
                }
                4 => {
                    let (tensor, contents) = self.views.any(u)?;
                    self.blobs.feed(u, tensor, contents)?;
                }
                5 => self.blobs.feed_new(u)?,
                6 => {
                    if let Some(tensor) = self.blobs.take(u)? {
                        self.views.adopt(tensor);
                    }
                }
                7 => self.blobs.create_net(u)?,
                8 => self.blobs.run_net(u)?,
                9 => self.blobs.run(u)?,
                10 => {
                    self.scopes += 1;
                    self.blobs.workspace.enter(|| self.act(u))?;
                    self.scopes -= 1;
                }
                _ => break,
            }
            self.views.check();
            self.blobs.check();
            let current = Workspace::with_current(|current| Ok(current.blobs())).ok();
            assert_eq!(current, (self.scopes > 0).then(|| self.blobs.workspace.blobs()));
        }
        Ok(())
    }
}
