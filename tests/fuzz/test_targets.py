import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import SEEDS


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
@given(data=st.data())
def test_spliced_seeds(target, data):
    first, second = (data.draw(st.sampled_from(SEEDS[target])) for _ in range(2))
    start, end = data.draw(st.integers(0, len(first))), data.draw(st.integers(0, len(second)))
    target(first[:start] + data.draw(st.binary(max_size=3)) + second[end:])
