"""Each cluster file, put to Ray's own schedulers with the demands of a real sweep. Nothing here calls a cloud."""

import pytest
import yaml

from benchmarks.harness.samples import write_sweep
from rlx.config.sweep import read_sweep
from rlx.runs.destination import out_folder
from rlx.runs.sweep_folder import SweepFolder
from rlx.tune.opening import open_sweep, runs_to_open
from rlx.tune.plan import Planner
from rlx.tune.sweeping import _search
from tests.project.test_cluster_files import CLUSTER, launcher, validated


def pending_trials(dataset, **keys):
    """The trials that a new sweep hands to Tune before any has started."""
    from ray import tune
    from ray.tune.experiment import Experiment

    from rlx.tune.trainable import SweepTrial
    from rlx.tune.trials import _TRAINABLE, TrialQueue

    config = {"model.model_name": "bc", "data.path": str(dataset)}
    space = {"hp.learning_rate": {"loguniform": [1e-4, 1e-3]}}
    spec = read_sweep(write_sweep("s.yaml", config, space=space, metric="train/actor_loss", **keys), {})
    sweep, planner = SweepFolder(out_folder("out", spec.name)), Planner(spec, None)
    runs = runs_to_open(sweep, planner, planner.runs(sweep))
    open_sweep(sweep, spec, runs)
    tune.register_trainable(_TRAINABLE, SweepTrial)
    queue = TrialQueue(spec, _search(sweep, planner, runs), None, lambda: False)
    queue.add_configurations([Experiment("sweep", _TRAINABLE, storage_path=f"{sweep.folder}/tune")])
    return list(iter(queue.next_trial, None))


@pytest.fixture(scope="module")
def demands(pendulum, tmp_path_factory):
    """Of eight trials that each take the quarter of a GPU that the files' own commands ask for."""
    from rlx.tune.trainable import SweepTrial

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("sweep"))
        trials = pending_trials(pendulum, samples=8, resources={"gpu": 0.25})
    return [SweepTrial.default_resource_request(trial.config).bundles for trial in trials]


def autoscaling_config(name):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    if name != "rayjob":
        return validated(launcher(name))
    spec = next(yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text()))["spec"]["rayClusterSpec"]
    return _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "rlx", "namespace": "rlx"}, "spec": spec})


def launched_by_v1(config, demands):
    from ray.autoscaler._private.node_provider_availability_tracker import NodeAvailabilitySummary
    from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler
    from ray.autoscaler.node_provider import NodeProvider
    from ray.core.generated.common_pb2 import Bundle
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData

    head, types = config["head_node_type"], config["available_node_types"]
    scheduler = ResourceDemandScheduler(NodeProvider({}, "rlx"), types, config["max_workers"], head, upscaling_speed=1)
    groups = [PlacementGroupTableData(bundles=[Bundle(unit_resources=one) for one in bundles]) for bundles in demands]
    return scheduler.get_nodes_to_launch([], {head: 1}, [], {}, groups, {}, [], NodeAvailabilitySummary({}))[0]


def launched_by_v2(config, demands):
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.autoscaler_pb2 import GangResourceRequest

    config = AutoscalingConfig(config, skip_content_hash=True)
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=config.get_node_type_configs(),
        max_num_nodes=config.get_max_num_nodes(),
        gang_resource_requests=[GangResourceRequest(requests=map(ResourceRequestUtil.make, each)) for each in demands],
    )
    return {launch.instance_type: launch.count for launch in ResourceDemandScheduler().schedule(request).to_launch}


@pytest.mark.parametrize("launched", [launched_by_v1, launched_by_v2])
@pytest.mark.parametrize(("name", "workers"), [("aws", "spot_gpu"), ("gcp", "spot-gpu"), ("rayjob", "gpu")])
def test_the_autoscaler_starts_the_workers_that_a_sweep_needs(name, workers, launched, demands):
    assert launched(autoscaling_config(name), demands) == {workers: 2}
    assert launched(autoscaling_config(name), []) == {}
    assert launched(autoscaling_config(name), [[{"CPU": 64}]]) == {}


def test_the_autoscaler_starts_every_one_of_your_own_machines(demands):
    config = autoscaling_config("local")
    assert config["head_start_ray_commands"][0].startswith("RAY_enable_autoscaler_v2=0 ")
    assert launched_by_v1(config, demands) == {"local.cluster.node": 2}


def test_optunas_random_draws_all_wait_at_once_and_its_guided_ones_do_not(pendulum):
    assert len(pending_trials(pendulum, search="optuna", samples=12)) == 4
