"""The asv suite: the time, peak memory and quality of sprylearn on each workload."""

import warnings

from .workload import OURS, all_workloads

WORKLOADS = all_workloads()


class Workloads:
    params = list(WORKLOADS)
    param_names = ["workload"]
    timeout = 300

    def setup(self, name):
        warnings.simplefilter("ignore")
        self.inputs = WORKLOADS[name].data()
        self.call = WORKLOADS[name].call(OURS, self.inputs)

    def time_run(self, name):
        self.call()

    def peakmem_run(self, name):
        self.call()

    def track_quality(self, name):
        return float(WORKLOADS[name].quality(self.call(), *self.inputs))
