import pytest

from jaxrl.physics import redone_steps

STRAY_STATES = 2


@pytest.fixture(autouse=True)
def vector_code_does_the_work(request):
    """A step that C has redone agrees with C, and so shows nothing about the vector code."""
    before = redone_steps()
    yield
    allowed = request.node.get_closest_marker("redoes")
    assert redone_steps() - before <= (allowed.args[0] if allowed else STRAY_STATES)
