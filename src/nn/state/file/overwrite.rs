//! Writes a file where a plain write would, and atomically where the system allows it.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// More than any system follows. It ends a loop of links that appears while they are being read.
const MOST_LINKS: usize = 64;

/// Makes `pieces`, end to end, the contents of `path`.
pub(super) fn overwrite(path: &Path, pieces: &[&[u8]]) -> io::Result<()> {
    // A rename needs no right to the old file, so the system is asked for that right first.
    let old = match File::options().write(true).open(path) {
        Err(error) if error.kind() == NotFound => return replace(&link_end(path)?, None, pieces),
        opened => opened?,
    };
    let metadata = old.metadata()?;
    if !metadata.is_file() {
        return fill(&old, pieces);
    }
    // Windows does not replace an open file.
    drop(old);
    let replaced = fs::canonicalize(path).and_then(|path| replace(&path, Some(&metadata), pieces));
    match replaced.as_ref().map_err(io::Error::kind) {
        // The folder or the file is not ours, or the file is a mount point, or it has no name.
        Err(PermissionDenied | ReadOnlyFilesystem | ResourceBusy | NotFound) => {
            fill(&File::create(path)?, pieces)
        }
        _ => replaced,
    }
}

/// Where the symbolic links at `path` lead. Unlike `canonicalize`, it needs no file there.
fn link_end(path: &Path) -> io::Result<PathBuf> {
    // This gives a bare name a folder.
    let mut path = Path::new(".").join(path);
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Writes a file beside `path`, and renames it once it is on the disk.
fn replace(path: &Path, old: Option<&Metadata>, pieces: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().ok_or(NotFound)?;
    // A plain temporary file would be readable by its owner alone.
    let new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        #[cfg(unix)]
        keep_owner(new.as_file(), old)?;
        new.as_file().set_permissions(old.permissions())?;
    }
    fill(new.as_file(), pieces)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}

/// Only root can give a file away, and others can choose among their own groups.
#[cfg(unix)]
fn keep_owner(new: &File, old: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    // Some file systems have no owners, and refuse even a call that changes nothing.
    let owners = |file: &Metadata| (file.uid(), file.gid());
    if owners(&new.metadata()?) == owners(old) {
        return Ok(());
    }
    fchown(new, Some(old.uid()), Some(old.gid()))
}

fn fill(file: &File, pieces: &[&[u8]]) -> io::Result<()> {
    let mut buffered = BufWriter::new(file);
    pieces.iter().try_for_each(|piece| buffered.write_all(piece))?;
    buffered.flush()
}
