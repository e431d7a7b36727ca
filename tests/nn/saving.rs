//! `save` does what a plain write does, and replaces a file atomically where it can.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use monokern::nn::*;
use monokern::{ErrorKind, Result};

use crate::common::assert_refused;
use crate::files::small;
use crate::support::assert_mentions;

const NOBODY: u32 = 65534;

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn count_files(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn is_saved(path: &Path) -> bool {
    fs::read(path).unwrap() == small().state().unwrap().to_bytes().unwrap()
}

/// Runs `test` on a new folder, in a thread that permissions bind even if the process is root's.
fn unprivileged(test: impl FnOnce(&Path) -> Result<()> + Send + 'static) -> Result<()> {
    let thread = std::thread::spawn(|| {
        #[cfg(target_os = "linux")]
        #[expect(unsafe_code, reason = "declares a system call")]
        {
            // SAFETY: this is its signature. It changes only this thread's rights to files, and
            // nothing at all unless the process is root's.
            unsafe extern "C" {
                safe fn setfsuid(user: u32) -> i32;
            }
            setfsuid(NOBODY);
        }
        test(tempfile::tempdir().unwrap().path())
    });
    thread.join().unwrap()
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("model"), folder.path().join("latest"));
    fs::write(&path, "old").unwrap();
    symlink(&path, &link).unwrap();
    assert_refused(PRelu::<f32>::new(2).save(&link), ErrorKind::State, "parameter");
    assert_eq!(fs::read(&path).unwrap(), b"old");

    // A reader of the old file never sees the new one being written.
    let (mut reader, mut seen) = (File::open(&path).unwrap(), String::new());
    small().save(&link)?;
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "old");
    assert!(is_saved(&path) && link.is_symlink());
    assert_eq!(count_files(folder.path()), 2);
    Ok(())
}

#[test]
fn a_file_keeps_its_mode_and_owner() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [ours, plain] = ["ours", "plain"].map(|name| folder.path().join(name));
    let rights = |path| fs::metadata(path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    for _ in ["new", "old"] {
        small().save(&ours)?;
        fs::write(&plain, "plain").unwrap();
        assert_eq!(rights(&ours), rights(&plain));
        for path in [&ours, &plain] {
            set_mode(path, 0o640);
            // Only root can. Anyone else stays the owner.
            _ = chown(path, Some(NOBODY), Some(NOBODY));
        }
    }
    Ok(())
}

#[test]
fn another_users_file_keeps_its_owner() -> Result<()> {
    let (folder, state) = (tempfile::tempdir().unwrap(), small().state()?);
    let path = folder.path().join("model");
    fs::write(&path, "old").unwrap();
    set_mode(folder.path(), 0o777);
    set_mode(&path, 0o666);
    let (owner, shared) = (fs::metadata(&path).unwrap().uid(), path.clone());
    unprivileged(move |_| state.write(shared))?;
    assert!(is_saved(&path) && count_files(folder.path()) == 1);
    assert_eq!(fs::metadata(&path).unwrap().uid(), owner);
    Ok(())
}

#[test]
fn a_write_protected_file_is_refused_and_untouched() -> Result<()> {
    let state = small().state()?;
    unprivileged(move |folder| {
        let (path, link) = (folder.join("model"), folder.join("latest"));
        fs::write(&path, "old").unwrap();
        symlink("model", &link).unwrap();
        set_mode(&path, 0o444);
        for path in [&path, &link] {
            let refusal = fs::write(path, "plain").unwrap_err().to_string();
            assert_refused(state.write(path), ErrorKind::Io, "path");
            assert_mentions(state.write(path), &["cannot write", &refusal]);
        }
        assert_eq!((fs::read(&path).unwrap(), count_files(folder)), (b"old".to_vec(), 2));
        Ok(())
    })
}

#[test]
fn a_file_in_a_write_protected_folder_is_written_in_place() -> Result<()> {
    let state = small().state()?;
    unprivileged(move |folder| {
        let path = folder.join("model");
        fs::write(&path, [0; 1000]).unwrap();
        set_mode(folder, 0o555);
        let [old, new] = [&path, &folder.join("new")].map(|path| state.write(path));
        set_mode(folder, 0o755);
        assert_refused(new, ErrorKind::Io, "path");
        assert!(fs::read(&path).unwrap() == state.to_bytes()? && count_files(folder) == 1);
        old
    })
}

#[test]
fn links_are_followed_to_a_file_that_does_not_exist_yet() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir_all(at("runs/7")).unwrap();
    // Each target counts from its own link's real folder.
    symlink("runs/7", at("run")).unwrap();
    symlink("run/best", at("latest")).unwrap();
    symlink("../model", at("runs/7/best")).unwrap();
    for _ in ["dangling", "whole"] {
        small().save(at("latest"))?;
        assert!(is_saved(&at("runs/model")));
        assert!(at("latest").is_symlink() && at("runs/7/best").is_symlink());
        fs::write(at("runs/model"), "old").unwrap();
    }
    assert_eq!(["", "runs", "runs/7"].map(|name| count_files(&at(name))), [3, 2, 1]);
    Ok(())
}

#[test]
fn what_a_plain_write_refuses_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    symlink("loop", at("loop")).unwrap();
    symlink("missing/model", at("astray")).unwrap();
    symlink("missing/", at("slash")).unwrap();
    fs::write(at("file"), "old").unwrap();
    let names = ["loop", "astray", "slash", "new/", "new/.", "file/", "file/model", ".", "\0"];
    for path in names.map(at).into_iter().chain(["".into()]) {
        fs::write(&path, "plain").unwrap_err();
        assert_refused(small().save(&path), ErrorKind::Io, "path");
    }
    assert!(["loop", "astray", "slash"].iter().all(|name| at(name).is_symlink()));
    assert_eq!((fs::read(at("file")).unwrap(), count_files(folder.path())), (b"old".to_vec(), 4));
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_and_a_file_with_no_name_are_written_in_place() -> Result<()> {
    use std::os::fd::AsRawFd;

    let (mut reader, writer) = std::io::pipe().unwrap();
    small().save(format!("/dev/fd/{}", writer.as_raw_fd()))?;
    let expected = small().state()?.to_bytes()?;
    let mut piped = vec![0; expected.len()];
    reader.read_exact(&mut piped).unwrap();
    assert_eq!(piped, expected);

    let nameless = tempfile::tempfile().unwrap();
    let path = format!("/dev/fd/{}", nameless.as_raw_fd());
    small().save(&path)?;
    assert!(is_saved(path.as_ref()));
    Ok(())
}
