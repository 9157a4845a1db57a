import numpy as np
import pytest
import torch

import controllers
import workbench as wb


class Idle(wb.StatefulStage):
    start = __call__ = advance = None


@pytest.mark.parametrize("kind", [Idle, controllers.BalancedBrackets])
@pytest.mark.parametrize("array", [list, np.array, torch.tensor])
def test_stages_and_recognizers_compare_by_their_attributes(kind, array):
    def holding(*numbers):
        made = kind()
        made.tables = {"first": [array(numbers)]}
        return made

    assert holding(1, 2) == holding(1, 2)
    assert holding(1, 2) != holding(1, 3)
    assert holding(1, 1) != holding(1)
    assert holding(1, 2) != kind()
