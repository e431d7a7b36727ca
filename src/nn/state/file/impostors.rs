//! Tells a safetensors file from others, by how it starts.

use super::header::SIZE_BYTES;

/// What some Windows editors put before UTF-8.
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

const UTF_16: &str = "text in UTF-16: save an index of shards as UTF-8";

/// How the files start that are most often mistaken for safetensors, and what they are.
const IMPOSTORS: [(&[u8], &str); 11] = [
    (b"version https://git-lfs", "a Git LFS pointer: fetch the file itself with `git lfs pull`"),
    (
        b"PK\x03\x04",
        "a zip archive, as a pickled PyTorch .pth is: convert it with `safetensors.torch.save_file`",
    ),
    (b"\x80", "a pickle, as an old PyTorch .pth is: convert it with `safetensors.torch.save_file`"),
    (b"\x1f\x8b", "a gzip archive: unpack it first"),
    (b"GGUF", "a GGUF file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"<", "a web page, which a failed download may have left"),
    (b"{", "JSON, such as a model's configuration or an index of its shards"),
    (BYTE_ORDER_MARK, "text"),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
];

/// What a file is, unless it may be safetensors. `start` must be longer than a header's size.
pub(super) fn identify(start: &[u8]) -> Option<&'static str> {
    let (size, header) = start.split_at(SIZE_BYTES);
    let opens_json = header.trim_ascii_start().first().is_none_or(|&byte| byte == b'{');
    // The low bytes of a size may look like anything.
    if opens_json && size.ends_with(&[0; 4]) {
        return None;
    }
    let known = IMPOSTORS.iter().find(|(mark, _)| start.trim_ascii_start().starts_with(mark));
    let is_text = size.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    match known {
        Some(&(_, what)) => Some(what),
        None if is_text => Some("text of another kind"),
        None => (!opens_json).then_some("a file of another kind"),
    }
}

/// Whether a file is a JSON object. A header's size may start with a brace too, but has zeros.
pub(super) fn is_json(start: &[u8]) -> bool {
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    text.trim_ascii_start().starts_with(b"{") && !start.contains(&0)
}
