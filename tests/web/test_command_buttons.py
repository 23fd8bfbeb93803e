import pytest

from tidegate.scheduler.model.suggested_command import SuggestedCommand
from tidegate.scheduler.web.urls import build_command_button


@pytest.mark.parametrize("operation", ["run", "unpause", "cancel"])
def test_a_button_that_posts_has_a_question_that_takes_the_reason(operation):
    assert "daily" in build_command_button(SuggestedCommand(operation, ("daily",), "20260303")).question
