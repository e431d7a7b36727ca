//! The cores that helpers run on.
//!
//! On Linux a new thread inherits the cores and the scheduling policy of the one that starts it. A
//! helper serves every caller, so it takes those of the process instead.

pub(super) use system::{Affinity, is_confined_to_one_core};

#[cfg(target_os = "linux")]
mod system {
    use std::mem::zeroed;

    use libc::{CPU_COUNT, CPU_ISSET, CPU_SET, CPU_SETSIZE, cpu_set_t, pid_t};

    /// The ID by which a thread names itself.
    const THIS_THREAD: pid_t = 0;

    /// A set of cores. It is empty if the system has more than a `cpu_set_t` holds.
    #[derive(Clone, Copy)]
    pub struct Affinity(cpu_set_t);

    impl Affinity {
        /// The cores that any thread of the process may run on.
        pub fn of_process() -> Self {
            let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
            let threads = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
            Self::of(threads.chain([THIS_THREAD, main_thread()]))
        }

        fn of(threads: impl IntoIterator<Item = pid_t>) -> Self {
            // SAFETY: a set is plain bits, each call gets its size, and each core is within it.
            unsafe {
                let mut union = zeroed();
                for thread in threads {
                    let mut set = zeroed();
                    libc::sched_getaffinity(thread, size_of::<cpu_set_t>(), &mut set);
                    let cores = (0..CPU_SETSIZE as usize).filter(|&core| CPU_ISSET(core, &set));
                    cores.take(CPU_COUNT(&set) as usize).for_each(|core| CPU_SET(core, &mut union));
                }
                Self(union)
            }
        }

        /// Gives this thread the cores, and the main thread's policy. It keeps what it may not change.
        pub fn adopt(&self) {
            // SAFETY: the parameters are plain numbers, and each call gets its argument's size.
            unsafe {
                libc::sched_setaffinity(THIS_THREAD, size_of::<cpu_set_t>(), &self.0);
                let (policy, mut priority) = (libc::sched_getscheduler(main_thread()), zeroed());
                libc::sched_getparam(main_thread(), &mut priority);
                libc::sched_setscheduler(THIS_THREAD, policy, &priority);
            }
        }
    }

    /// Whether this thread and the main one have a single core between them.
    pub fn is_confined_to_one_core() -> bool {
        // SAFETY: it only counts the bits of the set.
        unsafe { CPU_COUNT(&Affinity::of([THIS_THREAD, main_thread()]).0) == 1 }
    }

    fn main_thread() -> pid_t {
        std::process::id() as pid_t
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    #[derive(Clone, Copy)]
    pub struct Affinity;

    impl Affinity {
        pub fn of_process() -> Self {
            Self
        }

        pub fn adopt(&self) {}
    }

    pub fn is_confined_to_one_core() -> bool {
        false
    }
}
