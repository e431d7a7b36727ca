//! The header and the library must list the same functions and codes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::binding::{INVALID, OK, OUT_OF_MEMORY, UNSUPPORTED};

/// The name and the number of parameters of each `monokern_*(...)` that follows `lead`.
fn signatures(source: &str, lead: &str) -> Vec<(String, usize)> {
    let signature = |text: &str| {
        let (name, rest) = text.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',').map(str::trim);
        let count = parameters.filter(|parameter| !["", "void"].contains(parameter)).count();
        name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then(|| (name.into(), count))
    };
    let prefix = format!("{lead}monokern_");
    source
        .match_indices(&prefix)
        .filter_map(|(at, _)| signature(&source[at + prefix.len()..]))
        .collect()
}

/// The same for the rows of `export!`, in which a convolution takes its options too.
fn rows(table: &str) -> Vec<(String, usize)> {
    let row = |(names, function): (&str, &str)| {
        let (conv, linear) = names.split_once(',').unwrap();
        let name = |symbol: &str| symbol.trim().strip_prefix("monokern_").unwrap().to_owned();
        let count = function.split(',').count();
        [(name(conv), count + 1), (name(linear), count)]
    };
    table.split(';').filter_map(|text| text.split_once('=')).flat_map(row).collect()
}

#[test]
fn the_header_declares_exactly_the_exported_functions() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/capi");
    let (mut declared, mut exported, mut unmangled) = (BTreeSet::new(), BTreeSet::new(), 0);
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let source = fs::read_to_string(&path).unwrap();
        if path.ends_with("monokern.h") {
            declared.extend(signatures(&source, ""));
        } else {
            exported.extend(signatures(&source, "extern \"C\" fn "));
            unmangled += source.matches("\n#[unsafe(no_mangle)]").count();
            let rows = source.split_once("\nexport! {").map_or(Vec::new(), |it| rows(it.1));
            unmangled += rows.len();
            exported.extend(rows);
        }
    }
    assert!(!declared.is_empty());
    assert_eq!(declared, exported);
    assert_eq!(unmangled, exported.len());
}

#[test]
fn the_tests_expect_the_headers_status_codes() {
    let names = ["OK", "INVALID_ARGUMENT", "UNSUPPORTED", "OUT_OF_MEMORY"];
    for (name, code) in names.into_iter().zip([OK, INVALID, UNSUPPORTED, OUT_OF_MEMORY]) {
        let line = format!("MONOKERN_{name} = {code},");
        assert!(include_str!("../../src/capi/monokern.h").contains(&line), "{line}");
    }
}
