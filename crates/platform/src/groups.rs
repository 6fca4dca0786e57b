//! Dividing the cores among replicas.

use std::cmp::Reverse;

/// The numbers of one physical core's CPUs.
pub(crate) type Core = Vec<usize>;

/// A NUMA node's cores, as far as the process may use them.
pub(crate) struct Node {
    pub id: usize,
    pub cores: Vec<Core>,
}

/// Whole cores that lie close together, and how many threads should run on them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CoreGroup {
    /// The NUMA nodes that its cores are on. Empty, like `cpus`, where the system does not say.
    pub nodes: Vec<usize>,
    /// In ascending order.
    pub cpus: Vec<usize>,
    pub threads: usize,
}

/// All cores are given out, however few the threads, so that the system keeps room to move threads
/// away from other processes. Groups overlap only if there are more of them than cores.
pub(crate) fn divide(nodes: &[Node], count: usize, threads: usize) -> Vec<CoreGroup> {
    // Each group's nodes and cores.
    let mut parts: Vec<(Vec<usize>, Vec<&Core>)> = Vec::new();
    if count <= nodes.len() || nodes.is_empty() {
        for index in 0..count {
            let own = part(nodes, index, count);
            let cores = own.iter().flat_map(|node| &node.cores).collect();
            parts.push((own.iter().map(|node| node.id).collect(), cores));
        }
    } else {
        let shares = apportion(count, &Vec::from_iter(nodes.iter().map(|node| node.cores.len())));
        for (node, share) in nodes.iter().zip(shares) {
            let cores = (0..share).map(|index| part(&node.cores, index, share).iter().collect());
            parts.extend(cores.map(|cores| (vec![node.id], cores)));
        }
    }
    let sizes = Vec::from_iter(parts.iter().map(|(_, cores)| cores.len()));
    let groups = parts.into_iter().zip(apportion(threads, &sizes));
    Vec::from_iter(groups.map(|((nodes, cores), threads)| {
        let mut cpus = Vec::from_iter(cores.into_iter().flatten().copied());
        cpus.sort_unstable();
        CoreGroup { nodes, cpus, threads }
    }))
}

/// One of `count` runs of nearly equal length. It is empty only if `items` is.
fn part<T>(items: &[T], index: usize, count: usize) -> &[T] {
    let [start, end] = [index, index + 1].map(|edge| edge * items.len() / count);
    &items[start..end.max(start + 1).min(items.len())]
}

/// Shares `total` out in proportion to `sizes`, but gives each at least one.
fn apportion(total: usize, sizes: &[usize]) -> Vec<usize> {
    let mut shares = vec![1; sizes.len()];
    for _ in sizes.len()..total {
        let room = |&index: &usize| ((sizes[index].max(1) << 20) / shares[index], Reverse(index));
        if let Some(roomiest) = (0..sizes.len()).max_by_key(room) {
            shares[roomiest] += 1;
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(sizes: &[usize]) -> Vec<Node> {
        let mut cpus = 0..;
        let node =
            |(id, &size)| Node { id, cores: cpus.by_ref().take(size).map(|it| vec![it]).collect() };
        sizes.iter().enumerate().map(node).collect()
    }

    #[test]
    fn every_core_and_thread_is_given_out_once_and_no_group_splits_across_nodes() {
        for sizes in [&[1][..], &[7], &[4, 4], &[6, 2], &[1, 9, 3], &[2; 4]] {
            let (nodes, cores) = (machine(sizes), sizes.iter().sum());
            for count in 1..=cores {
                let groups = divide(&nodes, count, cores);
                assert_eq!(groups.len(), count);
                let cpus = groups.iter().flat_map(|group| group.cpus.iter().copied());
                assert!(cpus.eq(0..cores), "{groups:?}");
                assert!(groups.iter().all(|it| it.threads == it.cpus.len()), "{groups:?}");
                assert!(count < sizes.len() || groups.iter().all(|it| it.nodes.len() == 1));
            }
        }
    }

    #[test]
    fn too_many_groups_share_cores_and_each_has_a_thread() {
        let groups = divide(&machine(&[2]), 4, 2).into_iter().map(|it| (it.cpus, it.threads));
        assert_eq!(Vec::from_iter(groups), [0, 0, 1, 1].map(|cpu| (vec![cpu], 1)));
    }

    #[test]
    fn without_a_topology_only_the_threads_are_divided() {
        let expected = [3, 2, 2].map(|threads| CoreGroup { threads, ..Default::default() });
        assert_eq!(divide(&[], 3, 7), expected);
    }
}
