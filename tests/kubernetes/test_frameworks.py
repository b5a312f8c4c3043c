"""The examples of the real libraries, unchanged, as pods on two nodes. test_whole_runs.py has PyTorch."""

import pytest

from tests.training import test_frameworks as on_hosts


@pytest.mark.parametrize("name", ["deepspeed", "tensorflow"])
def test_each_rank_learns_from_the_other(pod_stack, frameworks_image, tmp_path, name):
    on_hosts.test_each_rank_learns_the_weights_on_which_only_the_other_has_data(
        pod_stack, frameworks_image, tmp_path, name
    )


@pytest.mark.parametrize("name", ["mpi", "ray"])
def test_rank_0_gathers_the_work_of_both_pods(pod_stack, frameworks_image, tmp_path, name):
    on_hosts.test_rank_0_gathers_the_work_of_both_hosts_and_ends_the_job(pod_stack, frameworks_image, tmp_path, name)
