use std::fs;

use tempfile::TempDir;

use super::System;

const VERSION_2: &str = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";

/// A machine with 4 cores of 2 threads and 1000 KiB available.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.write("proc/meminfo", "MemFree:  10 kB\nMemAvailable:    1000 kB");
        machine.write("sys/devices/system/cpu/online", "0-7");
        machine.allow("0-127");
        for cpu in 0..8 {
            let file = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            machine.write(&file, &format!("{},{}", cpu % 4, cpu % 4 + 4));
        }
        machine
    }

    fn in_groups(mounts: &str, memberships: &str) -> Self {
        let machine = Self::new();
        machine.write("proc/self/mountinfo", mounts);
        machine.write("proc/self/cgroup", memberships);
        machine
    }

    fn allow(&self, cpus: &str) {
        let status = format!("VmHWM:\t 9 kB\nVmRSS:\t 5 kB\nCpus_allowed_list:\t{cpus}");
        self.write("proc/self/status", &status);
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn group(&self, file: &str, text: &str) {
        self.write(&format!("sys/fs/cgroup/{file}"), text);
    }

    fn system(&self) -> System {
        System { root: self.0.path().into() }
    }
}

#[test]
fn cores_are_counted_within_the_affinity_mask() {
    let machine = Machine::new();
    for (mask, cpus, cores) in [("0-127", 8, 4), ("0,4", 2, 1), ("0-1,4,6", 4, 3), ("3", 1, 1)] {
        machine.allow(mask);
        assert_eq!(machine.system().usable_cpus(), Some(cpus), "{mask}");
        assert_eq!(machine.system().physical_cores(), Some(cores), "{mask}");
    }
}

#[test]
fn the_tightest_version_2_quota_among_the_ancestors_binds() {
    let machine = Machine::in_groups(VERSION_2, "0::/pod/app/worker");
    machine.group("pod/app/worker/cpu.max", "max 100000");
    machine.group("other/cpu.max", "100000 100000");
    assert_eq!(machine.system().usable_cpus(), Some(8));
    machine.group("pod/app/cpu.max", "600000 100000");
    for (quota, cpus) in [("125000 50000", 2), ("20000 100000", 1), ("9000000 100000", 6)] {
        machine.group("pod/cpu.max", quota);
        assert_eq!(machine.system().usable_cpus(), Some(cpus), "{quota}");
    }
}

#[test]
fn version_1_limits_are_found_when_a_container_mounts_its_own_group() {
    let machine = Machine::in_groups(
        "1 0 0:1 /docker/a\\040b /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
         2 0 0:2 /docker/a\\040b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
         3 0 0:3 /docker/a\\040b /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
        "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/a b/job\n3:memory:/docker/a b\n0::/",
    );
    machine.group("cpu,cpuacct/cpu.cfs_quota_us", "-1");
    machine.group("cpu,cpuacct/cpu.cfs_period_us", "100000");
    machine.group("cpu,cpuacct/job/cpu.cfs_quota_us", "300000");
    machine.group("cpu,cpuacct/job/cpu.cfs_period_us", "100000");
    assert_eq!(machine.system().usable_cpus(), Some(3));

    machine.group("memory/memory.limit_in_bytes", "9223372036854771712");
    machine.group("memory/memory.usage_in_bytes", "4000");
    assert_eq!(machine.system().available_memory(), Some(1_024_000));
    machine.group("memory/memory.limit_in_bytes", "9000");
    assert_eq!(machine.system().available_memory(), Some(5000));
    let statistics = "inactive_file 1\nhierarchical_memory_limit 6000\ntotal_inactive_file 700";
    machine.group("memory/memory.stat", statistics);
    assert_eq!(machine.system().available_memory(), Some(2700));
}

#[test]
fn version_2_headroom_counts_page_cache_as_free_and_a_crowded_parent_as_full() {
    let machine = Machine::in_groups(VERSION_2, "0::/pod/app");
    machine.group("pod/app/memory.max", "10000");
    machine.group("pod/app/memory.high", "max");
    machine.group("pod/app/memory.current", "9000");
    machine.group(
        "pod/app/memory.stat",
        "file 6000\nshmem 1000\ninactive_file 3000\nactive_file 2000",
    );
    assert_eq!(machine.system().available_memory(), Some(6000));
    machine.group("pod/app/memory.high", "8000");
    assert_eq!(machine.system().available_memory(), Some(4000));
    machine.group("pod/memory.max", "50000");
    machine.group("pod/memory.current", "49500");
    assert_eq!(machine.system().available_memory(), Some(500));
    machine.group("pod/memory.current", "50001");
    assert_eq!(machine.system().available_memory(), Some(0));
}

#[test]
fn a_group_outside_the_namespace_gets_the_limits_of_the_mounted_one() {
    let machine = Machine::in_groups(VERSION_2, "0::/../../other");
    machine.group("cpu.max", "200000 100000");
    assert_eq!(machine.system().usable_cpus(), Some(2));
}

#[test]
fn resident_memory_is_in_bytes() {
    let machine = Machine::new();
    assert_eq!(machine.system().resident_memory(), Some(5 * 1024));
    assert_eq!(machine.system().peak_resident_memory(), Some(9 * 1024));
}

#[test]
fn missing_or_garbled_files_mean_unknown() {
    let empty = Machine(TempDir::new().unwrap());
    assert_eq!(empty.system().usable_cpus(), None);
    assert_eq!(empty.system().available_memory(), None);

    let machine = Machine::in_groups(&format!("junk\n - \n{VERSION_2}"), "junk\n0::/");
    machine.group("cpu.max", "100000 0");
    machine.group("memory.max", "plenty");
    assert_eq!(machine.system().usable_cpus(), Some(8));
    assert_eq!(machine.system().available_memory(), Some(1_024_000));
}

#[test]
fn groups_are_whole_cores_of_one_node_within_the_mask() {
    let machine = Machine::new();
    let groups = |count| {
        let groups = crate::groups::divide(&machine.system().nodes(), count, 4);
        Vec::from_iter(groups.into_iter().map(|it| (it.nodes, it.cpus, it.threads)))
    };
    assert_eq!(groups(2), [(vec![0], vec![0, 1, 4, 5], 2), (vec![0], vec![2, 3, 6, 7], 2)]);

    // Node 1 has only memory.
    for (node, cpus) in [(0, "0,2,4,6"), (1, ""), (10, "1,3,5,7")] {
        machine.write(&format!("sys/devices/system/node/node{node}/cpulist"), cpus);
    }
    machine.write("sys/devices/system/node/online", "0-1,10");
    assert_eq!(groups(2), [(vec![0], vec![0, 2, 4, 6], 2), (vec![10], vec![1, 3, 5, 7], 2)]);
    assert_eq!(groups(1), [(vec![0, 10], Vec::from_iter(0..8), 4)]);

    machine.allow("1-3,5");
    let expected = [(vec![0], vec![2], 2), (vec![10], vec![1, 5], 1), (vec![10], vec![3], 1)];
    assert_eq!(groups(3), expected);
}

#[test]
fn pinning_holds_for_a_thread_and_its_children_but_not_for_the_process() {
    let own_cpus = || {
        let status = System::current().read("proc/thread-self/status").unwrap();
        super::cpu_list(super::field(&status, "Cpus_allowed_list:").unwrap()).unwrap()
    };
    let (before, group) = (System::current().allowed_cpus(), crate::core_groups(2, 2).remove(1));
    let cpus = group.cpus.clone();
    let pinned = std::thread::spawn(move || {
        group.pin_thread().unwrap();
        (std::thread::spawn(own_cpus).join().unwrap(), System::current().allowed_cpus())
    });
    assert_eq!(pinned.join().unwrap(), (cpus, before));
}

#[test]
fn a_gpu_shows_as_a_render_node_or_a_vendors_device() {
    for (device, is_gpu) in
        [("null", false), ("dri/card0", false), ("dri/renderD129", true), ("nvidiactl", true)]
    {
        let machine = Machine::new();
        machine.write(&format!("dev/{device}"), "");
        assert_eq!(machine.system().may_have_gpu(), is_gpu, "{device}");
    }
}
