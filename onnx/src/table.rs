//! A table of embeddings that stays in its file. A run reads a few of its rows, and it is often
//! most of the model.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use monokern::Error;
use monokern::graph::{Graph, Value};

use crate::ops::support::{compute, position, volume};

/// The floats that are read at a time.
const PIECE: usize = 1024;

pub struct Table {
    file: Mutex<File>,
    /// The file's length and its last change, when the model was loaded.
    version: (u64, SystemTime),
    offset: u64,
    shape: Vec<usize>,
}

fn version(file: &File) -> io::Result<(u64, SystemTime)> {
    file.metadata().and_then(|it| Ok((it.len(), it.modified()?)))
}

impl Table {
    pub fn new(file: File, offset: u64, shape: Vec<usize>) -> io::Result<Self> {
        Ok(Self { version: version(&file)?, file: Mutex::new(file), offset, shape })
    }

    /// Adds `Gather` along the first axis.
    pub fn gather(self: Arc<Self>, graph: &mut Graph, indices: Value) -> Vec<Value> {
        graph.expand(&[indices], 1, move |trace, inputs| {
            let (table, shape) =
                (Arc::clone(&self), [inputs[0].shape(), &self.shape[1..]].concat());
            Ok(vec![compute(trace, ("Take", &shape), [inputs[0]], move |[indices], rows| {
                table.read(indices, rows)
            })?])
        })
    }

    fn read(&self, indices: &[i64], rows: &mut [f32]) -> monokern::Result<()> {
        let (mut file, len) =
            (self.file.lock().unwrap_or_else(PoisonError::into_inner), volume(&self.shape[1..]));
        let failure = |error: io::Error| Error::other("external data", error);
        let mut buffer = [[0; size_of::<f32>()]; PIECE];
        let outcome = indices.iter().zip(rows.chunks_mut(len)).try_for_each(|(&index, row)| {
            let start = position("indices", index, self.shape[0])? * size_of_val(row);
            file.seek(SeekFrom::Start(self.offset + start as u64)).map_err(failure)?;
            for piece in row.chunks_mut(PIECE) {
                file.read_exact(buffer[..piece.len()].as_flattened_mut()).map_err(failure)?;
                piece
                    .iter_mut()
                    .zip(&buffer)
                    .for_each(|(value, &bytes)| *value = f32::from_le_bytes(bytes));
            }
            Ok(())
        });
        if version(&file).map_err(failure)? != self.version {
            return Err(Error::other(
                "external data",
                "its file has changed since the model was loaded: load it again",
            ));
        }
        outcome
    }
}
