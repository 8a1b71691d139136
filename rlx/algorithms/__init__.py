"""The algorithms. Importing one's module registers it."""

from rlx.algorithms import (  # noqa: F401
    awac,
    bc,
    bcq,
    cal_ql,
    cql,
    dmil,
    doge,
    edac,
    eql,
    iql,
    mobile,
    mopo,
    mopp,
    por,
    rebrac,
    sql,
    td3_bc,
)
