//! Runs a test in a process of its own.

use std::process::Command;
use std::{env, thread};

/// Runs the calling test again in a child with the given environment, where it calls `body`.
pub fn in_child(environment: &[(&str, &str)], body: impl FnOnce()) {
    const MARK: &str = "MONOKERN_TEST_CHILD";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env_remove("RAYON_NUM_THREADS")
        .env(MARK, "1")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let [out, errors] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(child.status.success() && out.contains("1 passed"), "{}\n{out}{errors}", child.status);
}
