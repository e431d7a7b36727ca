//! Safetensors files, and what is mistaken for them.

use std::fs;

use monokern::nn::*;
use monokern::{Cpu, ErrorKind, Result, bf16};

use crate::common::assert_refused;
use crate::packing::small_resnet;
use crate::support::{assert_mentions, noise, run, trained};

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn small() -> PRelu<f32> {
    trained(PRelu::new(2), &noise(&[1, 2], 0))
}

#[test]
fn a_round_trip_gives_the_same_bits() -> Result<()> {
    let (folder, x) = (tempfile::tempdir().unwrap(), noise::<bf16>(&[1, 3, 12, 12], 0));
    let (path, saved) =
        (folder.path().join("ünï code.safetensors"), trained(small_resnet(), &x).to_packed(&x)?);
    saved.save(&path)?;
    let mut loaded = small_resnet();
    loaded.load(&Cpu, &path)?;
    loaded.eval();
    assert_eq!(run(&loaded.to_packed(&x)?, &x)?.to_vec()?, run(&saved, &x)?.to_vec()?);
    assert!(loaded.state()?.to_bytes()? == fs::read(&path).unwrap());
    Ok(())
}

#[test]
fn unaligned_data_loads_and_other_types_are_named() -> Result<()> {
    let header = r#"{"mask":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},
        "weight":{"dtype":"F32","shape":[1],"data_offsets":[1,5]}}"#;
    let state = State::from_bytes(&safetensors(header, &[1, 0, 0, 0xc0, 0x3f]))?;
    let state = State::from_bytes(&state.to_bytes()?)?;
    assert_eq!(state.get::<f64>("weight")?.to_vec()?, [1.5]);
    let swapped = state.renamed(|name| (name == "mask").then(|| "weight".to_owned()))?;
    assert_mentions(
        PRelu::<f32>::new(1).load_state(&Cpu, &swapped),
        &["weight (found bool of shape [1]"],
    );
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_is_called_truncated() -> Result<()> {
    let file = small().state()?.to_bytes()?;
    for len in 1..file.len() {
        assert_mentions(State::from_bytes(&file[..len]), &["truncated"]);
    }
    Ok(())
}

#[test]
fn other_files_are_called_what_they_are() {
    let tensor =
        |shape: &str| format!(r#"{{"w":{{"dtype":"F32","shape":{shape},"data_offsets":[0,4]}}}}"#);
    for (file, what) in [
        (&b""[..], "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:80c4\nsize 46807446\n",
            "Git LFS pointer",
        ),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl", "pickled PyTorch .pth"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a pickle"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"{\"weight_map\": {}}", "JSON"),
        (b"1,2,3,4,5,6,7,8,9", "text of another kind"),
        (b"\x93NUMPY\x01\0v\0{'descr'", "a file of another kind"),
        (&safetensors("{\"w\":", &[]), "damaged"),
        (&safetensors(&tensor("[2]"), &[0; 4]), "damaged"),
        (&safetensors(&tensor("[4294967296,4294967296]"), &[0; 4]), "damaged"),
    ] {
        assert_refused(State::from_bytes(file), ErrorKind::Format, "checkpoint");
        assert_mentions(State::from_bytes(file), &[what]);
    }
}

/// A header's entry for a tensor of bytes that starts at `begin`.
fn bytes_at(name: &str, begin: u64, len: u64) -> String {
    format!(r#""{name}":{{"dtype":"U8","shape":[{len}],"data_offsets":[{begin},{}]}}"#, begin + len)
}

#[test]
fn sizes_that_the_file_cannot_hold_are_damage() {
    // The sum of these and the header's size overflows.
    let len = u64::MAX / 8;
    let vast = Vec::from_iter((0..8).map(|i| bytes_at(&i.to_string(), i * len, len))).join(",");
    for (entries, what) in [(vast, "truncated"), (bytes_at("w", 0, 1), "overlong")] {
        let file = safetensors(&format!("{{{entries}}}"), &[0; 2]);
        assert_refused(State::from_bytes(&file), ErrorKind::Format, "checkpoint");
        assert_mentions(State::from_bytes(&file), &[what]);
    }
}

#[test]
fn each_limit_is_named() -> Result<()> {
    let named = |len| safetensors(&format!("{{{}}}", bytes_at(&"n".repeat(len), 0, 0)), &[]);
    let of_rank = |rank| {
        let shape = vec![0; rank];
        let header = format!(r#"{{"w":{{"dtype":"F32","shape":{shape:?},"data_offsets":[0,0]}}}}"#);
        safetensors(&header, &[])
    };
    let of_size = |size: u64| [&size.to_le_bytes()[..], b"{}"].concat();
    assert_eq!(State::from_bytes(&of_rank(8))?.get::<f32>("w")?.shape(), [0; 8]);
    assert_mentions(State::from_bytes(&of_size(16 << 20)), &["truncated"]);
    for (file, limit) in [
        (named(1025), "at most 1024 bytes"),
        (of_rank(9), "at most 8 axes, got 9 in w"),
        (of_size((16 << 20) + 1), "at most 16777216 bytes"),
        (of_size(u64::MAX), "at most 16777216 bytes"),
    ] {
        assert_refused(State::from_bytes(&file), ErrorKind::TooLarge, "checkpoint");
        assert_mentions(State::from_bytes(&file), &[limit]);
    }
    // What could not be read is not written.
    let longer = State::from_bytes(&named(1024))?.renamed(|name| Some(format!("{name}n")))?;
    assert_refused(longer.to_bytes(), ErrorKind::TooLarge, "checkpoint");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipe_is_read_to_its_end() -> Result<()> {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let piped = |bytes: &[u8]| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        drop(writer);
        State::read(format!("/dev/fd/{}", reader.as_raw_fd()))
    };
    let file = small().state()?.to_bytes()?;
    assert_eq!(piped(&file)?.to_bytes()?, file);
    assert_mentions(piped(&file[..file.len() - 1]), &["truncated within weight"]);
    assert_mentions(piped(&[&file[..], &[0]].concat()), &["overlong"]);
    Ok(())
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pth");
    assert_refused(State::read(&path), ErrorKind::Io, "path");
    assert_mentions(State::read(&path), &["cannot read", "model.pth"]);
    fs::write(&path, "version https://git-lfs.github.com/spec/v1").unwrap();
    assert_mentions(small().load(&Cpu, &path), &["model.pth", "git lfs pull"]);
    assert_mentions(
        small().save(folder.path().join("missing/model")),
        &["cannot write", "missing"],
    );
    assert_refused(small().save(folder.path()), ErrorKind::Io, "path");
}
