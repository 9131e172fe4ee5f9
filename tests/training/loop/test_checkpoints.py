"""A checkpoint resumes only the run that wrote it."""

from dataclasses import replace

import numpy as np

from splitrec.model.impressions import Impression
from splitrec.model.settings import Settings
from splitrec.training.data.readers.contexts import RowContexts, context_of
from splitrec.training.data.readers.impressions import ShownTo
from splitrec.training.features.content import describe
from splitrec.training.loop.checkpoints import run_id
from tests.support.data import histories_from


def test_embeddings_impressions_and_context_each_make_another_run():
    histories = histories_from([[0, 1]])
    catalog = describe(histories.item_ids, None)
    contexts = RowContexts([context_of(None, ["country"], ["de"])], np.zeros(2, np.int64))
    runs = [
        (histories, catalog),
        (histories, replace(catalog, embeddings={"i0": np.float32([1, 0])})),
        (histories, replace(catalog, embeddings={"i0": np.float32([0, 1])})),
        (replace(histories, shown=[ShownTo("u0", Impression("list", 0, ["i0"]), 1)]), catalog),
        (replace(histories, contexts=contexts), catalog),
    ]
    assert len({run_id(*run, Settings()) for run in runs * 2}) == 5
