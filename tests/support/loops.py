"""Training loops, built by the set-up that the commands use."""

from benchmarks.harness.runs import make_job
from rlx.jobs.job import UserObjects
from rlx.jobs.online import OnlineJob
from tests.support.settings import small


def make_loop(name, path, settings=None):
    return make_job(small(name), {"model.model_name": name, "data.path": path}, settings or {}).start()


def make_online_loop(*layers, plugins=()):
    return make_job(*layers, kind=OnlineJob, user=UserObjects(plugins=plugins)).start()
