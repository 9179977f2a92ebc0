use std::path::Path;
use std::sync::LazyLock;

/// What one run may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of computed tensors. Weights are mapped, and do not count.
    pub memory: usize,
    /// Iterations of one loop.
    pub iterations: u64,
}

/// Half of the memory that the process may use, and 10 million iterations.
impl Default for Limits {
    fn default() -> Self {
        static USABLE: LazyLock<u64> = LazyLock::new(usable_memory);
        Self { memory: usize::try_from(*USABLE / 2).unwrap_or(usize::MAX), iterations: 10_000_000 }
    }
}

fn usable_memory() -> u64 {
    const ASSUMED: u64 = 16 << 30;
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let contained = cgroup_memory(&groups, Path::new("/sys/fs/cgroup"));
    physical_memory().unwrap_or(ASSUMED).min(contained.unwrap_or(u64::MAX))
}

/// The lowest limit of the process's control groups and of those above them, in either version of cgroups.
///
/// A container sees its own group at `root`, whatever path `groups` gives it, so a missing folder is passed over.
fn cgroup_memory(groups: &str, root: &Path) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join(controllers), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A group without a limit holds `max`, or a number larger than any machine.
        let limit = |group: &Path| std::fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(lowest).min()
}

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` only reads a number.
    let read = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn physical_memory() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let root = tempfile::tempdir().unwrap();
        let limits =
            [("pod/memory.max", "2000\n"), ("pod/job/memory.max", "max\n"), ("memory/memory.limit_in_bytes", "900\n")];
        for (file, limit) in limits {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), limit).unwrap();
        }
        assert_eq!(cgroup_memory("0::/pod/job\n", root.path()), Some(2000));
        assert_eq!(cgroup_memory("5:cpu:/pod\n4:memory:/docker/abc\n0::/\n", root.path()), Some(900));
        assert_eq!(cgroup_memory("0::/elsewhere\n", root.path()), None);
    }
}
