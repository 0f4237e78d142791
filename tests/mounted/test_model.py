"""A quick run of the model test. SOAKFS_MODEL_SEED and SOAKFS_MODEL_OPS vary it."""

import os

import pytest

from mounted.model.driver import Model, ModelFailure, Settings

SEED = int(os.environ.get("SOAKFS_MODEL_SEED", "1"))
OPS = int(os.environ.get("SOAKFS_MODEL_OPS", "6000"))
RUNS = [("auto", "sim"), ("back", "sim"), ("package", "sim"), ("back", "plain")]


@pytest.mark.parametrize(("mode", "share"), RUNS)
def test_mount_and_share_agree_with_a_plain_folder(folder, engine, mode, share):
    seed = SEED * 100 + RUNS.index((mode, share)) * 2 + (engine == "threads")
    model = Model(Settings(seed=seed, ops=OPS, mode=mode, engine=engine, share=share, round_ops=250), folder)
    try:
        tally = model.run()
    except ModelFailure as failure:
        pytest.fail(str(failure), pytrace=False)
    succeeded = sum(count for (_, success), count in tally.items() if success)
    assert succeeded > OPS / 3, "a run in which most operations are refused shows little"
