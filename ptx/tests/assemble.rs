//! NVIDIA's assembler accepts every kernel, and finds it room in the registers.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use monokern_ptx::Kernel;

/// What `ptxas -v` reports.
struct Usage {
    registers: u32,
    /// The bytes of local memory, which is where spills go.
    stack: u32,
}

fn ptxas() -> Command {
    Command::new(std::env::var_os("PTXAS").unwrap_or("ptxas".into()))
}

/// The oldest card that this `ptxas` knows. From version 13 on, that is newer than our oldest.
fn oldest_architecture() -> u32 {
    let help =
        ptxas().arg("--help").output().expect("ptxas is on PATH, or the variable PTXAS names it");
    let help = String::from_utf8(help.stdout).unwrap();
    help.split('\'').filter_map(|word| word.strip_prefix("sm_")?.parse().ok()).min().unwrap()
}

fn assemble(file: &Path, architecture: u32) -> Usage {
    let output = ptxas()
        .args(["-v", "-o", "/dev/null"])
        .arg(format!("-arch=sm_{architecture}"))
        .arg(file)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !report.contains("warning"), "{report}");
    let before = |words: &str| report.split(words).next()?.rsplit(' ').next()?.parse().ok();
    let figure = |words: &str| before(words).unwrap_or_else(|| panic!("no{words} in {report}"));
    Usage { registers: figure(" registers"), stack: figure(" bytes stack frame") }
}

/// Prints each kernel's registers, and leaves its text in `target/tmp`. The variable `KERNELS` keeps
/// only the kernels whose name contains it.
#[test]
#[ignore = "needs ptxas"]
fn every_kernel_assembles_with_no_spill() {
    let filter = std::env::var("KERNELS").unwrap_or_default();
    let mut kernels = Kernel::all();
    kernels.retain(|kernel| kernel.name().contains(&filter));
    assert!(!kernels.is_empty(), "no kernel's name contains {filter:?}");
    let (queue, failures) = (Mutex::new(kernels.into_iter()), Mutex::new(Vec::new()));
    let oldest = oldest_architecture();
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(kernel) = next() {
            let name = kernel.name();
            let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.ptx"));
            std::fs::write(&file, kernel.ptx()).unwrap();
            let registers = [oldest.max(kernel.target() as u32), 90, 120].map(|architecture| {
                let Usage { registers, stack } = assemble(&file, architecture);
                if stack > 0 || registers * kernel.threads() * kernel.resident_blocks() > 65_536 {
                    let failure = format!(
                        "{name} on sm_{architecture}: {registers} registers, {stack} bytes of stack"
                    );
                    failures.lock().unwrap().push(failure);
                }
                registers
            });
            println!("{name}: {registers:?} registers, {} bytes shared", kernel.shared_bytes());
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn kernels_have_names_of_their_own_and_fit_their_oldest_card() {
    let kernels = Kernel::all();
    let names =
        std::collections::HashSet::<_>::from_iter(kernels.iter().map(|kernel| kernel.name()));
    assert_eq!(names.len(), kernels.len());
    for kernel in kernels {
        // Of the cards from sm_80 on, sm_86 gives a block the least.
        let limit = if kernel.target() as u32 >= 80 { 99 } else { 48 } << 10;
        assert!(kernel.shared_bytes() <= limit, "{kernel:?}");
    }
}
