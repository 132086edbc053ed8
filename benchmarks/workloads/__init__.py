"""Every workload, in the order of a full run."""

from benchmarks.workloads import agents, cluster, streams, throughput, verbs

WORKLOADS = {
    workload.name: workload for module in (streams, agents, throughput, verbs, cluster) for workload in module.WORKLOADS
}
