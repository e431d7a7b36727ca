//! Layers declared with `specialize!`.

mod layers;
mod norms;
mod real_time;
mod refusals;
mod support;

use std::process::Command;

/// The instruction set is chosen once for a process, so each needs its own.
#[test]
fn every_instruction_set_agrees() {
    for isa in ["avx2", "portable"] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["layers::", "norms::"])
            .env("MONOKERN_MAX_ISA", isa)
            .output()
            .unwrap();
        assert!(output.status.success(), "{isa}: {}", String::from_utf8_lossy(&output.stdout));
    }
}
