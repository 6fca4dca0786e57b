//! Control group limits, versions 1 and 2. A limit on any ancestor binds the process too.

use std::path::{Component, Path, PathBuf};

use super::{field, read};

/// The CPU quota in whole cores. A fraction is dropped: a thread that is throttled in mid-step
/// holds up all the others.
pub(super) fn cpu_quota(root: &Path) -> Option<usize> {
    let quota = |group: &PathBuf| {
        let (quota, period) = match read(group, "cpu.max") {
            Some(both) => {
                let (quota, period) = both.split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => (number(group, "cpu.cfs_quota_us")?, number(group, "cpu.cfs_period_us")?),
        };
        usize::try_from(quota.checked_div(period)?).ok()
    };
    groups(root, "cpu").iter().filter_map(quota).min()
}

/// The bytes left below the tightest memory limit.
pub(super) fn memory_headroom(root: &Path) -> Option<u64> {
    let headroom = |group: &PathBuf| {
        let statistics = read(group, "memory.stat").unwrap_or_default();
        let statistic = |key: &str| field(&statistics, key)?.parse::<u64>().ok();
        let limit = ["memory.max", "memory.high", "memory.limit_in_bytes"]
            .into_iter()
            .filter_map(|file| number(group, file))
            // Version 1 reports here the limits of ancestors that a container cannot see.
            .chain(statistic("hierarchical_memory_limit"))
            .min()?;
        let used = number(group, "memory.current").or(number(group, "memory.usage_in_bytes"));
        let page_cache: u64 = ["active_file", "inactive_file"]
            .into_iter()
            .filter_map(|key| statistic(&format!("total_{key}")).or(statistic(key)))
            .sum();
        Some(limit.saturating_sub(used.unwrap_or(0).saturating_sub(page_cache)))
    };
    groups(root, "memory").iter().filter_map(headroom).min()
}

/// `None` also for `max` and `-1`, which mean no limit.
fn number(group: &Path, file: &str) -> Option<u64> {
    read(group, file)?.parse().ok()
}

/// The folders of this process's groups for `controller`, and of their visible ancestors.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let memberships = read(root, "proc/self/cgroup").unwrap_or_default();
    let mounts = read(root, "proc/self/mountinfo").unwrap_or_default();
    let mut groups = Vec::new();
    for mount in mounts.lines().filter_map(|line| Mount::parse(line, controller)) {
        let Some(own) = membership(&memberships, mount.controller) else { continue };
        let inside = Path::new(own)
            .strip_prefix(&mount.group)
            .ok()
            .filter(|path| path.components().all(|part| part != Component::ParentDir));
        let top = root.join(mount.folder.trim_start_matches('/'));
        groups.extend(inside.unwrap_or(Path::new("")).ancestors().map(|path| top.join(path)));
    }
    groups
}

/// The group named in a line such as `4:cpu,cpuacct:/a/b`. Version 2 lists the controller "".
fn membership<'a>(memberships: &'a str, controller: &str) -> Option<&'a str> {
    memberships.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })
}

struct Mount<'a> {
    /// The group that appears at `folder`. In a container it need not be the top one.
    group: String,
    folder: String,
    /// Empty for version 2.
    controller: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &str, controller: &'a str) -> Option<Self> {
        let (place, filesystem) = line.split_once(" - ")?;
        let (kind, options) = (filesystem.split(' ').next()?, filesystem.split(' ').nth(2)?);
        let controller = match kind {
            "cgroup2" => "",
            "cgroup" if options.split(',').any(|name| name == controller) => controller,
            _ => return None,
        };
        let mut paths =
            place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        Some(Self { group: paths.next()?, folder: paths.next()?, controller })
    }
}
