//! Lets the feature `cuda` link on a machine that has no CUDA library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    libcuda::provide().expect("could not provide libcuda");
}

/// `cust` passes `-lcuda` to the linker. Its functions come from `src/cuda/forwarders`, so an
/// empty archive will do, but that must not hide a real library from other code in the program.
#[cfg(feature = "cuda")]
mod libcuda {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs, io};

    pub fn provide() -> io::Result<()> {
        println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
        println!("cargo::rerun-if-env-changed=LIBRARY_PATH");
        let out = PathBuf::from(variable("OUT_DIR"));
        if !linker_finds_one(&out)? {
            let folder = out.join("empty");
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("libcuda.a"), "!<arch>\n")?;
            println!("cargo::rustc-link-search=native={}", folder.display());
        }
        Ok(())
    }

    /// Links an empty program, with the linker, flags and folders that the real one will have.
    fn linker_finds_one(out: &Path) -> io::Result<bool> {
        let source = out.join("probe.rs");
        fs::write(&source, "fn main() {}")?;
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.arg(source).args(["-lcuda", "--target", &variable("TARGET"), "--out-dir"]).arg(out);
        rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        for folder in find_cuda_helper::find_cuda_lib_dirs() {
            rustc.arg("-L").arg(folder);
        }
        Ok(rustc.output()?.status.success())
    }

    fn variable(name: &str) -> String {
        env::var(name).unwrap_or_else(|error| panic!("Cargo sets {name}: {error}"))
    }
}
