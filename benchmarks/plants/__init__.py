"""A suite of plants, each with the controller that logs it. `python -m benchmarks.plants` trains on them."""

from benchmarks.plants.neorl2 import DMSD, Pipeline, SafetyHalfCheetah
from benchmarks.plants.processes import Blender, Boiler, Dryer, Exchanger, Fermenter, Kiln, Level, Reactor, Room, Tanks

DEVELOPMENT = (DMSD(), Reactor(), Tanks(), Fermenter(), Room(), Pipeline(), Level())
SET_ASIDE = (Exchanger(), Kiln(), Dryer(), Boiler(), Blender(), SafetyHalfCheetah())
"""No default or threshold of rlx's may be tuned on these."""
PLANTS = {plant.name: plant for plant in (*DEVELOPMENT, *SET_ASIDE)}
